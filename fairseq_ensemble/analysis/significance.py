"""Paired tests over speakers or utterances, corrected for the number of comparisons.

The test is a jackknife under Student's t, since a bootstrap over few units finds differences that are not there. The
correction takes the largest standardised deviation in each draw (Westfall and Young, 1993). Unlike Bonferroni's, it
allows for systems that make nearly the same errors, as combiners of one ensemble do.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .metrics import Metric

LEVEL = 0.05
MIN_UNITS = 5  # speakers, or else utterances
_ERRORS_FOR_POWER = 2.8  # a true difference of this many standard errors is found four times in five
_DRAWS, _DRAWS_AT_ONCE = 20_000, 1000
_EPSILON = 1e-9
_MIN_DEGREES_OF_FREEDOM = 3.0  # with fewer degrees, a corrected interval can be hundreds of points wide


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

    def is_significant(self, speakers: int = 0) -> bool:
        """Whether the corrected test finds it. With too few named speakers it never does."""
        return self.corrected_p <= LEVEL and not 0 < speakers < MIN_UNITS

    def growth_needed(self) -> float | None:
        """How many times as much data a new test of this pair alone needs, if the estimate is the truth."""
        if not self.estimate or not self.standard_error:
            return None
        return (_ERRORS_FOR_POWER * self.standard_error / self.estimate) ** 2

    def __str__(self) -> str:
        return f"{self.estimate:+.2f} [{self.low:+.2f}, {self.high:+.2f}]"


def paired_test(
    metric: Metric, statistics: Mapping[str, np.ndarray], pairs: Sequence[tuple[str, str]], speakers: Sequence[str] = ()
) -> dict[tuple[str, str], Difference]:
    """Compare each (system, baseline) pair. With too few utterances for a test, the result is empty.

    `statistics` holds `metric.statistics` of each system, and `speakers` names each utterance's. The units that are
    left out in turn are the speakers if there are enough, and otherwise the utterances.
    """
    from scipy.special import stdtr, stdtrit

    units = {name: _by_unit(statistics[name], speakers) for name in {name for pair in pairs for name in pair}}
    if not pairs or (count := len(units[pairs[0][0]])) < MIN_UNITS:
        return {}
    scores = {name: metric.score(sums) for name, sums in units.items()}
    pseudo_values = {name: _pseudo_values(metric, sums) for name, sums in units.items()}
    estimates = np.array([scores[system] - scores[baseline] for system, baseline in pairs])
    deviations = np.stack([pseudo_values[system] - pseudo_values[baseline] for system, baseline in pairs], 1)
    std_errors = deviations.std(0) / np.sqrt(count - 1)
    t = np.abs(estimates) / std_errors.clip(_EPSILON)
    # A unit on which both systems do the same says nothing of how their differences vary.
    differing = (units[baseline][(units[system] != units[baseline]).any(1)] for system, baseline in pairs)
    degrees = np.array(list(map(_degrees_of_freedom, differing)))
    p, margins = 2 * stdtr(degrees, -t), stdtrit(degrees, 1 - LEVEL / 2) * std_errors

    # The draws have count - 1 degrees of freedom and a pair may have fewer, so the two are compared by p-value.
    largest = np.sort(_largest_t(estimates + deviations))
    exceeding = _DRAWS - np.searchsorted(largest, -stdtrit(count - 1, p.clip(1e-15) / 2) - _EPSILON)
    corrected_p = np.maximum(p, (1 + exceeding) / (1 + _DRAWS))
    corrected_tail = stdtr(count - 1, -np.quantile(largest, 1 - LEVEL))
    wide = np.maximum(margins, -stdtrit(degrees, corrected_tail) * std_errors)
    alone = estimates - margins, estimates + margins, p
    corrected = estimates - wide, estimates + wide, corrected_p
    rows = np.stack([estimates, *alone, *corrected, std_errors], 1).tolist()
    return {pair: Difference(*row) for pair, row in zip(pairs, rows, strict=True)}


def score_interval(metric: Metric, statistics: np.ndarray, speakers: Sequence[str] = ()) -> tuple[float, float] | None:
    """The 95% interval of one system's score, over the units of `paired_test`, if there are enough."""
    from scipy.special import stdtrit

    units = _by_unit(statistics, speakers)
    if len(units) < MIN_UNITS:
        return None
    t = stdtrit(_degrees_of_freedom(units), 1 - LEVEL / 2)
    score, margin = metric.score(units), float(t * _pseudo_values(metric, units).std() / np.sqrt(len(units) - 1))
    return max(0.0, score - margin), score + margin


def _by_unit(statistics: np.ndarray, speakers: Sequence[str]) -> np.ndarray:
    names, speaker_of = np.unique(speakers, return_inverse=True)
    if len(names) < MIN_UNITS:
        return statistics
    return np.stack([np.bincount(speaker_of, column) for column in statistics.T], 1)


def _degrees_of_freedom(units: np.ndarray) -> float:
    """One less than Kish's effective number of units, since a few long ones outweigh many short ones."""
    lengths = units[:, 1].clip(1).astype(float)
    return max(_MIN_DEGREES_OF_FREEDOM, lengths.sum() ** 2 / max(1.0, np.square(lengths).sum()) - 1)


def _pseudo_values(metric: Metric, units: np.ndarray) -> np.ndarray:
    """The jackknife's pseudo-values, less their mean."""
    leave_one_out = metric.from_totals(units.sum(0) - units)
    return (len(units) - 1) * (leave_one_out.mean() - leave_one_out)


def _largest_t(values: np.ndarray) -> np.ndarray:
    """Draws of the largest t under no difference, by rotating the [units, pairs] values (Langsrud, 2005)."""
    random, count = np.random.default_rng(0), len(values)
    unit_columns = values / np.linalg.norm(values, axis=0).clip(_EPSILON)
    _, singular_values, directions = np.linalg.svd(unit_columns, full_matrices=False)
    rank = max(1, (singular_values > _EPSILON).sum())  # less than the number of systems
    directions = singular_values[:rank, None] * directions[:rank]
    axes = random.standard_normal((_DRAWS, rank))
    residual = random.gamma((count - rank) / 2, 2, _DRAWS)  # the squared length along all other axes
    projections = [np.abs(block @ directions).max(1) for block in np.split(axes, _DRAWS // _DRAWS_AT_ONCE)]
    cosines = np.concatenate(projections) / np.sqrt(np.square(axes).sum(1) + residual)
    return cosines * np.sqrt((count - 1) / (1 - cosines**2).clip(1e-12))
