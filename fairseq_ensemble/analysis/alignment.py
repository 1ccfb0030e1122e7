"""Aligning a hypothesis with its reference, word by word. Either may offer alternatives, as in NIST's files."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, cast

from rapidfuzz.distance import Levenshtein

Lattice = tuple[tuple[str, ...], ...]  # the texts that may stand at each place; an empty one leaves the place out
Transcript = str | Lattice
Edit = tuple[str, int, int]  # replace, delete or insert, and the place in the reference and in the hypothesis

_MOST_CELLS = 250_000  # of one table of costs
_MARGIN = 2  # matching words on each side of a cut


class Costs(NamedTuple):
    """What an alignment is charged for an insertion or a deletion, and for a substitution."""

    gap: int
    substitution: int


UNIT_COSTS, NIST_COSTS = Costs(1, 1), Costs(3, 4)


class Alignment(NamedTuple):
    """The words of both sides, with the alternatives that suit best, and the edits between them."""

    true: list[str]
    written: list[str]
    edits: list[Edit]


def first_reading(transcript: Transcript) -> str:
    """The text with the first alternative at each place."""
    return transcript if isinstance(transcript, str) else " ".join(texts[0] for texts in transcript if texts[0])


def map_texts(change: Callable[[str], str], transcript: Transcript) -> Transcript:
    """Apply a function to a text, or to each text of a lattice."""
    return change(transcript) if isinstance(transcript, str) else tuple(tuple(map(change, t)) for t in transcript)


def align(reference: Transcript, hypothesis: Transcript, costs: Costs = UNIT_COSTS) -> Alignment:
    """Find the cheapest alignment. Under NIST's costs, ties are broken as sclite breaks them."""
    if isinstance(reference, str) and isinstance(hypothesis, str):
        true, written = reference.split(), hypothesis.split()
        edits = edits_between(true, written)
        if costs == UNIT_COSTS or _has_nists_counts(true, written, edits):
            return Alignment(true, written, edits)
    first, second = _word_by_word(reference), _word_by_word(hypothesis)
    ends = [(0, 0), (len(first), len(second))]
    found = Alignment([], [], [])
    for start, stop in pairwise(cuts(first, second, _MARGIN) if len(first) * len(second) > _MOST_CELLS else ends):
        for said, heard in _cheapest_path(first[start[0] : stop[0]], second[start[1] : stop[1]], costs):
            if said != heard:
                kind = "replace" if said and heard else "delete" if said else "insert"
                found.edits.append((kind, len(found.true), len(found.written)))
            found.true.extend(said.split())
            found.written.extend(heard.split())
    return found


def edits_between(true: Sequence[str], written: Sequence[str]) -> list[Edit]:
    """The fewest edits that turn one into the other."""
    return cast(list[Edit], Levenshtein.editops(true, written).as_list())


def cuts(first: Sequence[Hashable], second: Sequence[Hashable], margin: int) -> list[tuple[int, int]]:
    """Places in both sequences, from their starts to their ends, between which they can be aligned apart.

    A cut has `margin` matching items on each side. Where long stretches have nothing in common, it follows the
    Levenshtein alignment.
    """
    found, (size, other_size) = [(0, 0)], (len(first), len(second))
    for kind, start, stop, other_start, other_stop in Levenshtein.opcodes(first, second).as_list():
        length = max(stop - start, other_stop - other_start)
        for offset in range(length):
            at, to = min(start + offset, stop), min(other_start + offset, other_stop)
            is_safe = kind == "equal" and margin <= offset <= length - margin
            if is_safe or (at - found[-1][0]) * (to - found[-1][1]) >= _MOST_CELLS:
                found.append((at, to))
    return [*found, (size, other_size)]


def nearest_places(words: Sequence[str], others: Sequence[str]) -> list[int]:
    """For each word, the place of the one that it is aligned with among the others, or of the nearest."""
    return [
        min(other_start + offset, max(other_start, other_stop - 1), len(others) - 1)
        for _, start, stop, other_start, other_stop in Levenshtein.opcodes(words, others).as_list()
        for offset in range(stop - start)
    ]


def _has_nists_counts(true: list[str], written: list[str], edits: list[Edit]) -> bool:
    """Whether the edits are the cheapest for sclite too, and too few for a tie of three substitutions and four gaps."""
    counts, (gap, substitution) = Counter(kind for kind, _, _ in edits), NIST_COSTS
    if counts["replace"] >= 3 or min(counts["insert"], counts["delete"]) >= 2:
        return False
    cost = substitution * counts["replace"] + gap * (counts["insert"] + counts["delete"])
    return cost == Levenshtein.distance(true, written, weights=(gap, gap, substitution))


def _word_by_word(transcript: Transcript) -> Lattice:
    places = ((transcript,),) if isinstance(transcript, str) else transcript
    return tuple(part for texts in places for part in ([texts] if len(texts) > 1 else zip(texts[0].split())))


def _graph(lattice: Lattice) -> tuple[list[str], list[list[int]], list[int]]:
    """Its words after an empty start, the words that may come before each, and those that may come last."""
    words, before, last = [""], [[0]], [0]
    for texts in lattice:
        ends: list[int] = []
        for text in texts:
            previous = last
            for word in text.split():
                words.append(word)
                before.append(previous)
                previous = [len(words) - 1]
            ends += previous
        last = list(dict.fromkeys(ends))
    return words, before, last


def _cheapest_path(reference: Lattice, hypothesis: Lattice, costs: Costs) -> list[tuple[str, str]]:
    """The pairs of a true and a written word. One of a pair is empty at a gap."""
    (true, true_before, true_last), (written, written_before, written_last) = _graph(reference), _graph(hypothesis)
    table = [[0] * len(written) for _ in true]

    def moves(at: int, to: int) -> Iterator[tuple[int, int, int]]:
        """The cost of reaching a cell from each cell before it, in the order in which ties are settled."""
        if at and to:
            charge = costs.substitution * (true[at] != written[to])
            yield from ((table[a][t] + charge, a, t) for a in true_before[at] for t in written_before[to])
        if to:
            yield from ((table[at][t] + costs.gap, at, t) for t in written_before[to])
        if at:
            yield from ((table[a][to] + costs.gap, a, to) for a in true_before[at])

    for at, row in enumerate(table):
        for to in range(not at, len(row)):
            row[to] = min(moves(at, to))[0]
    at, to = min(((a, t) for a in true_last for t in written_last), key=lambda cell: table[cell[0]][cell[1]])
    pairs = []
    while at or to:
        _, from_at, from_to = min(moves(at, to), key=lambda move: move[0])
        pairs.append((true[at] if from_at != at else "", written[to] if from_to != to else ""))
        at, to = from_at, from_to
    return pairs[::-1]
