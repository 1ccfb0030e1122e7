"""The features: `mel`, `mfcc`, `gammatone`, `cqt`, `group_delay` and Kaldi's `fbank`."""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from .audio import import_torchaudio
from .base import WaveformBatch, floored_log

GAMMATONE_LOWEST_HZ = 50
CQT_LOWEST_HZ, CQT_HIGHEST_SHARE_OF_NYQUIST, CQT_LONGEST_KERNEL_SECONDS = 60, 0.95, 0.064
# The modified group delay: the cepstral smoothing of the magnitude, its power in the denominator, and the result's.
CEPSTRAL_COEFFICIENTS, SMOOTHED_EXPONENT, COMPRESSION = 8, 1.8, 0.4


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


def mel(signals: WaveformBatch, bins: int) -> Tensor:
    """Log mel energies, [batch, frames, bins]."""
    return floored_log(signals.power @ mel_bank(signals.sample_rate, signals.fft_size, bins).to(signals.power))


def mfcc(signals: WaveformBatch, bins: int) -> Tensor:
    """The orthonormal DCT-II of `mel`, with every coefficient kept."""
    return mel(signals, bins) @ _dct_matrix(bins).to(signals.power)


def gammatone(signals: WaveformBatch, bins: int) -> Tensor:
    """Log gammatone energies, [batch, frames, bins]."""
    return floored_log(signals.power @ _gammatone_bank(signals.sample_rate, signals.fft_size, bins).to(signals.power))


@cache
def _cqt_kernels(sample_rate: int, bins: int) -> Tensor:  # [span, 2 * bins]: cosines, then sines
    span = int(CQT_LONGEST_KERNEL_SECONDS * sample_rate)
    centres = np.geomspace(CQT_LOWEST_HZ, CQT_HIGHEST_SHARE_OF_NYQUIST * sample_rate / 2, bins)
    quality = 1 / (centres[1] / centres[0] - 1)
    lengths = np.minimum(quality * sample_rate / centres, span)
    offsets = np.arange(span)[:, None] - (span - 1) / 2
    windows = np.cos(np.pi * offsets / lengths) ** 2 * (np.abs(offsets) < lengths / 2)
    kernels = windows / windows.sum(axis=0) * np.exp(2j * np.pi * centres * offsets / sample_rate)
    return torch.tensor(np.hstack([kernels.real, kernels.imag]), dtype=torch.float32)


def cqt(signals: WaveformBatch, bins: int) -> Tensor:
    """The log power of the constant-Q transform, [batch, frames, bins]."""
    kernels = _cqt_kernels(signals.sample_rate, bins).to(signals.waveforms)
    # Pad so that the long frames have the same centres as the STFT's.
    overhang = len(kernels) - signals.frame_length
    padded = pad(signals.emphasized, (overhang // 2, overhang - overhang // 2))
    real, imaginary = (padded.unfold(1, len(kernels), signals.hop).contiguous() @ kernels).chunk(2, dim=-1)
    return floored_log(real.square() + imaginary.square())


def _smoothed_log_magnitude(signals: WaveformBatch) -> Tensor:
    cepstrum = torch.fft.irfft(floored_log(signals.spectrum.abs()), signals.fft_size)
    # The cepstrum is symmetric: keep the mirror image of the low coefficients too.
    cepstrum[..., CEPSTRAL_COEFFICIENTS : 1 - CEPSTRAL_COEFFICIENTS] = 0
    return torch.fft.rfft(cepstrum).real


def group_delay(signals: WaveformBatch, bins: int) -> Tensor:
    """The modified group delay, averaged in mel bands, [batch, frames, bins]."""
    ramp = torch.arange(signals.frame_length, device=signals.frames.device)
    ramped = torch.fft.rfft(signals.frames * ramp, signals.fft_size)
    delay = (signals.spectrum * ramped.conj()).real * torch.exp(-SMOOTHED_EXPONENT * _smoothed_log_magnitude(signals))
    bank = mel_bank(signals.sample_rate, signals.fft_size, bins).to(delay)
    return (delay.sign() * delay.abs() ** COMPRESSION) @ (bank / bank.sum(dim=0).clamp_min(1e-10))


def fbank(signals: WaveformBatch, bins: int) -> Tensor:
    """Kaldi's log mel energies, [batch, frames, bins]."""
    kaldi = import_torchaudio().compliance.kaldi
    rows = signals.waveforms[:, None] * 2**15
    return torch.stack([kaldi.fbank(row, num_mel_bins=bins, sample_frequency=signals.sample_rate) for row in rows])
