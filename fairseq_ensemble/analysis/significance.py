"""The paired bootstrap over utterances (Bisani and Ney, 2004), corrected for the number of comparisons.

The correction takes the largest standardised deviation in each resample (Westfall and Young, 1993). Unlike
Bonferroni's, it allows for systems that make nearly the same errors, as combiners of one ensemble do.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .metrics import Metric

LEVEL = 0.05
_DRAWS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Difference:
    """A system's score minus a baseline's, with 95% intervals and p-values, alone and corrected."""

    estimate: float
    low: float
    high: float
    p: float
    corrected_low: float
    corrected_high: float
    corrected_p: float

    def __str__(self) -> str:
        return f"{self.estimate:+.2f} [{self.low:+.2f}, {self.high:+.2f}]"


def paired_bootstrap(
    metric: Metric,
    statistics: Mapping[str, np.ndarray],
    pairs: Sequence[tuple[str, str]],
    resamples: int = 4000,
    seed: int = 0,
) -> dict[tuple[str, str], Difference]:
    """Compare each (system, baseline) pair. `statistics` holds `metric.statistics` of each system."""
    if not pairs:
        return {}
    used = {name: statistics[name] for pair in pairs for name in pair}
    resampled = _resample_scores(metric, used, resamples, seed)
    estimates = np.array([metric.score(used[system]) - metric.score(used[baseline]) for system, baseline in pairs])
    draws = np.stack([resampled[system] - resampled[baseline] for system, baseline in pairs], axis=1)
    spread = draws.std(0)
    varies = spread > 1e-9
    deviations = np.abs(draws - draws.mean(0)) / np.where(varies, spread, np.inf)
    # A difference that never varies, as on a single utterance, is no evidence.
    observed = np.abs(estimates) / np.where(varies, spread, np.inf)
    largest = deviations.max(1, keepdims=True)
    p, corrected_p = ((1 + (null >= observed).sum(0)) / (1 + resamples) for null in (deviations, largest))
    low, high = np.quantile(draws, [LEVEL / 2, 1 - LEVEL / 2], axis=0)
    margins = np.quantile(largest, 1 - LEVEL) * spread
    columns = (estimates, low, high, p, estimates - margins, estimates + margins, corrected_p)
    return {pair: Difference(*map(float, values)) for pair, *values in zip(pairs, *columns, strict=True)}


def _resample_scores(
    metric: Metric, statistics: dict[str, np.ndarray], resamples: int, seed: int
) -> dict[str, np.ndarray]:
    random = np.random.default_rng(seed)
    size = len(next(iter(statistics.values())))
    scores: dict[str, list[np.ndarray]] = {name: [] for name in statistics}
    at_once = max(1, _DRAWS_AT_ONCE // size)
    for start in range(0, resamples, at_once):
        draws = random.integers(size, size=(min(at_once, resamples - start), size))
        counts = np.stack([np.bincount(draw, minlength=size) for draw in draws]).astype(float)
        for name, own in statistics.items():
            scores[name].append(metric.from_totals(counts @ own))
    return {name: np.concatenate(parts) for name, parts in scores.items()}
