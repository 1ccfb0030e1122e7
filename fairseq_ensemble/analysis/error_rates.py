"""Word and character errors, against references or between systems' texts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from .normalizers import composed

_CHRF_ORDERS, _CHRF_BETA = range(1, 7), 2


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
        reference, hypothesis = map(" ".join, words) if characters else words
        counts.append((Levenshtein.distance(reference, hypothesis), len(reference)))
    return ErrorCounts(*np.array(counts, np.int64).reshape(-1, 2).T)


def losses_between(texts: Sequence[str], metric_name: str) -> np.ndarray:
    """The loss of each text if each other were the truth, [texts, texts]: its errors, or 100 less its chrF."""
    distinct, index_of = np.unique(np.array(texts, object), return_inverse=True)
    if metric_name in ("bleu", "chrf"):
        losses = 100 - _chrf_between(distinct.tolist())
    else:
        items = distinct.tolist() if metric_name == "cer" else [text.split() for text in distinct]
        losses = cdist(items, items, scorer=Levenshtein.distance).astype(float)
    return losses[np.ix_(index_of, index_of)]


def _chrf_between(texts: Sequence[str]) -> np.ndarray:
    """sacreBLEU's chrF for every pair at once, since it would count each text's n-grams again for each pair."""
    from scipy.sparse import csr_array

    precision, recall, orders = np.zeros((3, len(texts), len(texts)))
    for order in _CHRF_ORDERS:
        columns: dict[tuple[str, int], int] = {}  # one for each occurrence of an n-gram, so matches are clipped
        indices, row_starts = [], [0]
        for letters in ("".join(text.split()) for text in texts):
            counts = Counter(letters[start : start + order] for start in range(len(letters) - order + 1))
            indices += [columns.setdefault((ngram, n), len(columns)) for ngram in counts for n in range(counts[ngram])]
            row_starts.append(len(indices))
        occurs = csr_array((np.ones(len(indices)), np.array(indices, int), row_starts), (len(texts), len(columns) + 1))
        shared, sizes = (occurs @ occurs.T).toarray(), np.diff(row_starts)
        precision += shared / sizes.clip(1)[:, None]
        recall += shared / sizes.clip(1)
        orders += np.outer(sizes, sizes) > 0
    weighted = _CHRF_BETA**2 * precision + recall
    return 100 * (1 + _CHRF_BETA**2) * precision * recall / (weighted * orders).clip(1e-12)
