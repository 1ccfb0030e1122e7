"""How differently classifiers err (Kuncheva and Whitaker, 2003). A measure that is 0/0 is None."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from ..support.errors import EnsembleError


@dataclass(frozen=True)
class PairDiversity:
    """How differently two members err. `first` and `second` are their indices."""

    first: int
    second: int
    disagreement: float
    yule_q: float | None
    kappa: float | None  # the thesis's form, not Cohen's


@dataclass(frozen=True)
class Diversity:
    """How differently an ensemble's members err, pair by pair and as a whole."""

    pairs: list[PairDiversity]
    # The pairwise measures' means, over the pairs where they are defined.
    disagreement: float | None
    yule_q: float | None
    kappa: float | None
    entropy: float | None
    global_kappa: float | None
    difficulty: float
    histogram: list[int]  # the samples that 0, 1, ... members got right
    accuracies: list[float]


def diversity_of_probabilities(probabilities: ArrayLike, targets: ArrayLike) -> Diversity:
    """Measure diversity from any classifiers' scores [members, samples, classes] and the true classes [samples]."""
    scores, truth = np.asarray(probabilities), np.asarray(targets)
    if scores.ndim != 3 or truth.shape != scores.shape[1:2]:
        shapes = f"{scores.shape} and {truth.shape}"
        raise EnsembleError(f"Expected [members, samples, classes] and [samples], not {shapes}.")
    return measure_diversity(scores.argmax(2) == truth)


def measure_diversity(is_right: ArrayLike, counts: ArrayLike | None = None) -> Diversity:
    """Measure diversity from `is_right`, [members, samples]. `counts` is how often each sample came, if not once."""
    right = np.asarray(is_right, dtype=bool)
    if right.ndim != 2 or right.size == 0:
        raise EnsembleError(f"Diversity needs a [members, samples] table with at least one sample, not {right.shape}.")
    weights = np.ones(right.shape[1]) if counts is None else np.asarray(counts, dtype=float)
    members, samples, votes = len(right), weights.sum(), right.sum(0)
    pairs = [_pair(first, second, right, weights) for first, second in combinations(range(members), 2)]
    accuracy = weights @ votes / (members * samples)
    expected_disagreement = samples * (members - 1) * accuracy * (1 - accuracy)
    disagreement_ratio = _ratio(weights @ (votes * (members - votes)) / members, expected_disagreement)
    return Diversity(
        pairs,
        disagreement=_mean([pair.disagreement for pair in pairs]),
        yule_q=_mean([pair.yule_q for pair in pairs]),
        kappa=_mean([pair.kappa for pair in pairs]),
        entropy=_ratio(weights @ np.minimum(votes, members - votes), samples * (members // 2)),
        global_kappa=None if disagreement_ratio is None else 1 - disagreement_ratio,
        difficulty=float(weights @ (votes / members - accuracy) ** 2 / samples),
        histogram=np.bincount(votes, weights, members + 1).round().astype(int).tolist(),
        accuracies=(right @ weights / samples).tolist(),
    )


def _pair(first: int, second: int, right: np.ndarray, weights: np.ndarray) -> PairDiversity:
    # a: both are right. b: only the first is. c: only the second is. d: neither is.
    d, c, b, a = np.bincount(2 * right[first] + right[second], weights, minlength=4)
    kappa = _ratio(2 * (a * d - b * c), (a + b) * (c + d) + (a + c) * (b + d))
    return PairDiversity(first, second, float((b + c) / weights.sum()), _ratio(a * d - b * c, a * d + b * c), kappa)


def _ratio(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None


def _mean(values: list[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return _ratio(sum(defined), len(defined))
