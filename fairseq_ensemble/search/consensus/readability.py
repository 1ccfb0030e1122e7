"""Choosing among the ways in which the members wrote the same words: digits, titles and the capitals of names."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import regex

from ...support.text import (
    capitalized,
    ends_sentence,
    is_hesitation,
    marks_after,
    uncapitalized,
    with_closing_marks,
    words_only,
)
from ..following.spoken_forms import is_numeral
from ..words import ScoredWord, Words, sentences_of
from .wording import Excerpt
from .written_forms import TITLES, Style, is_month, kind_of, style_of

# A word, but not a part of an address.
_LETTERS = regex.compile(r"(?<!\S)\p{P}*\K\p{L}[\p{L}'\u2019-]*(?=\p{P}*(?!\S))")
_OPENING = regex.compile(r"^[\s\p{Ps}\p{Pi}\"'¿¡]+")
_CLOSING = regex.compile(r"[\s\p{Pe}\p{Pf}\p{Pd}\p{Terminal_Punctuation}\"'\u2026]+$")
_ONE_NUMBER = regex.compile(r"\P{L}?\d{1,6}([.:]\d\d)?\D*")
_LISTED_NUMBERS = regex.compile(r"(?<!hundred|thousand|illion), ")
_PAUSE_SECONDS = 0.5


def names_in(parts: Iterable[tuple[Words, slice]], language: str) -> dict[str, str]:
    """The words in these parts of drafts that have a capital where no sentence starts, by their lower case.

    A run of words in capitals is a heading, and holds no acronyms.
    In a written form only a month counts: "AM" in one draft is no reason to change another's "am".
    """
    names: dict[str, str] = {}
    for draft, part in parts:
        for index, word in enumerate(draft[part], part.start):
            is_inside = index > 0 and not _may_end_sentence(draft[index - 1], word)
            neighbours = (*draft[max(0, index - 1) : index], *draft[index + 1 : index + 2])
            is_heading = word.text.isupper() and any(len(one.key) > 1 and one.text.isupper() for one in neighbours)
            for letters in () if is_heading else _LETTERS.findall(word.text):
                if word.readings:
                    is_name = letters.istitle() and is_month(letters.lower(), language)
                else:
                    is_name = letters[1:] != letters[1:].lower() or (is_inside and letters[0].isupper())
                if is_name:
                    names.setdefault(letters.lower(), letters)
    return names


def _may_end_sentence(word: ScoredWord, following: ScoredWord) -> bool:
    """A member can start a sentence with no stop before it: after a pause, a hesitation, a colon or a quote."""
    pause = following.span[0] - word.span[1] if word.span and following.span else 0.0
    is_quoted = word.text.endswith(":") or bool(_OPENING.match(following.text))
    return is_quoted or pause > _PAUSE_SECONDS or is_hesitation(word.text) or ends_sentence(word.text, following.text)


def with_names(text: str, names: Mapping[str, str]) -> str:
    """A text in which these names have their capitals."""
    return _LETTERS.sub(lambda word: names.get(word[0], word[0]), text)


def most_readable(words: Sequence[ScoredWord], language: str, opens_sentence: bool = True) -> Words:
    """The words, each in the best of its `spellings`. `opens_sentence` is about the first of them."""
    chosen = {index: text for sentence in sentences_of(words) for index, text in _forms(words, sentence, language)}
    written = []
    for index, word in enumerate(words):
        before, _, after = Excerpt.of(words, slice(index, index + 1))
        text = chosen.get(index) or _title_or_name(word, before or "", after or "")
        if _bare(text) != _bare(word.text):
            is_first = opens_sentence if before is None else ends_sentence(before, word.text)
            first = words_only(text.split()[0])
            if is_first and not word.text[:1].islower():
                text = capitalized(text)
            elif first.isalpha() and is_numeral(first, language) and not (before or "").istitle():
                text = uncapitalized(text)  # its writer may have started a sentence with it, unlike in "Formula One"
            word = word._replace(text=_in_marks_of(word.text, text, after))
        written.append(word)
    return tuple(written)


def _bare(text: str) -> str:
    """A spelling without the quotes, brackets and stops around it. An abbreviation keeps its own stop."""
    bare = _CLOSING.sub("", _OPENING.sub("", text))
    return with_closing_marks(f"{bare}.", "") if f"{bare}." in text else bare


def _in_marks_of(old: str, new: str, following: str | None) -> str:
    """A new spelling between the marks that the old one had."""
    opening, _, closing = old.partition(_bare(old))
    # An abbreviation's stop may also have ended the sentence.
    if _bare(old).endswith(".") and (following is None or (new.endswith(".") and following[:1].isupper())):
        closing = f".{closing}"
    return opening + _bare(new) + (closing.removeprefix(".") if _bare(new).endswith(".") else closing)


def _title_or_name(word: ScoredWord, before: str, after: str) -> str:
    is_before_name = uncapitalized(after) != after and not marks_after(word.text) and before.lower() not in ("a", "the")
    if word.readings and word.spellings and is_before_name:  # a title: "Dr." comes before "Dr", "Doctor" and "doctor"
        return max(word.spellings, key=lambda text: (words_only(text) in TITLES, text.endswith("."), text[0].isupper()))
    is_same = word.spellings and words_only(word.spellings[0]) == words_only(word.text)
    return word.spellings[0] if is_same and word.spellings[0] != word.spellings[0].lower() else word.text


def _forms(words: Sequence[ScoredWord], sentence: range, language: str) -> Iterator[tuple[int, str]]:
    """The spelling for each written form of a sentence. Those of a kind take the best style that all of them have."""
    by_kind: dict[str, dict[int, dict[Style, str]]] = {}
    for index in sentence:
        if words[index].spellings and words[index].readings.difference(TITLES.values()):
            by_style = _best_of_each_style(words[index].spellings, language)
            by_kind.setdefault(kind_of(by_style[max(by_style)], language), {})[index] = by_style
    for kind, forms in by_kind.items():
        numbers = [regex.sub(r"\D", "", known.get(Style.DIGITS, "")) for known in forms.values()]
        # Small counts are easier to read in words, and "one" is often no count at all.
        prefers_words = kind == "count" and ("1" in numbers or max(map(len, numbers)) < 2)
        styles = (Style.WORDS, Style.DIGITS) if prefers_words else (Style.DIGITS, Style.WORDS)
        shared = [style for style in styles if all(style in known for known in forms.values())]
        for index, by_style in forms.items():
            yield index, by_style[shared[0] if shared else max(by_style)]


def _best_of_each_style(spellings: Sequence[str], language: str) -> dict[Style, str]:
    """In each style, the spelling that most members wrote, and of those the plainest."""
    writers = Counter(map(_bare, spellings))
    by_style: dict[Style, str] = {}
    for text in sorted(spellings, key=lambda text: (-writers[_bare(text)], _clutter(_bare(text), language))):
        by_style.setdefault(style_of(_bare(text), language), text)
    digits, spelled_out = (_bare(by_style.get(style, "")) for style in (Style.DIGITS, Style.WORDS))
    if _LISTED_NUMBERS.search(spelled_out) and _ONE_NUMBER.fullmatch(digits):  # "ten, fifteen days" is not "1015 days"
        del by_style[Style.DIGITS]
    return by_style


def _clutter(text: str, language: str) -> tuple[int, ...]:
    """Among spellings with digits, "$5" is better than "5 dollars", and "555-0144" than "5550144"."""
    words = text.split()
    if style_of(text, language) is Style.WORDS:
        return ()
    if any(map(str.isdecimal, text)):
        spelled_out = sum(word.isalpha() and is_numeral(word.lower(), language) for word in words)
        return spelled_out, len(words), -len(regex.findall(r"\d-(?=\d{3})", text))
    # An address is best with symbols and in lower case. Without symbols, fewer words may have been run together.
    return -sum(map(text.count, "@/.")), -len(words), text != text.lower()
