"""Aligning drafts by their words and times, into what all agree on and the disputes between."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...analysis.normalizers import Normalizer
from ...support.text import words_only
from .words import DraftWord, text_of

_FURTHEST_SECONDS = 0.8  # equal words that are further apart were said twice

Drafts = Mapping[int, Sequence[DraftWord]]  # of one recording, by the member's place in the rule


@dataclass(eq=False)
class Stretch:
    """The same part of a recording in each draft. It is a dispute if it has several alternatives."""

    slices: dict[int, slice]  # by member
    alternatives: list[list[int]]  # the members that wrote each

    @property
    def is_dispute(self) -> bool:
        return len(self.alternatives) > 1


def align_drafts(drafts: Drafts, normalize: Normalizer) -> list[Stretch]:
    """Each word that all the drafts have is a stretch, and so is all that lies between two such words."""
    pivot, *others = drafts
    matches = {member: match_words(drafts[pivot], drafts[member]) for member in others}
    anchors = [
        {pivot: place} | {member: matches[member][place] for member in others}
        for place in range(len(drafts[pivot]))
        if all(place in matched for matched in matches.values())
    ]
    stretches, starts = [], dict.fromkeys(drafts, 0)
    for anchor in [*anchors, {member: len(words) for member, words in drafts.items()}]:
        if anchor != starts:
            slices = {member: slice(starts[member], anchor[member]) for member in drafts}
            by_text: dict[str, list[int]] = {}
            for member, between in slices.items():
                by_text.setdefault(words_only(normalize(text_of(drafts[member][between]))), []).append(member)
            stretches.append(Stretch(slices, list(by_text.values())))
        starts = {member: place + 1 for member, place in anchor.items()}
        stretches.append(Stretch({member: slice(anchor[member], starts[member]) for member in drafts}, [list(drafts)]))
    return stretches[:-1]


def match_words(first: Sequence[DraftWord], second: Sequence[DraftWord]) -> dict[int, int]:
    """The most equal words that can be paired in order, by place. Of two ways, the closer in time wins."""
    if not (first and second):
        return {}
    keys, middles = zip(*map(_keys_and_middles, (first, second)), strict=True)
    apart = np.nan_to_num(np.abs(np.subtract.outer(*middles)))
    gains = np.where((keys[0][:, None] == keys[1]) & (apart <= _FURTHEST_SECONDS), 1 - apart / 10, -np.inf)
    best = np.zeros((len(first) + 1, len(second) + 1))
    for row, gain in enumerate(gains):
        best[row + 1, 1:] = np.maximum.accumulate(np.maximum(best[row, 1:], best[row, :-1] + gain))
    pairs, row, column = {}, len(first), len(second)
    while row and column:
        if best[row, column] == best[row - 1, column]:
            row -= 1
        elif best[row, column] == best[row, column - 1]:
            column -= 1
        else:
            row, column = row - 1, column - 1
            pairs[row] = column
    return pairs


def _keys_and_middles(words: Sequence[DraftWord]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([word.key for word in words]), np.array([np.mean(word.span or np.nan) for word in words])
