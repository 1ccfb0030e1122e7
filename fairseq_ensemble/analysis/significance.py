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
FEWEST_UNITS = 5  # speakers, or else utterances
_ERRORS_FOR_POWER = 2.8  # a true difference of this many standard errors is found four times in five
_DRAWS, _DRAWS_AT_ONCE = 20_000, 1000
_NOTHING = 1e-9
_LEAST_FREEDOM = 3.0  # with fewer degrees, a corrected interval can be hundreds of points wide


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
        """Whether the corrected test finds it. A few named speakers tell nothing of others, whatever they said."""
        return self.corrected_p <= LEVEL and not 0 < speakers < FEWEST_UNITS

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
    if not pairs or (count := len(units[pairs[0][0]])) < FEWEST_UNITS:
        return {}
    whole = {name: metric.score(sums) for name, sums in units.items()}
    influences = {name: _influences(metric, sums) for name, sums in units.items()}
    estimates = np.array([whole[system] - whole[baseline] for system, baseline in pairs])
    deviations = np.stack([influences[system] - influences[baseline] for system, baseline in pairs], 1)
    errors = deviations.std(0) / np.sqrt(count - 1)
    observed = np.abs(estimates) / errors.clip(_NOTHING)
    # A unit on which both systems do the same says nothing of how their differences vary.
    differing = (units[baseline][(units[system] != units[baseline]).any(1)] for system, baseline in pairs)
    freedom = np.array(list(map(_degrees_of_freedom, differing)))
    p, margins = 2 * stdtr(freedom, -observed), stdtrit(freedom, 1 - LEVEL / 2) * errors

    # The draws have every unit's degree of freedom, so each pair is set against them by its p-value.
    largest = np.sort(_largest_t(estimates + deviations))
    beyond = _DRAWS - np.searchsorted(largest, -stdtrit(count - 1, p.clip(1e-15) / 2) - _NOTHING)
    corrected_p, least_p = (
        np.maximum(p, (1 + beyond) / (1 + _DRAWS)),
        stdtr(count - 1, -np.quantile(largest, 1 - LEVEL)),
    )
    wide = np.maximum(margins, -stdtrit(freedom, least_p) * errors)
    columns = (estimates - margins, estimates + margins, p, estimates - wide, estimates + wide, corrected_p, errors)
    return {pair: Difference(*map(float, values)) for pair, *values in zip(pairs, estimates, *columns, strict=True)}


def score_interval(metric: Metric, statistics: np.ndarray, speakers: Sequence[str] = ()) -> tuple[float, float] | None:
    """The 95% interval of one system's score, over the units of `paired_test`, if there are enough."""
    from scipy.special import stdtrit

    if (count := len(units := _by_unit(statistics, speakers))) < FEWEST_UNITS:
        return None
    margin = float(
        stdtrit(_degrees_of_freedom(units), 1 - LEVEL / 2) * _influences(metric, units).std() / np.sqrt(count - 1)
    )
    return max(0.0, metric.score(units) - margin), metric.score(units) + margin


def _by_unit(statistics: np.ndarray, speakers: Sequence[str]) -> np.ndarray:
    names, speaker_of = np.unique(speakers, return_inverse=True)
    if len(names) < FEWEST_UNITS:
        return statistics
    return np.stack([np.bincount(speaker_of, column) for column in statistics.T], 1)


def _degrees_of_freedom(units: np.ndarray) -> float:
    """One less than Kish's effective number of units, since a few long ones outweigh many short ones."""
    lengths = units[:, 1].clip(1).astype(float)
    return max(_LEAST_FREEDOM, lengths.sum() ** 2 / max(1.0, np.square(lengths).sum()) - 1)


def _influences(metric: Metric, units: np.ndarray) -> np.ndarray:
    """The jackknife's pseudo-values, less their mean."""
    without = metric.from_totals(units.sum(0) - units)
    return (len(units) - 1) * (without.mean() - without)


def _largest_t(values: np.ndarray) -> np.ndarray:
    """Draws of the largest t under no difference, by rotating the [units, pairs] values (Langsrud, 2005)."""
    random, count = np.random.default_rng(0), len(values)
    _, lengths, directions = np.linalg.svd(values / np.linalg.norm(values, axis=0).clip(_NOTHING), full_matrices=False)
    rank = max(1, (lengths > _NOTHING).sum())  # under the number of systems, however many pairs they make
    directions = lengths[:rank, None] * directions[:rank]
    axes = random.standard_normal((_DRAWS, rank))
    unseen = random.gamma((count - rank) / 2, 2, _DRAWS)  # the squared length along all other axes
    along = [np.abs(some @ directions).max(1) for some in np.split(axes, _DRAWS // _DRAWS_AT_ONCE)]
    cosines = np.concatenate(along) / np.sqrt(np.square(axes).sum(1) + unseen)
    return cosines * np.sqrt((count - 1) / (1 - cosines**2).clip(1e-12))
