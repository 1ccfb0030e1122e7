"""Times for a given text, from those of the words that the ensemble heard. The text stays as it was typed."""

import zlib
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
import regex
from rapidfuzz import process
from rapidfuzz.distance import Indel

from ..data.playback import with_silence
from ..engine.results import Alternative, Result, Segment, Word, text_of
from ..features.voice import Span
from ..support.errors import EnsembleError
from ..support.text import ends_sentence, find_words, words_only
from .word_times import spread_times

_RUN = 4  # words in a row, which two texts seldom share by chance
_MOST_RUNS = 10_000  # of a longer text only some are compared, since the memory grows with their square
_MOST_CELLS = 4_000_000  # two stretches this long with no run in common are unrelated
# Equal words gain 1.5, and unlike ones lose about 0.75. So a few wrong words are paired, and unrelated sentences not.
_LIKENESS_GAIN, _PAIR_COST, _SKIP_COST = 3.0, 1.5, 0.25
_EDGE_COST, _BREAK_DISCOUNT = 1.0, 0.4  # for each end of a skipped stretch, less for each side that has a break there

Pair = tuple[int, int]


class Side(NamedTuple):
    """One side's words. `breaks` has an entry before each and after the last, which is true at a pause or a stop."""

    keys: Sequence[str]
    breaks: np.ndarray
    is_strict: np.ndarray  # for each word, whether only an equal one may be paired with it

    def between(self, before: int, after: int) -> "Side":
        """The words between two places."""
        return Side(
            self.keys[before + 1 : after], self.breaks[before + 1 : after + 1], self.is_strict[before + 1 : after]
        )


def pair_words(typed: Side, heard: Side) -> list[Pair]:
    """The places of the words that stand for each other, in order."""
    pairs = []
    for before, after in pairwise([(-1, -1), *_anchors(typed.keys, heard.keys), (len(typed.keys), len(heard.keys))]):
        inner = _best_pairs(typed.between(before[0], after[0]), heard.between(before[1], after[1]))
        pairs += [*((before[0] + 1 + row, before[1] + 1 + column) for row, column in inner), after]
    return pairs[:-1]


def _anchors(typed: Sequence[str], heard: Sequence[str]) -> Iterator[Pair]:
    """Pairs that are beyond doubt: a word inside a run that both have, next to another such run."""
    sides = [
        [zlib.crc32(" ".join(keys[at : at + _RUN]).encode()) for at in range(len(keys) - _RUN + 1)]
        for keys in (typed, heard)
    ]
    shared, step = set(sides[0]) & set(sides[1]), 1 + len(heard) // _MOST_RUNS
    places = [[at for at, run in enumerate(runs) if run in shared and run % step == 0] for runs in sides]
    kept = ([runs[at] for at in some] for runs, some in zip(sides, places, strict=True))
    blocks = Indel.opcodes(*kept).as_matching_blocks()
    found = [(places[0][first + at], places[1][second + at]) for first, second, size in blocks for at in range(size)]
    for (row, column), (next_row, next_column) in pairwise(found):
        if next_row - row == next_column - column <= _RUN * step:
            yield row + _RUN // 2, column + _RUN // 2


def _best_pairs(typed: Side, heard: Side) -> list[Pair]:
    """The best alignment under affine gaps (Gotoh, 1982), a row at a time."""
    rows, columns = len(typed.keys), len(heard.keys)
    if not 0 < rows * columns <= _MOST_CELLS:
        return []
    likeness = process.cdist(typed.keys, heard.keys, scorer=Indel.normalized_similarity)
    gains = np.where(typed.is_strict[:, None] & (likeness < 1), -np.inf, _LIKENESS_GAIN * likeness - _PAIR_COST)
    places, origins = np.arange(columns + 1), np.empty((rows + 1, columns + 1, 2), np.int32)
    best, skipping, skipped_from = np.where(places, -np.inf, 0), np.full(columns + 1, -np.inf), np.zeros_like(places)
    for row in range(rows + 1):
        edges = _EDGE_COST - _BREAK_DISCOUNT * (heard.breaks.astype(float) + typed.breaks[row])
        if row:  # by a pair, or by closing a stretch of typed words
            paired, closed = np.concatenate([[-np.inf], best[:-1] + gains[row - 1]]), skipping - edges
            best, is_paired = np.maximum(paired, closed), paired >= closed
            origins[row] = np.stack([np.where(is_paired, row - 1, skipped_from), places - is_paired], 1)
        opened = best - edges + _SKIP_COST * places  # or by closing a stretch of heard words
        running = np.maximum.accumulate(opened)
        closed, opened_at = running - _SKIP_COST * places - edges, np.maximum.accumulate(places * (opened == running))
        origins[row, closed > best] = np.stack([np.full_like(places, row), opened_at], 1)[closed > best]
        best = np.maximum(best, closed)
        skipped_from = np.where(best - edges > skipping, row, skipped_from)
        skipping = np.maximum(skipping, best - edges) - _SKIP_COST
    pairs, cell = [], (rows, columns)
    while any(cell):
        before = (int(origins[cell][0]), int(origins[cell][1]))
        pairs += [before] if before[0] < cell[0] and before[1] < cell[1] else []
        cell = before
    return pairs[::-1]


