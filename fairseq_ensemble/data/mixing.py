"""From a recording's channels to one, at the scale that members expect."""

import math
from collections.abc import Sequence

import numpy as np

from ..support.errors import EnsembleError

# The mean of unrelated channels keeps a known share of their energy. With far less, they cancel.
_CANCELLED_SHARE = 0.25
_WINDOW_SECONDS = 0.1
_HIGHEST_ORDINARY_PEAK = 2.0
_CLICK_RATIO = 8  # a sample that is this many times louder than 99.9% of the others is a click


def peak_of(samples: np.ndarray) -> float:
    """The largest magnitude, leaving out clicks. Scaling for one of those would silence the speech."""
    magnitudes = np.abs(samples)
    if (peak := float(magnitudes.max(initial=0))) <= _HIGHEST_ORDINARY_PEAK:
        return peak
    return float(magnitudes[magnitudes <= _CLICK_RATIO * np.quantile(magnitudes, 0.999)].max())


def scaled(samples: np.ndarray, gain: float) -> np.ndarray:
    """The samples times `gain`, with any clicks cut down."""
    return (samples * gain).clip(-_HIGHEST_ORDINARY_PEAK, _HIGHEST_ORDINARY_PEAK)


def gain_for(peak: float) -> float:
    """The power of two that brings floats saved at an integer's scale, or far too loud, within [-1, 1]."""
    return 2.0 ** -math.ceil(math.log2(peak)) if _HIGHEST_ORDINARY_PEAK < peak < math.inf else 1.0


def require_finite(samples: np.ndarray, name: str) -> None:
    """Refuses samples that hold NaN or infinity."""
    if not np.isfinite(samples).all():
        raise EnsembleError(f"{name} holds NaN or infinite samples. Export it again.")


class Mixer:
    """Mixes some channels, by default all, to mono: their mean, or one of them wherever the mean would cancel.

    A microphone that is wired in reverse cancels only its own speaker, so each tenth of a second is judged apart.
    """

    def __init__(self, channels: Sequence[int] | None, rate: int) -> None:
        self._channels, self._window = channels, round(_WINDOW_SECONDS * rate)
        self._cancelled_energies = np.zeros(1)  # of each channel so far

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """Mixes the next samples, [channels, samples]."""
        if self._channels is not None:
            # A broadcast can change to fewer channels on the way.
            present = [channel for channel in self._channels if channel < len(samples)]
            samples = samples[present] if present else np.zeros_like(samples[:1])
        if len(samples) == 1:
            return samples[0]
        mean = samples.mean(0)
        starts = np.arange(0, len(mean), self._window)
        energies = np.add.reduceat(np.square(samples), starts, axis=1)  # [channels, windows]
        mean_energies = np.add.reduceat(np.square(mean), starts)
        cancels = mean_energies < _CANCELLED_SHARE * energies.sum(0) / len(samples) ** 2
        if not cancels.any():
            return mean
        self._cancelled_energies = self._cancelled_energies + energies[:, cancels].sum(1)
        loudest = self._cancelled_energies.argmax()
        # A word's first and last sounds are too faint to show that they cancel, so the windows beside count too.
        is_beside = np.convolve(cancels, np.ones(3))[1:-1] > 0
        takes_one = cancels | (is_beside & (energies[loudest] >= mean_energies))
        share = np.interp(np.arange(len(mean)), starts + self._window / 2, takes_one).astype(samples.dtype)
        return share * samples[loudest] + (1 - share) * mean
