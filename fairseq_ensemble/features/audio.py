"""A recording in memory."""

import math
from dataclasses import dataclass
from functools import lru_cache
from types import ModuleType

import soxr
import torch
from torch import Tensor

from ..support.errors import EnsembleError

DEFAULT_RATE = 16_000
_SILENT_RANGE = 5 / 32_768  # dither spans 2 steps of 16-bit audio, and resampling can double that


def import_torchaudio() -> ModuleType:
    """Import torchaudio, or say how to repair it. It is imported on use, so that text ensembles work without it."""
    try:
        import torchaudio
    except (ImportError, OSError) as error:
        raise EnsembleError(
            f"torchaudio does not load beside torch {torch.__version__} ({error}). Install both from one index, "
            "as in: pip install --force-reinstall torch torchaudio"
        ) from error
    return torchaudio


@lru_cache(maxsize=16)
def _resampler(source_rate: int, target_rate: int) -> torch.nn.Module:
    return import_torchaudio().transforms.Resample(source_rate, target_rate)


@dataclass(frozen=True)
class Audio:
    """A mono waveform and its sample rate."""

    samples: Tensor  # [samples], mono float32 in [-1, 1]
    sample_rate: int

    def at_rate(self, sample_rate: int) -> Tensor:
        """The samples, resampled to `sample_rate`."""
        if sample_rate == self.sample_rate:
            return self.samples
        # Members of other rates were trained on 16 kHz files through this filter. It is huge if the rates share
        # no large factor.
        if self.sample_rate == DEFAULT_RATE and math.gcd(DEFAULT_RATE, sample_rate) >= 25:
            return _resampler(DEFAULT_RATE, sample_rate)(self.samples)
        resampled = soxr.resample(self.samples.cpu().numpy(), self.sample_rate, sample_rate)
        return torch.from_numpy(resampled).to(self.samples)

    @property
    def is_silent(self) -> bool:
        """Whether it is constant, but for the last bit of 16-bit audio and resampling's ringing at the ends."""
        edge = min(self.sample_rate // 40, len(self.samples) // 4)
        lowest, highest = self.samples[edge : len(self.samples) - edge].aminmax()
        return bool(highest - lowest <= _SILENT_RANGE)

    def at_speed(self, factor: float) -> "Audio":
        """The recording played `factor` times as fast, which moves pitch and formants too."""
        if factor == 1:
            return self
        return Audio(_resampler(round(100 * factor), 100)(self.samples), self.sample_rate)
