"""A recording in memory."""

from dataclasses import dataclass
from functools import lru_cache
from types import ModuleType

import torch
from torch import Tensor

from ..errors import EnsembleError


def import_torchaudio() -> ModuleType:
    """Imported on use, so that text ensembles work without it."""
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
    samples: Tensor  # [samples], mono float32 in [-1, 1]
    sample_rate: int

    def at_rate(self, sample_rate: int) -> Tensor:
        if sample_rate == self.sample_rate:
            return self.samples
        return _resampler(self.sample_rate, sample_rate)(self.samples)

    def at_speed(self, factor: float) -> "Audio":
        """Played faster or slower, which moves pitch and formants too."""
        if factor == 1:
            return self
        return Audio(_resampler(round(100 * factor), 100)(self.samples), self.sample_rate)
