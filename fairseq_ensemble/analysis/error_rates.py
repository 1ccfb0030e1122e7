"""Word and character error rates, by jiwer."""

from collections.abc import Sequence
from dataclasses import dataclass

import jiwer
import numpy as np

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
    process = jiwer.process_characters if characters else jiwer.process_words
    counts = np.zeros((2, len(references)), dtype=np.int64)
    for index, (reference, hypothesis) in enumerate(zip(references, hypotheses, strict=True)):
        found = process(" ".join(composed(reference).split()), " ".join(composed(hypothesis).split()))
        missed = found.substitutions + found.deletions
        counts[:, index] = missed + found.insertions, missed + found.hits
    return ErrorCounts(*counts)
