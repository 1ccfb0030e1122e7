"""The paired bootstrap over utterances (Bisani and Ney, 2004)."""

from dataclasses import dataclass

import numpy as np

from .error_rates import ErrorCounts


@dataclass(frozen=True)
class Difference:
    """A system's error rate minus a baseline's, with its 95% interval."""

    estimate: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{100 * self.estimate:+.2f} [{100 * self.low:+.2f}, {100 * self.high:+.2f}]"


def paired_bootstrap(system: ErrorCounts, baseline: ErrorCounts, resamples: int = 10_000, seed: int = 0) -> Difference:
    random = np.random.default_rng(seed)
    gaps, size = system.errors - baseline.errors, len(system.errors)
    draws = (random.integers(size, size=size) for _ in range(resamples))
    low, high = np.quantile([gaps[draw].sum() / max(system.lengths[draw].sum(), 1) for draw in draws], [0.025, 0.975])
    return Difference(system.rate - baseline.rate, float(low), float(high))
