"""ROVER (Fiscus, 1997): align finished transcripts word by word, and vote in each slot."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class _Word:
    key: str
    written: str = field(compare=False)


_Slot = list[_Word | None]  # each transcript's word there, or None


def rover(transcripts: Sequence[str], key: Callable[[str], str] = str) -> str:
    """A tied vote goes to the earliest transcript, so give the best first. Words with one `key` vote together."""
    if len(set(transcripts)) == 1:
        return transcripts[0]
    slots: list[_Slot] = []
    for seen, transcript in enumerate(transcripts):
        slots = _merge(slots, [_Word(key(word), word) for word in transcript.split()], seen)
    winners = (Counter(slot).most_common(1)[0][0] for slot in slots)
    return " ".join(word.written for word in winners if word is not None)


def _merge(slots: list[_Slot], words: list[_Word], seen: int) -> list[_Slot]:
    """Add one transcript along the cheapest alignment. A word is free in a slot that already holds it."""
    cost = [list(range(len(words) + 1))]
    for slot in slots:
        skip, above = None not in slot, cost[-1]
        row = [above[0] + skip]
        for j, word in enumerate(words):
            row.append(min(above[j] + (word not in slot), above[j + 1] + skip, row[j] + 1))
        cost.append(row)

    merged: list[_Slot] = []
    i, j = len(slots), len(words)
    while i or j:
        if i and j and cost[i][j] == cost[i - 1][j - 1] + (words[j - 1] not in slots[i - 1]):
            i, j = i - 1, j - 1
            merged.append([*slots[i], words[j]])
        elif i and cost[i][j] == cost[i - 1][j] + (None not in slots[i - 1]):
            i -= 1
            merged.append([*slots[i], None])
        else:
            j -= 1
            merged.append([*[None] * seen, words[j]])
    return merged[::-1]
