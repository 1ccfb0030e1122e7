"""Choosing among the ways in which the members wrote the same words: digits, titles and the capitals of names."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import regex

from ...support.text import (
    capitalized,
    closing_marks,
    ends_sentence,
    is_hesitation,
    marks_after,
    uncapitalized,
    with_closing_marks,
    words_only,
)
from ..following.spoken_forms import is_numeral
from ..words import ScoredWord, Words, sentences_of
from .written_forms import TITLES, Style, is_month, kind_of, style_of

# A word, but not a part of an address.
_LETTERS = regex.compile(r"(?<!\S)\p{P}*\K\p{L}[\p{L}'\u2019-]*(?=\p{P}*(?!\S))")
_MARK_IN_A_NUMBER = regex.compile(r"\d\p{P} ?(?=\d\d)")
_LISTED_NUMBERS = regex.compile(r"(?<!hundred|thousand|illion), ")
_PAUSE_SECONDS = 0.5


def names_in(parts: Iterable[tuple[Words, slice]], language: str) -> dict[str, str]:
    """The words in these parts of drafts that have a capital where no sentence starts, by their lower case.

    In a written form only a month counts: "AM" in one draft is no reason to change another's "am".
    """
    names: dict[str, str] = {}
    for draft, part in parts:
        for index, word in enumerate(draft[part], part.start):
            is_inside = index > 0 and not _may_end_sentence(draft[index - 1], word)
            for letters in _LETTERS.findall(word.text):
                if word.readings:
                    is_name = letters.istitle() and is_month(letters.lower(), language)
                else:
                    is_name = letters[1:] != letters[1:].lower() or (is_inside and letters[0].isupper())
                if is_name:
                    names.setdefault(letters.lower(), letters)
    return names


def _may_end_sentence(word: ScoredWord, following: ScoredWord) -> bool:
    """A member can start a sentence after a pause or a hesitation, and write no stop before it."""
    pause = following.span[0] - word.span[1] if word.span and following.span else 0.0
    return pause > _PAUSE_SECONDS or is_hesitation(word.text) or ends_sentence(word.text, following.text)


def with_names(text: str, names: Mapping[str, str]) -> str:
    """A text in which these names have their capitals."""
    return _LETTERS.sub(lambda word: names.get(word[0], word[0]), text)


def most_readable(words: Sequence[ScoredWord], language: str, opens_sentence: bool = True) -> Words:
    """The words, each in the best of its `spellings`. `opens_sentence` is about the first of them."""
    chosen = {index: text for sentence in sentences_of(words) for index, text in _forms(words, sentence, language)}
    written = []
    for index, word in enumerate(words):
        following = words[index + 1].text if index + 1 < len(words) else ""
        text = chosen.get(index) or _title_or_name(word, following)
        if text != word.text:
            text = with_closing_marks(text, marks_after(word.text) if following else closing_marks(word.text))
            is_first = ends_sentence(words[index - 1].text, word.text) if index else opens_sentence
            if is_first and not word.text[:1].islower():
                text = capitalized(text)
            elif (first := words_only(text.split()[0])).isalpha() and is_numeral(first, language):
                text = uncapitalized(text)  # its writer may have started a sentence with it
        written.append(word._replace(text=text))
    return tuple(written)


def _title_or_name(word: ScoredWord, following: str) -> str:
    abbreviations = [text for text in word.spellings if words_only(text) in TITLES]
    if abbreviations and following[:1].isupper() and not marks_after(word.text):
        return max(abbreviations, key=len)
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
        has_long_number = any(regex.search(r"\d\d", known.get(Style.DIGITS, "")) for known in forms.values())
        # "one of them" is easier to read than "1 of them".
        styles = (Style.WORDS, Style.DIGITS) if kind == "count" and not has_long_number else (Style.DIGITS, Style.WORDS)
        shared = [style for style in styles if all(style in known for known in forms.values())]
        for index, by_style in forms.items():
            yield index, by_style[shared[0] if shared else max(by_style)]


def _best_of_each_style(spellings: Sequence[str], language: str) -> dict[Style, str]:
    by_style: dict[Style, str] = {}
    for text in sorted(spellings, key=lambda text: _clutter(text, language)):
        by_style.setdefault(style_of(text, language), text)
    digits = with_closing_marks(by_style.get(Style.DIGITS, ""), "")
    is_listed = _LISTED_NUMBERS.search(by_style.get(Style.WORDS, ""))
    if is_listed and regex.fullmatch(r"\d{2,6}", digits):  # "ten, fifteen minutes" is not "1015 minutes"
        del by_style[Style.DIGITS]
    return by_style


def _clutter(text: str, language: str) -> tuple[int, ...]:
    """Among spellings with digits, "$5" is better than "5 dollars", and "555-0144" than "5550144"."""
    if style_of(text, language) is Style.WORDS:
        return ()
    if any(map(str.isdecimal, text)):
        return len(text.split()), -len(_MARK_IN_A_NUMBER.findall(text)), ":" not in text
    # An address is best with symbols and in lower case. Without symbols, fewer words may have been run together.
    return -sum(map(text.count, "@/.")), -len(text.split()), text != text.lower()
