"""Paired tests over utterances and over speakers, corrected for the number of comparisons.

The correction takes the largest standardised deviation in each draw (Westfall and Young, 1993). Unlike Bonferroni's,
it allows for systems that make nearly the same errors, as combiners of one ensemble do.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .metrics import Metric

LEVEL = 0.05
FEWEST_SPEAKERS = 5
_ERRORS_FOR_POWER = 2.8  # a true difference of this many standard errors is found four times in five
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
    standard_error: float | None = None

    def growth_needed(self) -> float | None:
        """How many times as much data a new test of this pair alone needs, if the estimate is the truth."""
        if not self.estimate or not self.standard_error:
            return None
        return (_ERRORS_FOR_POWER * self.standard_error / self.estimate) ** 2

    def __str__(self) -> str:
        return f"{self.estimate:+.2f} [{self.low:+.2f}, {self.high:+.2f}]"


def paired_bootstrap(
    metric: Metric,
    statistics: Mapping[str, np.ndarray],
    pairs: Sequence[tuple[str, str]],
    resamples: int = 4000,
    seed: int = 0,
) -> dict[tuple[str, str], Difference]:
    """Compare each (system, baseline) pair, over utterances (Bisani and Ney, 2004).

    `statistics` holds `metric.statistics` of each system.
    """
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
    columns = (estimates, low, high, p, estimates - margins, estimates + margins, corrected_p, spread)
    return {pair: Difference(*map(float, values)) for pair, *values in zip(pairs, *columns, strict=True)}


def paired_test(
    metric: Metric, statistics: Mapping[str, np.ndarray], pairs: Sequence[tuple[str, str]], speakers: Sequence[str] = ()
) -> dict[tuple[str, str], Difference]:
    """Compare each (system, baseline) pair: over `speakers`, each utterance's, if enough, or else over utterances."""
    if len(set(speakers)) < FEWEST_SPEAKERS:
        return paired_bootstrap(metric, statistics, pairs)
    return paired_jackknife(metric, statistics, pairs, speakers)


def paired_jackknife(
    metric: Metric,
    statistics: Mapping[str, np.ndarray],
    pairs: Sequence[tuple[str, str]],
    speakers: Sequence[str],
    draws: int = 20_000,
    seed: int = 0,
) -> dict[tuple[str, str], Difference]:
    """Compare each pair by leaving out one speaker at a time, with Student's t. A bootstrap over few cries wolf."""
    from scipy.special import stdtr, stdtrit

    if not pairs:
        return {}
    names, speaker_of = np.unique(speakers, return_inverse=True)
    count, whole, without = len(names), {}, {}
    for name in {name for pair in pairs for name in pair}:
        sums = np.stack([np.bincount(speaker_of, column) for column in statistics[name].T], 1)
        whole[name], without[name] = metric.score(sums), metric.from_totals(sums.sum(0) - sums)
    estimates = np.array([whole[system] - whole[baseline] for system, baseline in pairs])
    left_out = np.stack([without[system] - without[baseline] for system, baseline in pairs], 1)
    deviations = (count - 1) * (left_out.mean(0) - left_out)
    errors = deviations.std(0) / np.sqrt(count - 1)
    observed = np.abs(estimates) / errors.clip(1e-9)
    largest = _largest_t(estimates + deviations, draws, seed)
    p, margins = 2 * stdtr(count - 1, -observed), stdtrit(count - 1, 1 - LEVEL / 2) * errors
    corrected_p = np.maximum(p, 1 - np.searchsorted(largest, observed) / (1 + draws))
    wide = np.maximum(margins, np.quantile(largest, 1 - LEVEL) * errors)
    columns = (estimates - margins, estimates + margins, p, estimates - wide, estimates + wide, corrected_p, errors)
    return {pair: Difference(*map(float, values)) for pair, *values in zip(pairs, estimates, *columns, strict=True)}


def _largest_t(values: np.ndarray, draws: int, seed: int) -> np.ndarray:
    """Sorted draws of the largest t under no difference, by rotating the [speakers, pairs] values (Langsrud, 2005)."""
    random, count = np.random.default_rng(seed), len(values)
    directions = np.linalg.qr(values / np.linalg.norm(values, axis=0).clip(1e-9), mode="r")
    axes = random.standard_normal((draws, len(directions)))
    unseen = random.gamma((count - len(directions)) / 2, 2, draws)  # the squared length along all other axes
    cosines = np.abs(axes @ directions).max(1) / np.sqrt(np.square(axes).sum(1) + unseen)
    return np.sort(cosines * np.sqrt((count - 1) / (1 - cosines**2).clip(1e-12)))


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
        for name, by_utterance in statistics.items():
            scores[name].append(metric.from_totals(counts @ by_utterance))
    return {name: np.concatenate(parts) for name, parts in scores.items()}
