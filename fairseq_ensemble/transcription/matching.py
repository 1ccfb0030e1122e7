"""Pairing a typed text's words with those that were heard, where either side can have whole stretches of its own."""

import zlib
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Indel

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
