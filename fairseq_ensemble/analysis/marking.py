"""Which words of a hypothesis are wrong. The alignment is jiwer's."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein

_VERDICTS = {"replace": "substitute"}


def mark_words(reference: str, hypothesis: str) -> list[tuple[str, str]]:
    """Each word with its verdict: equal, substitute or insert; and each missed reference word with delete."""
    true, own, marked = reference.split(), hypothesis.split(), []
    for chunk in Levenshtein.opcodes(true, own):
        words = (
            true[chunk.src_start : chunk.src_end] if chunk.tag == "delete" else own[chunk.dest_start : chunk.dest_end]
        )
        marked += [(word, _VERDICTS.get(chunk.tag, chunk.tag)) for word in words]
    return marked


class Edits:
    """One system's errors on a whole set."""

    def __init__(self, references: Sequence[str], hypotheses: Sequence[str]) -> None:
        self.confusions: Counter[tuple[str, str]] = Counter()  # the true word and the one written; either may be empty
        wrong, passed = [], 0
        for reference, hypothesis in zip(references, hypotheses, strict=True):
            true, own = reference.split(), hypothesis.split()
            for edit in Levenshtein.editops(true, own):
                kind, at, own_at = edit.tag, edit.src_pos, edit.dest_pos
                self.confusions["" if kind == "insert" else true[at], "" if kind == "delete" else own[own_at]] += 1
                if kind != "insert":
                    wrong.append(passed + at)
            passed += len(true)
        self.is_right = np.ones(passed, bool)  # for each word of the references
        self.is_right[wrong] = False

    @property
    def counts(self) -> dict[str, int]:
        counts = dict.fromkeys(("substitutions", "deletions", "insertions"), 0)
        for (true, written), count in self.confusions.items():
            counts["insertions" if not true else "substitutions" if written else "deletions"] += count
        return counts
