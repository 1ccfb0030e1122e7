"""`cqt`: the constant-Q transform, as one matrix product over long frames."""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from .base import Signals, floored_log

LOWEST_HZ = 60
HIGHEST_SHARE_OF_NYQUIST = 0.95
LONGEST_KERNEL_SECONDS = 0.064


@cache
def _kernels(sample_rate: int, bins: int) -> Tensor:  # [span, 2 * bins]: cosines, then sines
    span = int(LONGEST_KERNEL_SECONDS * sample_rate)
    centres = np.geomspace(LOWEST_HZ, HIGHEST_SHARE_OF_NYQUIST * sample_rate / 2, bins)
    quality = 1 / (centres[1] / centres[0] - 1)
    lengths = np.minimum(quality * sample_rate / centres, span)
    offsets = np.arange(span)[:, None] - (span - 1) / 2
    windows = np.cos(np.pi * offsets / lengths) ** 2 * (np.abs(offsets) < lengths / 2)
    kernels = windows / windows.sum(axis=0) * np.exp(2j * np.pi * centres * offsets / sample_rate)
    return torch.tensor(np.hstack([kernels.real, kernels.imag]), dtype=torch.float32)


def cqt(signals: Signals, bins: int) -> Tensor:
    """The log power of the constant-Q transform, [batch, frames, bins]."""
    kernels = _kernels(signals.sample_rate, bins).to(signals.waveforms)
    # Pad so that the long frames have the same centres as the STFT's.
    overhang = len(kernels) - signals.frame_length
    padded = pad(signals.emphasized, (overhang // 2, overhang - overhang // 2))
    real, imaginary = (padded.unfold(1, len(kernels), signals.hop).contiguous() @ kernels).chunk(2, dim=-1)
    return floored_log(real.square() + imaginary.square())