# A speaker's name, a time, a heading or a remark in brackets. It is timed only where those very words were heard.
_ASIDE = regex.compile(r"^[^\S\n]*(?:[^\s:]+[^\S\n]){0,2}[^\s:]+:(?!\S)|^#.*|\[[^\]\n]*\]|\([^)\n]*\)", regex.MULTILINE)
_PAUSE_SECONDS = 0.3
_MOST_MISSED = 2  # words in a row that a model drops from a sentence, or writes beyond a typed word
_WORD_SECONDS = 0.25
_FEWEST_UNTYPED = 3


class _Typed:
    """A text's words. Those with no letters, such as a dash, are not among its `spoken` places."""

    def __init__(self, text: str) -> None:
        matches = find_words(text)
        ends, starts = {match.end() for match in matches}, [match.start() for match in matches]
        self.words = [Word(match[0], 0.0, 0.0, attached=match.start() in ends, said=False) for match in matches]
        self.lines = np.searchsorted([match.start() for match in regex.finditer(r"[\r\n]", text)], starts)
        self.spoken = [place for place, word in enumerate(self.words) if words_only(word.text)]
        is_aside = np.zeros(len(text), bool)
        for aside in _ASIDE.finditer(text):
            is_aside[aside.start() : aside.end()] = True
        strict = is_aside[starts][self.spoken]
        breaks = [
            self.lines[first] != self.lines[second] or ends_sentence(self.words[first].text, self.words[second].text)
            for first, second in pairwise(self.spoken)
        ]
        self.side = Side(
            _keys([self.words[at] for at in self.spoken]),
            np.r_[True, np.array(breaks, bool) | np.diff(strict), True],
            strict,
        )


def timed_text(text: str, heard: Result, name: str, keep_heard: bool = False) -> Result:
    """The result for a given text. Its `unheard` is the speech that the text leaves out.

    A person may have taken a word out to keep it private. So only with `keep_heard` does the result have other words
    than the text's, as alternatives or in its sound.
    """
    heard.require_times(name)
    typed, words = _Typed(text), [word for word in heard.words if words_only(word.text)]
    pauses = [
        after.span[0] - word.span[1] >= _PAUSE_SECONDS or ends_sentence(word.text, after.text)
        for word, after in pairwise(words)
    ]
    pairs = pair_words(
        typed.side, Side(_keys(words), np.r_[True, pauses, True].astype(bool), np.zeros(len(words), bool))
    )
    if not any(typed.side.keys[row] == words_only(words[column].text) for row, column in pairs):
        raise EnsembleError(f"None of the transcript's words was heard in {name}. Is it that of another recording?")
    spoken, untyped = [typed.words[place] for place in typed.spoken], []
    for row, column in pairs:
        spoken[row] = _timed_as(spoken[row], words[column])
    for (row, column), (next_row, next_column) in pairwise([(-1, -1), *pairs, (len(spoken), len(words))]):
        skipped = words[column + 1 : next_column]
        if row + 1 < next_row:
            _time_missed(spoken, range(row + 1, next_row), typed.side, heard.unheard)
        elif skipped and _widen(spoken, row, skipped):
            continue
        untyped += [(skipped[0].span[0], skipped[-1].span[1])] if len(skipped) >= _FEWEST_UNTYPED else []
    playback = heard.playback
    if not keep_heard:
        spoken = [replace(word, alternatives=()) for word in spoken]
        kept = {column for row, column in pairs if typed.side.keys[row] == words_only(words[column].text)}
        playback = playback and with_silence(playback, [*_spans_without(words, kept), *heard.unheard])
    timed = tuple(_in_order(typed, dict(zip(typed.spoken, spoken, strict=True))))
    lines = (
        tuple(word for word, _ in run) for _, run in groupby(zip(timed, typed.lines, strict=True), lambda pair: pair[1])
    )
    segments = (Segment(line[0].span[0], line[-1].span[1], text_of(line), heard.score, line) for line in lines)
    return Result(text, heard.score, timed, segments=tuple(segments), unheard=tuple(untyped), playback=playback)


