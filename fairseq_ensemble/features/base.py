"""What the features share: their settings, the framing and the STFT."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ..support.errors import EnsembleError

PRE_EMPHASIS = 0.97
LOG_FLOOR = 1e-10


@dataclass(frozen=True)
class FeatureConfig:
    """Everything that defines a member's input. It travels in the member's checkpoint."""

    name: str
    sample_rate: int = 16_000
    bins: int = 80
    # "utterance": zero mean and unit variance per bin. "data_config": the transforms of the data folder's config.yaml.
    normalization: str = "utterance"
    subspace: tuple[int, ...] | None = None  # the bins that the member reads, if not all

    @property
    def width(self) -> int:
        return self.bins if self.subspace is None else len(self.subspace)

    def with_random_subspace(self, size: int, seed: int) -> "FeatureConfig":
        """A copy that reads only `size` of the bins, drawn by `seed`."""
        if not 0 < size <= self.bins:
            raise EnsembleError(f"--subspace-bins must be from 1 to the feature's {self.bins} bins, not {size}.")
        chosen = torch.randperm(self.bins, generator=torch.Generator().manual_seed(seed))[:size]
        return replace(self, subspace=tuple(sorted(chosen.tolist())))


def frame_shape(sample_rate: int) -> tuple[int, int]:
    """The samples in a frame (25 ms) and between frames (10 ms)."""
    return sample_rate * 25 // 1000, sample_rate // 100


def count_frames(samples: int, sample_rate: int) -> int:
    """The number of whole frames in this many samples."""
    length, hop = frame_shape(sample_rate)
    return max(0, 1 + (samples - length) // hop)


def floored_log(power: Tensor) -> Tensor:
    """The natural logarithm, floored so that silence stays finite."""
    return power.clamp_min(LOG_FLOOR).log()


class WaveformBatch:
    """A padded batch of waveforms. Each stage of the STFT is computed once, for all the features that ask for it."""

    def __init__(self, waveforms: Tensor, lengths: Tensor, sample_rate: int) -> None:
        self.waveforms = waveforms.float()  # [batch, samples]
        self.lengths = lengths
        self.sample_rate = sample_rate
        self.frame_length, self.hop = frame_shape(sample_rate)
        self.fft_size = 1 << (self.frame_length - 1).bit_length()

    @cached_property
    def emphasized(self) -> Tensor:
        """The waveforms after pre-emphasis, with zeros past each one's end."""
        emphasized = self.waveforms.clone()
        emphasized[:, 1:] -= PRE_EMPHASIS * self.waveforms[:, :-1]
        positions = torch.arange(emphasized.size(1), device=emphasized.device)
        return emphasized.masked_fill_(positions >= self.lengths[:, None], 0)

    @cached_property
    def frames(self) -> Tensor:
        """The frames under a Hamming window, [batch, frames, frame_length]."""
        window = torch.hamming_window(self.frame_length, periodic=False, device=self.waveforms.device)
        return self.emphasized.unfold(1, self.frame_length, self.hop) * window

    @cached_property
    def spectrum(self) -> Tensor:
        """The complex STFT, [batch, frames, fft_size / 2 + 1]."""
        return torch.fft.rfft(self.frames, self.fft_size)

    @cached_property
    def power(self) -> Tensor:
        """The power spectrum, in the shape of `spectrum`."""
        return (self.spectrum.real.square() + self.spectrum.imag.square()) / self.fft_size
