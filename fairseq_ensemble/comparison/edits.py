"""One system's word errors on a test set."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein

from ..analysis.alignment import Alignment, Costs, Transcript, align, edits_between, first_reading


class Edits:
    """Aligns each hypothesis with the nearest of its row's references, and counts the errors."""

    def __init__(
        self,
        references: Sequence[Sequence[Transcript]],
        hypotheses: Sequence[Transcript],
        costs: Costs,
        by_characters: bool = False,
    ) -> None:
        """`by_characters` is how the nearest of several references is found."""
        self._references, self._hypotheses = references, hypotheses
        self._costs, self._by_characters = costs, by_characters
        self.confusions: Counter[tuple[str, str]] = Counter()  # the true word and the one written; either may be empty
        self.truth: list[str] = []  # the references and the hypotheses, with their alternatives settled
        self.texts: list[str] = []
        counts, is_right = [], list[bool]()
        for row, accepted in enumerate(references):
            true, written, edits = self.alignment(row)
            for kind, at, to in edits:
                self.confusions["" if kind == "insert" else true[at], "" if kind == "delete" else written[to]] += 1
            counts.append((len(edits), len(true)))
            self.truth.append(" ".join(true))
            self.texts.append(" ".join(written))
            if (first := first_reading(accepted[0]).split()) != true:
                edits = edits_between(first, written)
            wrong = {at for kind, at, _ in edits if kind != "insert"}
            is_right += [at not in wrong for at in range(len(first))]
        self.statistics = np.array(counts)  # as WER's
        self.is_right = np.array(is_right, bool)  # for each word of the first references

    @property
    def counts(self) -> dict[str, int]:
        """How many substitutions, deletions and insertions there are."""
        counts = dict.fromkeys(("substitutions", "deletions", "insertions"), 0)
        for (true, written), count in self.confusions.items():
            counts["insertions" if not true else "substitutions" if written else "deletions"] += count
        return counts

    def alignment(self, row: int) -> Alignment:
        """A row's alignment. Of equally near references, the longest is taken."""
        found = [align(reference, self._hypotheses[row], self._costs) for reference in self._references[row]]
        return min(found, key=self._distance) if len(found) > 1 else found[0]

    def marked(self, row: int) -> list[tuple[str, str]]:
        """Mark each written word as equal, substitute or insert, and each missed reference word as delete."""
        true, written, edits = self.alignment(row)
        marked = [(word, "equal") for word in written]
        for kind, at, to in reversed(edits):
            if kind == "delete":
                marked.insert(to, (true[at], kind))
            else:
                marked[to] = written[to], "substitute" if kind == "replace" else kind
        return marked

    def _distance(self, found: Alignment) -> tuple[int, int, list[str]]:
        true, written = " ".join(found.true), " ".join(found.written)
        if self._by_characters:
            return Levenshtein.distance(true, written), -len(true), found.true
        return len(found.edits), -len(found.true), found.true
