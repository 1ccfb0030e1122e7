"""A list of terms, and finding the parts of a text that sound like one."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Indel

from ...data.tables import read_text, split_lines
from ...support.errors import EnsembleError
from ...support.text import split_words, words_only
from ..words import key_of
from .sounds import said_aloud, sound_of

MOST_TERMS, MOST_WORDS = 100_000, 12
_EXTRA_WORDS = 2  # a model that does not know a word writes it as several
# A comment, a heading, a bullet, a number or a checkbox.
_LIST_MARKUP = re.compile(r"^(#(\s.*|#.*)|.*:$|([-*+\u2022\u2013]\s+|\d+[.)]\s+)(\[[ xX]\]\s+)?)")
_REMARK = re.compile(r"(\s+(#\s|//|[-\u2013\u2014]+\s)|:\s).*|\s+\([^()]*\)$|\s+\[[^\[\]]*\]$|\([^()]{3,}\)$")
_QUOTED = re.compile(r"[\"'\u201c\u201e\u2018\u00ab]\s*([^\"\u201c\u201d]+?)\s*[\"'\u201c\u201d\u2019\u00bb]")
_EMPHASIZED = re.compile(r"[*_`]+([^*`]+?)[*_`]+")
_SEPARATOR = re.compile(r"[;\t|]|\s(/|=>?|->)\s|,(?!\d)|(?<!\d),")  # a comma between digits is a number's


class NearMiss(NamedTuple):
    """Some words of a text that sound like a term."""

    start: int
    stop: int
    term: str
    likeness: float  # from 0 to 1


class TermList:
    """Terms as they are to be written. Of two that differ only in case, the first counts."""

    def __init__(self, lines: Iterable[str], name: str = "terms") -> None:
        terms: dict[str, str] = {}
        for number, line in enumerate(lines, 1):
            if term := _term_in(line, f"{name}, line {number}"):
                terms.setdefault(term.casefold(), term)
        if not 0 < len(terms) <= MOST_TERMS:
            raise EnsembleError(f"{name} has {len(terms):,} terms. Give from 1 to {MOST_TERMS:,}, one a line.")
        self.terms = list(terms.values())
        self._keys = set(map(key_of, self.terms))
        self._sounds = list(map(sound_of, self.terms))
        self._longest = max(len(split_words(said_aloud(term)[0])) for term in self.terms) + _EXTRA_WORDS

    @classmethod
    def of(cls, given: str | Sequence[str]) -> "TermList":
        """From the name of a file, or from the terms themselves."""
        if not isinstance(given, str):
            return cls(given)
        return cls(split_lines(read_text(Path(given)), keeps_tabs=True), given)

    def __len__(self) -> int:
        return len(self.terms)

    def __contains__(self, text: str) -> bool:
        return key_of(text) in self._keys

    def near_misses(self, texts: Sequence[Sequence[str]], least_likeness: float, most: int) -> list[list[NearMiss]]:
        """Those in each of some texts, which are given as words. Each run of words gets only the `most` nearest."""
        places: dict[str, list[tuple[int, int, int]]] = {}  # by sound: the text, and the start and stop in it
        for index, words in enumerate(texts):
            sounds = list(map(sound_of, words))
            for start in range(len(words)):
                for stop in range(start + 1, min(len(words), start + self._longest) + 1):
                    if sounds[start] and sounds[stop - 1]:  # so that a dash beside a term stays
                        places.setdefault("".join(sounds[start:stop]), []).append((index, start, stop))
        scorer, found = Indel.normalized_similarity, [list[NearMiss]() for _ in texts]
        likeness = process.cdist(list(places), self._sounds, scorer=scorer, score_cutoff=least_likeness)
        for row, spans in zip(likeness, places.values(), strict=True):
            columns = np.flatnonzero(row > 0)
            for column in columns[np.argsort(-row[columns], kind="stable")[:most]].tolist():
                for index, start, stop in spans:
                    found[index].append(NearMiss(start, stop, self.terms[column], float(row[column])))
        return found


def _term_in(line: str, where: str) -> str:
    """A line less what a list or a spreadsheet puts around its term. A comment, a heading or a rule has none."""
    term = _LIST_MARKUP.sub("", unicodedata.normalize("NFC", line).strip(" \t\r\n\x1a\u00a0,;"))
    if quoted := _QUOTED.fullmatch(term):  # quotes keep a comma or a bracket in the term
        term = quoted[1]
    else:
        term = _REMARK.sub("", term)
        term = wrapped[1] if (wrapped := _QUOTED.fullmatch(term) or _EMPHASIZED.fullmatch(term)) else term
        if _SEPARATOR.search(term):
            raise EnsembleError(
                f"{where}: '{line.strip()}' may be several terms, or a row of a table. Give one term a line, in one "
                "column. Put quotes around a term that holds a comma."
            )
    if len(split_words(term)) > MOST_WORDS:
        raise EnsembleError(f"{where}: give one term a line, of at most {MOST_WORDS} words.")
    if term.strip("-=*_ ") and not words_only(term):
        raise EnsembleError(f"{where}: '{term}' has no letters to listen for. Write it as it is said.")
    return " ".join(term.split()) if words_only(term) else ""