def _spans_without(words: Sequence[Word], kept: Container[int]) -> Iterator[Span]:
    """The spans of the other words. Each reaches to its neighbours, since a word's own times may be a little off."""
    edges = [(0.0, 0.0), *(word.span for word in words), (np.inf, np.inf)]
    for place, (before, own, after) in enumerate(zip(edges, edges[1:], edges[2:], strict=False)):
        if place not in kept:
            yield min(before[1], own[0]), max(own[1], after[0])


def _keys(words: Sequence[Word]) -> list[str]:
    return [words_only(word.text) for word in words]


def _timed_as(typed: Word, heard: Word) -> Word:
    """A typed word in a heard one's place. If they differ, the heard one is its alternative."""
    timed = replace(heard, text=typed.text, attached=typed.attached)
    if (key := words_only(typed.text)) == words_only(heard.text):
        return timed
    own = [other for other in heard.alternatives if words_only(other.text) == key]
    others = (Alternative(heard.text, heard.confidence), *(other for other in heard.alternatives if other not in own))
    return replace(timed, confidence=sum(other.probability for other in own), agreement=0.0, alternatives=others)


def _widen(spoken: list[Word], row: int, skipped: Sequence[Word]) -> bool:
    """Gives a few heard words to the typed word beside them that was written otherwise, as 1984 is. Whether it did."""
    for place in (place for place in (row, row + 1) if 0 <= place < len(spoken) and not spoken[place].agreement):
        (start, end), first, last = spoken[place].span, skipped[0].span[0], skipped[-1].span[1]
        digits = sum(map(str.isdigit, spoken[place].text))
        if len(skipped) <= _MOST_MISSED + digits and max(first - end, start - last) < _PAUSE_SECONDS:
            spoken[place] = replace(spoken[place], start=min(start, first), end=max(end, last))
            return True
    return False


def _time_missed(spoken: list[Word], run: range, side: Side, unheard: Sequence[Span]) -> None:
    """Times the typed words that were probably said though none was heard: a few in a sentence, or in lost speech."""
    start = spoken[run.start - 1].span[1] if run.start else 0.0
    end = spoken[run.stop].span[0] if run.stop < len(spoken) else np.inf
    inner = [place for place in run[1:] if side.breaks[place]]
    parts = [range(*edges) for edges in pairwise([run.start, *inner, run.stop]) if not side.is_strict[edges[0]]]
    places = [place for part in parts for place in part]
    lost = [(max(first, start), min(last, end)) for first, last in unheard if first < end and last > start]
    if places and lost and len(places) * _WORD_SECONDS / 2 <= lost[-1][1] - lost[0][0]:
        _spread(spoken, places, (lost[0][0], lost[-1][1]))
        return
    for part in (part for part in parts if len(part) <= _MOST_MISSED):
        seconds = min(len(part) * _WORD_SECONDS, max(0.0, end - start))
        if not side.breaks[part.start]:
            _spread(spoken, part, (start, start := start + seconds))
        elif not side.breaks[part.stop]:
            _spread(spoken, part, (end - seconds, end))


def _spread(spoken: list[Word], places: Sequence[int], span: Span) -> None:
    for place, times in zip(
        places, spread_times([spoken[at].text for at in places], span).round(3).tolist(), strict=True
    ):
        spoken[place] = replace(spoken[place], start=times[0], end=times[1], said=True)


def _in_order(typed: _Typed, spoken: dict[int, Word]) -> Iterator[Word]:
    """All the typed words. One with no time of its own lasts none, at the end of the word before."""
    first = next(word for word in spoken.values() if word.said)
    latest, said_lines = replace(first, end=first.start), {typed.lines[at] for at, word in spoken.items() if word.said}
    for place, word in enumerate(typed.words):
        word = spoken.get(place) or replace(word, confidence=1.0, agreement=1.0, said=typed.lines[place] in said_lines)
        if word.start is None:
            word = replace(word, start=latest.end, end=latest.end)
        yield (latest := replace(word, channel=word.channel or latest.channel))
