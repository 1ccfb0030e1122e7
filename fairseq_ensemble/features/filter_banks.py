"""`mel`, `mfcc` and `gammatone`: the power spectrum through spafe's filter banks."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from .base import Signals, floored_log

GAMMATONE_LOWEST_HZ = 50


@cache
def mel_bank(sample_rate: int, fft_size: int, bins: int) -> Tensor:
    """Triangular mel filters, [frequencies, bins]."""
    from spafe.fbanks.mel_fbanks import mel_filter_banks

    # spafe's mel bank is right only when it spans 0 to Nyquist.
    bank, _ = mel_filter_banks(nfilts=bins, nfft=fft_size, fs=sample_rate)
    return torch.tensor(bank.T, dtype=torch.float32)


@cache
def _gammatone_bank(sample_rate: int, fft_size: int, bins: int) -> Tensor:
    from spafe.fbanks.gammatone_fbanks import gammatone_filter_banks

    bank, _ = gammatone_filter_banks(nfilts=bins, nfft=fft_size, fs=sample_rate, low_freq=GAMMATONE_LOWEST_HZ)
    return torch.tensor(bank.T, dtype=torch.float32)


@cache
def _dct_matrix(bins: int) -> Tensor:
    from scipy.fft import dct

    return torch.tensor(dct(np.eye(bins), norm="ortho"), dtype=torch.float32)


def mel(signals: Signals, bins: int) -> Tensor:
    """Log mel energies, [batch, frames, bins]."""
    return floored_log(signals.power @ mel_bank(signals.sample_rate, signals.fft_size, bins).to(signals.power))


def mfcc(signals: Signals, bins: int) -> Tensor:
    """The orthonormal DCT-II of `mel`, with every coefficient kept."""
    return mel(signals, bins) @ _dct_matrix(bins).to(signals.power)


def gammatone(signals: Signals, bins: int) -> Tensor:
    """Log gammatone energies, [batch, frames, bins]."""
    return floored_log(signals.power @ _gammatone_bank(signals.sample_rate, signals.fft_size, bins).to(signals.power))
