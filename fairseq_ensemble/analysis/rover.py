"""ROVER (Fiscus, 1997): align finished transcripts word by word, and vote in each slot."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise

from .alignment import NIST_COSTS, split_points

# Each word in a slot, with its voters as (system, index in its transcript). Both are in the order of the systems.
Slot = dict[str, list[tuple[int, int]]]

_GAP, _SUBSTITUTION = NIST_COSTS  # with equal costs, a word could pass over the slot that already holds it
_MIN_BACKBONE_RUN = 50  # slots in a row that only a minority fill, as when the others stopped early
_MAX_SECONDS_APART = 1.0  # between timed words that share a slot


def rover(transcripts: Sequence[str], key: Callable[[str], str] = str) -> str:
    """Vote on each word. Give the best transcript first, since it wins ties. Words with one `key` vote together."""
    words = [transcript.split() for transcript in transcripts]
    slots = word_network([list(map(key, transcript)) for transcript in words])
    winners = filter(None, (_majority(slot, len(words)) for slot in slots))
    return " ".join(words[transcript][index] for transcript, index in winners)


def word_network(transcripts: Sequence[Sequence[str]], times: Sequence[Sequence[float]] = ()) -> list[Slot]:
    """Align the transcripts into a word transition network, one at a time. Time and memory grow linearly.

    `times` has each word's time in seconds, or nothing for a transcript without times.
    """
    slots: list[Slot] = []
    times = times or [()] * len(transcripts)
    for system, words in enumerate(transcripts):
        backbone = [*_backbone(slots, system), len(slots)]
        commonest = [max(slots[i].items(), key=lambda item: len(item[1]))[0] for i in backbone[:-1]]
        inner = split_points(commonest, words, margin=1)[1:-1]
        ends = [(0, 0), *((backbone[i], j) for i, j in inner), (len(slots), len(words))]
        slots = [
            slot
            for (start, first), (stop, last) in pairwise(ends)
            for slot in _merge(slots[start:stop], words[first:last], system, first, times)
        ]
    return slots


def _backbone(slots: list[Slot], systems: int) -> Iterator[int]:
    """The slots that a new transcript is first matched with: those that most systems fill, and long runs of others."""
    for is_majority, run in groupby(range(len(slots)), lambda index: 2 * _count_voters(slots[index]) >= systems):
        if len(indices := list(run)) >= _MIN_BACKBONE_RUN or is_majority:
            yield from indices


def _count_voters(slot: Slot) -> int:
    return sum(map(len, slot.values()))


def _majority(slot: Slot, systems: int) -> tuple[int, int] | None:
    """The first voter for the word with the most votes, or None if "no word" has more. The first system wins a tie."""
    for_nothing = set(range(systems)) - {system for voters in slot.values() for system, _ in voters}
    most = max(slot.values(), key=len)
    return None if for_nothing and (len(for_nothing), -min(for_nothing)) > (len(most), -most[0][0]) else most[0]


def _merge(
    slots: list[Slot], words: Sequence[str], system: int, offset: int, times: Sequence[Sequence[float]]
) -> list[Slot]:
    """Add a transcript's words, from `offset` on, by the cheapest alignment. A word is free in a slot that holds it."""
    if len(slots) == len(words) == 1 and words[0] in slots[0]:
        slots[0][words[0]].append((system, offset))
        return slots
    # An unknown time is NaN, which fails every comparison below.
    slot_times = [
        next((times[voter][index] for voters in slot.values() for voter, index in voters if times[voter]), math.nan)
        for slot in slots
    ]
    word_times = times[system][offset : offset + len(words)] or [math.nan] * len(words)
    word_costs = [
        [
            math.inf if abs(time - slot_time) > _MAX_SECONDS_APART else 0 if word in slot else _SUBSTITUTION
            for word, time in zip(words, word_times, strict=True)
        ]
        for slot, slot_time in zip(slots, slot_times, strict=True)
    ]
    skip_costs = [_GAP if _count_voters(slot) == system else 0 for slot in slots]  # free if another system skipped it
    table: list[list[float]] = [[_GAP * count for count in range(len(words) + 1)]]
    for slot_costs, skip_cost in zip(word_costs, skip_costs, strict=True):
        above, row = table[-1], [table[-1][0] + skip_cost]
        for j, word_cost in enumerate(slot_costs):
            row.append(min(above[j] + word_cost, above[j + 1] + skip_cost, row[j] + _GAP))
        table.append(row)

    merged: list[Slot] = []
    i, j = len(slots), len(words)
    while i or j:
        # Where an insertion and a skip cost the same, the times decide their order.
        insert_first = i and j and word_times[j - 1] > slot_times[i - 1] and table[i][j] == table[i][j - 1] + _GAP
        if i and j and table[i][j] == table[i - 1][j - 1] + word_costs[i - 1][j - 1]:
            i, j = i - 1, j - 1
            slots[i].setdefault(words[j], []).append((system, offset + j))
            merged.append(slots[i])
        elif i and table[i][j] == table[i - 1][j] + skip_costs[i - 1] and not insert_first:
            i -= 1
            merged.append(slots[i])
        else:
            j -= 1
            merged.append({words[j]: [(system, offset + j)]})
    return merged[::-1]
