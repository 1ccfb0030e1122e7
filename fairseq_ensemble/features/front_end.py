"""Computes every member's features from one reading of the audio."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..support.errors import EnsembleError
from .audio import Audio
from .base import FeatureConfig, WaveformBatch, count_frames
from .transforms import cqt, fbank, gammatone, group_delay, mel, mfcc

FEATURES: dict[str, Callable[[WaveformBatch, int], Tensor]] = {
    feature.__name__: feature for feature in (mel, mfcc, gammatone, cqt, group_delay, fbank)
}

_ROUNDING = 1e-6  # a bin that varies by less than this share of the largest value is constant


def extract(name: str, waveforms: Tensor, sample_rate: int = 16_000, bins: int = 80) -> Tensor:
    """Compute one feature, without normalisation: [batch, samples] to [batch, frames, bins]."""
    _check(FeatureConfig(name, sample_rate, bins))
    lengths = torch.full((len(waveforms),), waveforms.size(1), device=waveforms.device)
    return FEATURES[name](WaveformBatch(waveforms, lengths, sample_rate), bins)


def _check(config: FeatureConfig) -> None:
    if config.name not in FEATURES:
        raise EnsembleError(f"Unknown feature '{config.name}'. Choose from: {', '.join(FEATURES)}.")
    if config.bins < 4 or config.sample_rate < 1000:
        raise EnsembleError(
            f"A feature needs at least 4 bins and 1000 Hz, not {config.bins} bins at {config.sample_rate} Hz."
        )


class FrontEnd:
    """Computes each distinct member input, and lays them side by side in one float32 matrix.

    `transform` normalises the inputs of stock members, as the data folder's config.yaml says.
    """

    def __init__(
        self, configs: Iterable[FeatureConfig], transform: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> None:
        self._transform = transform
        self.columns: dict[FeatureConfig, slice] = {}
        self.width = 0
        for config in dict.fromkeys(configs):
            _check(config)
            width = self.normalize(torch.zeros(8, config.bins), config).size(1)
            self.columns[config] = slice(self.width, self.width + width)
            self.width += width

    def __call__(self, recordings: Sequence[Audio]) -> list[Tensor]:
        """One [frames, width] matrix for each recording."""
        batches = {rate: batch_waveforms(recordings, rate) for rate in {config.sample_rate for config in self.columns}}
        inputs: list[list[Tensor]] = [[] for _ in recordings]
        for config in self.columns:
            signals = batches[config.sample_rate]
            features = FEATURES[config.name](signals, config.bins)
            for parts, matrix, samples in zip(inputs, features, signals.lengths.tolist(), strict=True):
                parts.append(self.normalize(matrix[: count_frames(samples, config.sample_rate)], config))
        # Frame counts at different sample rates can differ by one.
        return [torch.cat([part[: min(map(len, parts))] for part in parts], dim=1) for parts in inputs]

    def normalize(self, matrix: Tensor, config: FeatureConfig) -> Tensor:
        """Take the bins of [frames, bins] that the member reads, and normalise them as `config` says."""
        if config.subspace is not None:
            matrix = matrix[:, list(config.subspace)]
        if config.normalization == "utterance":
            variance, mean = torch.var_mean(matrix, dim=0, correction=0)
            varies = variance.sqrt() > _ROUNDING * matrix.abs().max()
            return (matrix - mean) * variance.clamp_min(1e-10).rsqrt() * varies
        if self._transform is None:
            return matrix
        return torch.as_tensor(self._transform(matrix.cpu().numpy())).to(matrix)


def batch_waveforms(recordings: Sequence[Audio], sample_rate: int) -> WaveformBatch:
    """Resample recordings and pad them into one batch. Each must last at least a frame."""
    waveforms = [recording.at_rate(sample_rate) for recording in recordings]
    lengths = [len(waveform) for waveform in waveforms]
    if count_frames(min(lengths), sample_rate) == 0:
        raise EnsembleError(f"A recording of {min(lengths)} samples at {sample_rate} Hz is shorter than one frame.")
    padded = pad_sequence(waveforms, batch_first=True)
    return WaveformBatch(padded, torch.tensor(lengths, device=padded.device), sample_rate)
