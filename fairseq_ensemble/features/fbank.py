"""`fbank`: Kaldi's filter bank, as stock fairseq computes it. It has its own window, so it shares no STFT."""

import torch
from torch import Tensor

from .audio import import_torchaudio
from .base import Signals


def fbank(signals: Signals, bins: int) -> Tensor:
    """Kaldi's log mel energies, [batch, frames, bins]."""
    kaldi = import_torchaudio().compliance.kaldi
    rows = signals.waveforms[:, None] * 2**15
    return torch.stack([kaldi.fbank(row, num_mel_bins=bins, sample_frequency=signals.sample_rate) for row in rows])
