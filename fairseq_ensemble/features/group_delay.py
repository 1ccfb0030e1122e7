"""`group_delay`: the modified group delay, which describes the phase that the other features drop."""

import torch
from torch import Tensor

from .base import Signals, floored_log
from .filter_banks import mel_bank

CEPSTRAL_COEFFICIENTS = 8
SMOOTHED_EXPONENT = 1.8
COMPRESSION = 0.4


def _smoothed_log_magnitude(signals: Signals) -> Tensor:
    cepstrum = torch.fft.irfft(floored_log(signals.spectrum.abs()), signals.fft_size)
    # The cepstrum is symmetric: keep the mirror image of the low coefficients too.
    cepstrum[..., CEPSTRAL_COEFFICIENTS : 1 - CEPSTRAL_COEFFICIENTS] = 0
    return torch.fft.rfft(cepstrum).real


def group_delay(signals: Signals, bins: int) -> Tensor:
    """The modified group delay, averaged in mel bands, [batch, frames, bins]."""
    ramp = torch.arange(signals.frame_length, device=signals.frames.device)
    ramped = torch.fft.rfft(signals.frames * ramp, signals.fft_size)
    delay = (signals.spectrum * ramped.conj()).real * torch.exp(-SMOOTHED_EXPONENT * _smoothed_log_magnitude(signals))
    bank = mel_bank(signals.sample_rate, signals.fft_size, bins).to(delay)
    return (delay.sign() * delay.abs() ** COMPRESSION) @ (bank / bank.sum(dim=0).clamp_min(1e-10))
