"""Aligning a hypothesis with its reference, word by word. Either may offer alternatives, as in NIST's files."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import pairwise, product
from typing import NamedTuple, cast

import numpy as np
from rapidfuzz.distance import Levenshtein

Lattice = tuple[tuple[str, ...], ...]  # the alternative texts at each position; an empty one makes it optional
TextOrLattice = str | Lattice
Edit = tuple[str, int, int]  # replace, delete or insert, and the index in the reference and in the hypothesis

_MAX_CELLS = 250_000  # of one dynamic programming table
_MARGIN = 2  # matching words on each side of a split point


class Costs(NamedTuple):
    """What an alignment pays for an insertion or a deletion, and for a substitution."""

    gap: int
    substitution: int


UNIT_COSTS, NIST_COSTS = Costs(1, 1), Costs(3, 4)


class Alignment(NamedTuple):
    """The words of both sides, with the alternatives that suit best, and the edits between them."""

    reference: list[str]
    hypothesis: list[str]
    edits: list[Edit]


def extend_distances(distances: np.ndarray, added: Iterable[str], target: np.ndarray) -> np.ndarray:
    """A text's edit distance from each start of the target, after some more letters or words."""
    offsets = np.arange(len(distances))
    for item in added:
        moved = np.minimum(distances + 1, np.r_[distances[0] + 1, distances[:-1] + (target != item)])
        distances = np.minimum.accumulate(moved - offsets) + offsets
    return distances


def first_reading(transcript: TextOrLattice) -> str:
    """The text with the first alternative at each position."""
    return transcript if isinstance(transcript, str) else " ".join(texts[0] for texts in transcript if texts[0])


def map_texts(change: Callable[[str], str], transcript: TextOrLattice) -> TextOrLattice:
    """Apply a function to a text, or to each text of a lattice."""
    return change(transcript) if isinstance(transcript, str) else tuple(tuple(map(change, t)) for t in transcript)


def align(reference: TextOrLattice, hypothesis: TextOrLattice, costs: Costs = UNIT_COSTS) -> Alignment:
    """Find the cheapest alignment. Under NIST's costs, ties are broken as sclite breaks them."""
    if isinstance(reference, str) and isinstance(hypothesis, str):
        ref_words, hyp_words = reference.split(), hypothesis.split()
        edits = edits_between(ref_words, hyp_words)
        if costs == UNIT_COSTS or _matches_sclite(ref_words, hyp_words, edits):
            return Alignment(ref_words, hyp_words, edits)
    ref, hyp = _split_into_words(reference), _split_into_words(hypothesis)
    points = split_points(ref, hyp, _MARGIN) if len(ref) * len(hyp) > _MAX_CELLS else [(0, 0), (len(ref), len(hyp))]
    alignment = Alignment([], [], [])
    for (ref_start, hyp_start), (ref_stop, hyp_stop) in pairwise(points):
        for ref_word, hyp_word in _cheapest_path(ref[ref_start:ref_stop], hyp[hyp_start:hyp_stop], costs):
            if ref_word != hyp_word:
                kind = "replace" if ref_word and hyp_word else "delete" if ref_word else "insert"
                alignment.edits.append((kind, len(alignment.reference), len(alignment.hypothesis)))
            alignment.reference.extend(ref_word.split())
            alignment.hypothesis.extend(hyp_word.split())
    return alignment


def edits_between(reference: Sequence[str], hypothesis: Sequence[str]) -> list[Edit]:
    """The fewest edits that turn one into the other."""
    return cast(list[Edit], Levenshtein.editops(reference, hypothesis).as_list())


