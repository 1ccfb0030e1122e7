"""Corpus metrics as sums of per-utterance statistics, which is the form that the bootstrap needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import sacrebleu

from .error_rates import count_errors


@dataclass(frozen=True)
class Metric:
    label: str
    lower_is_better: bool
    statistics: Callable[[Sequence[str], Sequence[str]], np.ndarray]  # references, hypotheses -> [utterances, k]
    from_totals: Callable[[np.ndarray], np.ndarray]  # [corpora, k] -> [corpora], out of 100

    def score(self, statistics: np.ndarray) -> float:
        return float(self.from_totals(statistics.sum(0, keepdims=True))[0])

    def best(self, scores: dict[str, float]) -> str:
        """The first of the best."""
        return (min if self.lower_is_better else max)(scores, key=scores.__getitem__)


def _error_statistics(references: Sequence[str], hypotheses: Sequence[str], characters: bool) -> np.ndarray:
    counts = count_errors(references, hypotheses, characters)
    return np.stack([counts.errors, counts.lengths], axis=1)


def _error_rates(totals: np.ndarray) -> np.ndarray:
    return 100 * totals[:, 0] / np.maximum(totals[:, 1], 1)


def _from_sacrebleu(label: str, metric: Any) -> Metric:
    # These two methods are the ones that sacrebleu's own significance tests use.
    return Metric(
        label,
        lower_is_better=False,
        statistics=lambda references, hypotheses: np.array(metric._extract_corpus_statistics(hypotheses, [references])),
        from_totals=lambda totals: np.array([metric._compute_score_from_stats(row).score for row in totals.tolist()]),
    )


METRICS = {
    "wer": Metric("WER", True, partial(_error_statistics, characters=False), _error_rates),
    "cer": Metric("CER", True, partial(_error_statistics, characters=True), _error_rates),
    "bleu": _from_sacrebleu("BLEU", sacrebleu.BLEU(force=True)),
    "chrf": _from_sacrebleu("chrF", sacrebleu.CHRF()),
}
