"""Written forms: numbers, amounts, dates, times and addresses, which members write in different ways.

Each becomes one `ScoredWord`, so that it is aligned, disputed and written whole. Two are the same if they can be read
aloud alike, as "$5" and "five dollars" can. A normaliser cannot tell: it drops signs, and takes 10:30 for 10 and 30.
"""

import string
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from functools import cache, lru_cache
from itertools import islice, pairwise, product

import regex
from babel import dates, localedata

from ...members.token_set import TokenSet
from ...support.text import words_only
from ..following.spelling import ABBREVIATIONS
from ..following.spoken_forms import ENGLISH_UNITS, is_numeral, spoken_forms
from ..words import PHONE_NUMBER_DIGITS, ScoredWord, Words, key_of, sentences_of, spoken_symbols, text_of

TITLES = {short: ABBREVIATIONS[short][0] for short in ("mr", "mrs", "dr")}
_MOST_READINGS = 1000
# A letter for each word's role. Besides these, n is a numeral, m a month, w a web address and x any other word.
_ENGLISH_ROLES = {
    "s": "minus negative plus",
    "u": "percent per cent cents dollar dollars euro euros pound pounds degree degrees am pm o'clock mm",
    "j": "and point oh double triple",
    "o": "of the",
    "d": "dot slash",
    "a": "at",
}
_ROLE_EXAMPLES = {"j": "21 101 2,5", "u": "2% 2€", "s": "-2"}  # whose spoken forms have those words in other languages
_FORM = regex.compile(r"(?:.a)?(?:w|.d.)(?:d.)*|(?:s|mo?)?n(?:(?:[ju]{0,2}|[jo]?m)n)*(?:[jo]?m|u*)")
_WEB_ADDRESS = regex.compile(r"\w@\w|\w\w\.\p{Ll}{2}")
_SYMBOLS_ALOUD = {"@": " at ", "/": " slash ", "°C": " degrees Celsius", "°F": " degrees Fahrenheit", "°": " degrees"}
_SAID_OR_NOT = regex.compile(r"(?<=\b(?:hundred|thousand|million|billion|dollars?) )and ")
_GARBLED = regex.compile(
    r"\d\.? \d\d(?!\d)|([.:]\d\d|\d0) \d(?!\d\d)|\d,,|\b\d-\d-\d\b"  # a number that is split: 9. 40, or 6.30 5
    r"|\d{3} ?(?i:[ap]\.?m)\b"  # a time without its mark
    r"|(\b|\d)\p{Ll}{3,}\d"  # digits inside a word
)
_MULTIPLIERS = ("million", "billion", "trillion")
_MAY_FOLLOW_DIGITS = ("second", "thousand", *_MULTIPLIERS)
_LARGE_AMOUNT = regex.compile(r"([$£€])([\d.,]+ \L<multipliers>)", multipliers=_MULTIPLIERS)


class Style(IntEnum):
    """How a form is written, from the least readable."""

    GARBLED = 0  # as when a CTC member changes from digits to words in the middle of a number
    WORDS = 1
    DIGITS = 2  # or other symbols


def has_written_forms(token_sets: Iterable[TokenSet]) -> bool:
    """Members without digits have none, and a string of spoken digits gains from a vote on each."""
    return any(token_set.can_write(string.digits) for token_set in token_sets)


def with_whole_forms(draft: Words, language: str) -> Words:
    """A draft in which each written form is one word, with its `readings`. Titles such as "Dr." get those too."""
    if any(word.attached for word in draft):  # without spaces, a number's characters may be part of a word
        return draft
    words = [word._replace(readings=_title_readings(word.key)) for word in draft]
    for start, stop in reversed(list(_form_spans(draft, language))):
        parts, spans = draft[start:stop], (draft[start].span, draft[stop - 1].span)
        text = text_of(parts)
        span = (spans[0][0], spans[1][1]) if spans[0] and spans[1] else None
        log_prob, readings = sum(word.log_prob for word in parts), frozenset(map(_sound, read_aloud(text, language)))
        words[start:stop] = [ScoredWord(text, log_prob, span, parts[0].attached, readings=readings)]
    return tuple(words)


def _title_readings(key: str) -> frozenset[str]:
    return frozenset(spoken for short, spoken in TITLES.items() if key in (short, spoken))


def _form_spans(draft: Sequence[ScoredWord], language: str) -> Iterator[tuple[int, int]]:
    roles = "".join(_role_of(word.text, language) for word in draft)
    return (form.span() for part in sentences_of(draft) for form in _FORM.finditer(roles, part.start, part.stop))


