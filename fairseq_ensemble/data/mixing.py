"""From a recording's channels to one, at the scale that members expect."""

import math
from collections.abc import Sequence

import numpy as np

from ..errors import EnsembleError

# The mean of unrelated channels keeps a known share of their energy. With far less, they cancel.
_CANCELLED_SHARE = 0.25
_HIGHEST_ORDINARY_PEAK = 2.0


def gain_for(peak: float) -> float:
    """The power of two that brings floats saved at an integer's scale, or far too loud, within [-1, 1]."""
    return 2.0 ** -math.ceil(math.log2(peak)) if _HIGHEST_ORDINARY_PEAK < peak < math.inf else 1.0


def require_finite(samples: np.ndarray, name: str) -> None:
    """Refuses samples that hold NaN or infinity."""
    if not np.isfinite(samples).all():
        raise EnsembleError(f"{name} holds NaN or infinite samples. Export it again.")


class Mixer:
    """Mixes some channels, by default all, to mono: their mean, or the loudest where the mean would cancel."""

    def __init__(self, channels: Sequence[int] | None = None) -> None:
        self._channels = channels
        self._energies = np.zeros(1)  # of each channel so far
        self._mean_energy = 0.0

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """Mixes the next samples, [channels, samples]."""
        if self._channels is not None:
            # A broadcast can change to fewer channels on the way.
            present = [channel for channel in self._channels if channel < len(samples)]
            samples = samples[present] if present else np.zeros_like(samples[:1])
        if len(samples) == 1:
            return samples[0]
        mean = samples.mean(0)
        self._energies = self._energies + np.square(samples).sum(1, dtype=np.float64)
        self._mean_energy += float(np.square(mean).sum(dtype=np.float64))
        cancels = self._mean_energy < _CANCELLED_SHARE * self._energies.sum() / len(samples) ** 2
        return samples[self._energies.argmax()] if cancels else mean
