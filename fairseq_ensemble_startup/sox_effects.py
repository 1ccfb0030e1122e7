"""fairseq reads every audio file through `torchaudio.sox_effects`, which torchaudio 2.9 removed."""

import functools
from types import ModuleType
from typing import Any


def convert_waveform(
    waveform: object,
    sample_rate: int,
    normalize_volume: bool = False,
    to_mono: bool = False,
    to_sample_rate: int | None = None,
) -> tuple[object, int]:
    """Normalise, resample and mix down an array or a tensor, [channels, samples], as fairseq's function does."""
    import torch

    samples = torch.as_tensor(waveform)
    if normalize_volume and samples.any():
        samples = samples / samples.abs().max()
    if to_sample_rate not in (None, sample_rate):
        from torchaudio.functional import resample

        samples = resample(samples, sample_rate, to_sample_rate)
    if to_mono and len(samples) > 1:
        samples = samples.mean(dim=0, keepdim=True)
    return samples if torch.is_tensor(waveform) else samples.numpy(), to_sample_rate or sample_rate


def apply(audio_utils: ModuleType) -> None:
    """Fall back on our `convert_waveform` where fairseq's fails."""
    stock = audio_utils.convert_waveform

    @functools.wraps(stock)
    def convert(*arguments: Any, **options: Any) -> tuple[object, int]:
        try:
            return stock(*arguments, **options)
        except (ImportError, OSError, RuntimeError):  # an older torchaudio has it only where libsox is installed
            return convert_waveform(*arguments, **options)

    vars(audio_utils).update(convert_waveform=convert)
