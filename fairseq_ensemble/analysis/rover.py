"""ROVER (Fiscus, 1997): align finished transcripts word by word, and vote in each slot."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from rapidfuzz.distance import Levenshtein

_Slot = list[int | None]  # the place of each transcript's word there, or None
_GAP, _SUBSTITUTION = 3, 4  # NIST's costs. With equal ones, a word could pass over the slot that already holds it


def rover(transcripts: Sequence[str], key: Callable[[str], str] = str) -> str:
    """Vote on each word. Give the best transcript first, since it wins ties. Words with one `key` vote together."""
    if 2 * transcripts.count(transcripts[0]) >= len(transcripts):
        return transcripts[0]
    words = [transcript.split() for transcript in transcripts]
    keys = words if key is str else [list(map(key, transcript)) for transcript in words]
    chosen: list[str] = []
    for starts, ends in pairwise([[0] * len(keys), *_anchors(keys), list(map(len, keys))]):
        parts = [transcript[start:end] for transcript, start, end in zip(keys, starts, ends, strict=True)]
        if 2 * parts.count(parts[0]) >= len(parts):
            chosen += words[0][starts[0] : ends[0]]
        else:
            chosen += [words[winner][starts[winner] + place] for winner, place in _vote(parts)]
    return " ".join(chosen)


def _anchors(keys: Sequence[list[str]]) -> Iterator[list[int]]:
    """Each transcript's place between two words that all share. Cutting there keeps the time linear."""
    matches = [
        {
            block.a + offset: block.b + offset
            for block in Levenshtein.editops(keys[0], other).as_matching_blocks()
            for offset in range(1, block.size)
        }
        for other in keys[1:]
    ]
    shared = set(matches[0]).intersection(*matches[1:])
    for place in sorted(shared):
        if place - 1 not in shared or place + 1 not in shared:
            yield [place, *(places[place] for places in matches)]


def _vote(keys: Sequence[list[str]]) -> Iterator[tuple[int, int]]:
    """The transcript and the place of each word that wins."""
    slots: list[_Slot] = []
    for seen in range(len(keys)):
        slots = _merge(slots, keys, seen)
    for slot in slots:
        votes = _words_in(slot, keys)
        winner = votes.index(max(votes, key=votes.count))
        if (place := slot[winner]) is not None:
            yield winner, place


def _words_in(slot: _Slot, keys: Sequence[list[str]]) -> list[str | None]:
    return [None if place is None else transcript[place] for place, transcript in zip(slot, keys, strict=False)]


def _merge(slots: list[_Slot], keys: Sequence[list[str]], seen: int) -> list[_Slot]:
    """Add one transcript along the cheapest alignment. A word is free in a slot that already holds it."""
    words, held = keys[seen], [_words_in(slot, keys) for slot in slots]
    cost = [[_GAP * count for count in range(len(words) + 1)]]
    for slot in held:
        skip, above = _GAP * (None not in slot), cost[-1]
        row = [above[0] + skip]
        for j, word in enumerate(words):
            row.append(min(above[j] + _SUBSTITUTION * (word not in slot), above[j + 1] + skip, row[j] + _GAP))
        cost.append(row)

    merged: list[_Slot] = []
    i, j = len(slots), len(words)
    while i or j:
        if i and j and cost[i][j] == cost[i - 1][j - 1] + _SUBSTITUTION * (words[j - 1] not in held[i - 1]):
            i, j = i - 1, j - 1
            merged.append([*slots[i], j])
        elif i and cost[i][j] == cost[i - 1][j] + _GAP * (None not in held[i - 1]):
            i -= 1
            merged.append([*slots[i], None])
        else:
            j -= 1
            merged.append([*[None] * seen, j])
    return merged[::-1]