def split_points(first: Sequence[Hashable], second: Sequence[Hashable], margin: int) -> list[tuple[int, int]]:
    """Pairs of indices that split one long alignment into short, independent ones. Both ends are included.

    A point has `margin` matching items on each side. Where long stretches have nothing in common, it lies on the
    Levenshtein alignment.
    """
    points = [(0, 0)]
    for kind, start, stop, other_start, other_stop in Levenshtein.opcodes(first, second).as_list():
        length = max(stop - start, other_stop - other_start)
        for offset in range(length):
            i, j = min(start + offset, stop), min(other_start + offset, other_stop)
            is_safe = kind == "equal" and margin <= offset <= length - margin
            if is_safe or (i - points[-1][0]) * (j - points[-1][1]) >= _MAX_CELLS:
                points.append((i, j))
    return [*points, (len(first), len(second))]


def nearest_indices(words: Sequence[str], others: Sequence[str]) -> list[int]:
    """For each word, the index of the one that it is aligned with among the others, or of the nearest."""
    return [
        min(other_start + offset, max(other_start, other_stop - 1), len(others) - 1)
        for _, start, stop, other_start, other_stop in Levenshtein.opcodes(words, others).as_list()
        for offset in range(stop - start)
    ]


def _matches_sclite(reference: list[str], hypothesis: list[str], edits: list[Edit]) -> bool:
    """Whether the edits are the cheapest for sclite too, and too few for a tie of three substitutions and four gaps."""
    counts, (gap, substitution) = Counter(kind for kind, _, _ in edits), NIST_COSTS
    if counts["replace"] >= 3 or min(counts["insert"], counts["delete"]) >= 2:
        return False
    cost = substitution * counts["replace"] + gap * (counts["insert"] + counts["delete"])
    return cost == Levenshtein.distance(reference, hypothesis, weights=(gap, gap, substitution))


def _split_into_words(transcript: TextOrLattice) -> Lattice:
    """Give each word a position of its own, except within alternatives."""
    lattice = ((transcript,),) if isinstance(transcript, str) else transcript
    return tuple(part for texts in lattice for part in ([texts] if len(texts) > 1 else zip(texts[0].split())))


def _word_graph(lattice: Lattice) -> tuple[list[str], list[list[int]], list[int]]:
    """Each node's word, each node's predecessors, and the final nodes. Node 0 is the empty start."""
    words, predecessors, finals = [""], [[0]], [0]
    for texts in lattice:
        ends: list[int] = []
        for text in texts:
            previous = finals
            for word in text.split():
                words.append(word)
                predecessors.append(previous)
                previous = [len(words) - 1]
            ends += previous
        finals = list(dict.fromkeys(ends))
    return words, predecessors, finals


def _cheapest_path(reference: Lattice, hypothesis: Lattice, costs: Costs) -> list[tuple[str, str]]:
    """The aligned pairs of a reference word and a hypothesis word. One of a pair is empty at a gap."""
    (ref, ref_before, ref_finals), (hyp, hyp_before, hyp_finals) = _word_graph(reference), _word_graph(hypothesis)
    table = [[0] * len(hyp) for _ in ref]

    def moves(i: int, j: int) -> Iterator[tuple[int, int, int]]:
        """The cost of reaching a cell from each cell before it, and that cell, in the order that breaks ties."""
        if i and j:
            cost = costs.substitution if ref[i] != hyp[j] else 0
            yield from ((table[r][h] + cost, r, h) for r in ref_before[i] for h in hyp_before[j])
        if j:
            yield from ((table[i][h] + costs.gap, i, h) for h in hyp_before[j])
        if i:
            yield from ((table[r][j] + costs.gap, r, j) for r in ref_before[i])

    for i, row in enumerate(table):
        for j in range(0 if i else 1, len(row)):
            row[j] = min(moves(i, j))[0]
    i, j = min(product(ref_finals, hyp_finals), key=lambda cell: table[cell[0]][cell[1]])
    pairs = []
    while i or j:
        _, from_i, from_j = min(moves(i, j), key=lambda move: move[0])
        pairs.append((ref[i] if from_i != i else "", hyp[j] if from_j != j else ""))
        i, j = from_i, from_j
    return pairs[::-1]