def _role_of(text: str, language: str) -> str:
    key = words_only(text)
    if _WEB_ADDRESS.search(text):
        return "w"
    if is_numeral(key, language):
        return "n"
    if not key and text[:1] in "%°$£€":
        return "u"
    return "m" if is_month(key, language) else _roles(language).get(key.replace(" ", ""), "x")


@cache
def _roles(language: str) -> dict[str, str]:
    words_by_role = _ENGLISH_ROLES
    if language != "en":
        words_by_role = {role: " ".join(spoken_forms(text, language)) for role, text in _ROLE_EXAMPLES.items()}
    return {word: role for role, words in words_by_role.items() for word in words_only(words).split()}


@cache
def _months(language: str) -> frozenset[str]:
    names = dates.get_month_names(locale=language).values() if localedata.exists(language) else ()
    return frozenset(map(str.casefold, names))


@lru_cache(maxsize=2**12)
def read_aloud(text: str, language: str) -> tuple[str, ...]:
    """The usual ways to say a form, in words."""
    text = _LARGE_AMOUNT.sub(lambda amount: f"{amount[2]} {ENGLISH_UNITS[amount[1]]}s", text)
    text = regex.sub(r"(?<![\w.])(\p{Sc}?)\.(?=\d)", r"\g<1>0.", text)
    text = regex.sub(r"(?<=\d) (?=[%\p{Sc}](?!\d))", "", text)
    text = regex.sub(r"(?<=\w\w)\.(?=\p{Ll}{2})", " dot ", text.replace("\u2212", "-"))
    text = regex.sub(r"\L<symbols>", lambda symbol: _SYMBOLS_ALOUD[symbol[0]], text, symbols=list(_SYMBOLS_ALOUD))
    is_date = kind_of(text, language) == "date"
    by_word = []
    for word in text.split():
        forms = spoken_forms(word, language) or [word]
        if language == "en" and regex.fullmatch(r"[1-9]\d?\p{P}*", word):  # "one two" is not 12, and may be a day
            forms = forms[:1] + (spoken_forms(f"{words_only(word)}th", language) if is_date else [])
        elif regex.fullmatch(r"0\d\p{P}*", word) and not is_date:
            forms = spoken_forms("-".join(word[:2]), language)[:1] or forms
        by_word.append(forms)
    return tuple(" ".join(" ".join(forms).split()) for forms in islice(product(*by_word), _MOST_READINGS))


def _sound(reading: str) -> str:
    """A reading without what a speaker or a writer is free to vary."""
    words = _SAID_OR_NOT.sub("", words_only(reading)).split()
    return "".join("zero" if word == "oh" else word for word in words) + spoken_symbols(reading)


def lacks_sign_of(word: ScoredWord, other: ScoredWord) -> bool:
    """Whether a form is the same number as another, but for that one's "minus" and any unit."""
    signed = regex.compile(
        r"(minus|negative)\L<readings>(\L<units>.*)?", readings=word.readings, units=_ENGLISH_ROLES["u"].split()
    )
    return any(map(signed.fullmatch, other.readings))


def is_month(word: str, language: str) -> bool:
    """Whether a word in lower case names one."""
    return word in _months(language)


def kind_of(text: str, language: str) -> str:
    """Forms of one kind are written in one style within a sentence."""
    words = words_only(text).split()
    if not _months(language).isdisjoint(words):
        return "date"
    if regex.search(r"(?<!\p{L})([ap] ?m|o'clock)$", " ".join(words)):
        return "time"
    if regex.search(r"\p{Sc}|dollar|euro|pound", text.lower()):
        return "amount"
    if regex.fullmatch(r"\d\d?(st|nd|rd|th)?", key_of(text)) or _is_small_in_words(words, language):
        return "count"
    is_long = sum(sum(map(str.isdecimal, word)) for word in words) >= PHONE_NUMBER_DIGITS
    return "phone number" if is_long else "number"


def _is_small_in_words(words: Sequence[str], language: str) -> bool:
    return len(words) <= 2 and all(word.isalpha() and is_numeral(word, language) for word in words)


def style_of(text: str, language: str) -> Style:
    """How a form is written."""
    if not (any(map(str.isdecimal, text)) or _WEB_ADDRESS.search(text)):
        return Style.WORDS
    for first, second in pairwise(text.split()):
        keys = words_only(first), words_only(second)
        is_one_number = not first.endswith(",") and all(is_numeral(key, language) for key in keys)
        if is_one_number and keys[0][:1].isdecimal() != keys[1][:1].isdecimal() and keys[1] not in _MAY_FOLLOW_DIGITS:
            return Style.GARBLED
    return Style.GARBLED if _GARBLED.search(text) else Style.DIGITS
