"""ROVER (Fiscus, 1997): align finished transcripts word by word, and vote in each slot."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise

from .alignment import NIST_COSTS, cuts

# Who wrote each word there, as (transcript, place). Words and their writers are in the order of the transcripts.
Slot = dict[str, list[tuple[int, int]]]

_GAP, _SUBSTITUTION = NIST_COSTS  # with equal costs, a word could pass over the slot that already holds it
_LONG_STRETCH = 50
_FURTHEST_SECONDS = 1.0  # between timed words that share a slot


def rover(transcripts: Sequence[str], key: Callable[[str], str] = str) -> str:
    """Vote on each word. Give the best transcript first, since it wins ties. Words with one `key` vote together."""
    words = [transcript.split() for transcript in transcripts]
    slots = word_network([list(map(key, transcript)) for transcript in words])
    winners = filter(None, (_majority(slot, len(words)) for slot in slots))
    return " ".join(words[transcript][place] for transcript, place in winners)


def word_network(transcripts: Sequence[Sequence[str]], times: Sequence[Sequence[float]] = ()) -> list[Slot]:
    """Align the transcripts' words into slots, adding one transcript at a time. Time and memory grow linearly.

    `times` has each word's second in the recording, for the transcripts that tell it.
    """
    slots: list[Slot] = []
    times = times or [()] * len(transcripts)
    for seen, words in enumerate(transcripts):
        places = [*_backbone(slots, seen), len(slots)]
        commonest = [max(slots[at].items(), key=lambda item: len(item[1]))[0] for at in places[:-1]]
        inner = cuts(commonest, words, margin=1)[1:-1]
        ends = [(0, 0), *((places[at], to) for at, to in inner), (len(slots), len(words))]
        slots = [
            slot
            for (start, first), (stop, last) in pairwise(ends)
            for slot in _merge(slots[start:stop], words[first:last], seen, first, times)
        ]
    return slots


def _backbone(slots: list[Slot], seen: int) -> Iterator[int]:
    """The slots that a new transcript is first matched with: those that most fill, and any long stretch of others."""
    for is_usual, run in groupby(range(len(slots)), lambda at: 2 * sum(map(len, slots[at].values())) >= seen):
        if len(places := list(run)) >= _LONG_STRETCH or is_usual:
            yield from places


def _majority(slot: Slot, voters: int) -> tuple[int, int] | None:
    """The transcript and the place of the word with the most votes, unless nothing has. The first voter wins a tie."""
    silent = set(range(voters)) - {transcript for writers in slot.values() for transcript, _ in writers}
    most = max(slot.values(), key=len)
    return None if silent and (len(silent), -min(silent)) > (len(most), -most[0][0]) else most[0]


def _merge(
    slots: list[Slot], words: Sequence[str], seen: int, offset: int, times: Sequence[Sequence[float]]
) -> list[Slot]:
    """Add a transcript's words, from `offset` on, by the cheapest alignment. A word is free in a slot that holds it."""
    if len(slots) == len(words) == 1 and words[0] in slots[0]:
        slots[0][words[0]].append((seen, offset))
        return slots
    starts = [
        next((times[by][at] for writers in slot.values() for by, at in writers if times[by]), math.nan)
        for slot in slots
    ]
    seconds = times[seen][offset : offset + len(words)] or [math.nan] * len(words)
    charges = [
        [
            math.inf if abs(second - start) > _FURTHEST_SECONDS else _SUBSTITUTION * (word not in slot)
            for word, second in zip(words, seconds, strict=True)
        ]
        for slot, start in zip(slots, starts, strict=True)
    ]
    skips = [_GAP * (sum(map(len, slot.values())) == seen) for slot in slots]
    cost: list[list[float]] = [[_GAP * count for count in range(len(words) + 1)]]
    for charged, skip in zip(charges, skips, strict=True):
        row = [(above := cost[-1])[0] + skip]
        for to, charge in enumerate(charged):
            row.append(min(above[to] + charge, above[to + 1] + skip, row[to] + _GAP))
        cost.append(row)

    merged: list[Slot] = []
    at, to = len(slots), len(words)
    while at or to:
        is_word_last = at and to and seconds[to - 1] > starts[at - 1] and cost[at][to] == cost[at][to - 1] + _GAP
        if at and to and cost[at][to] == cost[at - 1][to - 1] + charges[at - 1][to - 1]:
            at, to = at - 1, to - 1
            slots[at].setdefault(words[to], []).append((seen, offset + to))
            merged.append(slots[at])
        elif at and cost[at][to] == cost[at - 1][to] + skips[at - 1] and not is_word_last:
            at -= 1
            merged.append(slots[at])
        else:
            to -= 1
            merged.append({words[to]: [(seen, offset + to)]})
    return merged[::-1]
