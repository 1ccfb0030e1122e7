"""Corpus metrics as sums of per-utterance statistics, which is the form that the bootstrap needs."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import sacrebleu

from ..errors import EnsembleError
from .error_rates import count_errors
from .normalizers import composed

BLEU_TOKENIZERS = ("13a", "char", "intl", "ja-mecab", "ko-mecab", "none", "zh")
# Languages that are written without spaces. sacreBLEU's own choice for Japanese needs a package more.
_TOKENIZER_OF = dict.fromkeys(("zh", "zho", "cmn", "yue", "chinese"), "zh") | dict.fromkeys(
    ("ja", "jpn", "japanese", "th", "tha", "km", "khm", "lo", "lao", "my", "mya"), "char"
)


@dataclass(frozen=True)
class Metric:
    """A corpus score, such as WER or BLEU, that is computed from the sums of each utterance's statistics."""

    label: str
    lower_is_better: bool
    statistics: Callable[[Sequence[str], Sequence[str]], np.ndarray]  # references, hypotheses -> [utterances, k]
    from_totals: Callable[[np.ndarray], np.ndarray]  # [corpora, k] -> [corpora], out of 100
    signature: Callable[[], str] = str  # sacreBLEU's, once it has scored something

    def score(self, statistics: np.ndarray) -> float:
        """Score a corpus from its statistics, [utterances, k]."""
        return float(self.from_totals(statistics.sum(0, keepdims=True))[0])

    def best(self, scores: dict[str, float]) -> str:
        """Name the system with the best score. The first wins a tie."""
        return (min if self.lower_is_better else max)(scores, key=scores.__getitem__)


def _error_statistics(references: Sequence[str], hypotheses: Sequence[str], characters: bool) -> np.ndarray:
    counts = count_errors(references, hypotheses, characters)
    return np.stack([counts.errors, counts.lengths], axis=1)


def _error_rates(totals: np.ndarray) -> np.ndarray:
    return 100 * totals[:, 0] / np.maximum(totals[:, 1], 1)


def _from_sacrebleu(label: str, metric: sacrebleu.BLEU | sacrebleu.CHRF) -> Metric:
    # These two methods are the ones that sacrebleu's own significance tests use.
    return Metric(
        label,
        lower_is_better=False,
        statistics=lambda references, hypotheses: np.array(
            metric._extract_corpus_statistics(list(map(composed, hypotheses)), [list(map(composed, references))])
        ),
        from_totals=lambda totals: np.array([metric._compute_score_from_stats(row).score for row in totals.tolist()]),
        signature=lambda: str(metric.get_signature()),
    )


METRICS = {
    "wer": Metric("WER", True, partial(_error_statistics, characters=False), _error_rates),
    "cer": Metric("CER", True, partial(_error_statistics, characters=True), _error_rates),
    "bleu": _from_sacrebleu("BLEU", sacrebleu.BLEU(force=True)),
    "chrf": _from_sacrebleu("chrF", sacrebleu.CHRF()),
}


def choose_bleu_tokenizer(given: str | None, language: str | None) -> str:
    """Return the given sacreBLEU tokenizer, once checked, or else the one that suits the language."""
    if given not in (None, *BLEU_TOKENIZERS):
        raise EnsembleError(f"Unknown --bleu-tokenizer '{given}'. Choose from: {', '.join(BLEU_TOKENIZERS)}.")
    return given or _TOKENIZER_OF.get(re.split("[-_]", (language or "").lower())[0], "13a")


def metrics_for(bleu_tokenizer: str) -> dict[str, Metric]:
    """The metrics by name, with BLEU under this tokenizer."""
    try:
        return METRICS | {"bleu": _from_sacrebleu("BLEU", sacrebleu.BLEU(force=True, tokenize=bleu_tokenizer))}
    except RuntimeError as error:
        raise EnsembleError(f"--bleu-tokenizer {bleu_tokenizer}: {' '.join(str(error).split())}") from None
