"""Word and character error rates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from rapidfuzz.distance import Levenshtein

from .normalizers import composed


@dataclass(frozen=True)
class ErrorCounts:
    """The edits and the reference length of each utterance."""

    errors: np.ndarray
    lengths: np.ndarray

    @property
    def rate(self) -> float:
        """Errors over reference length for the whole set, or NaN if the references are all empty."""
        return float(self.errors.sum() / self.lengths.sum()) if self.lengths.any() else float("nan")


def count_errors(references: Sequence[str], hypotheses: Sequence[str], characters: bool = False) -> ErrorCounts:
    """Count each utterance's word or character errors. They equal jiwer's, and a property test holds them to it."""
    counts = []
    for pair in zip(references, hypotheses, strict=True):
        words = [composed(text).split() for text in pair]
        true, written = map(" ".join, words) if characters else words
        counts.append((Levenshtein.distance(true, written), len(true)))
    return ErrorCounts(*np.array(counts, np.int64).reshape(-1, 2).T)
