"""fairseq reads every audio file through `torchaudio.sox_effects`, which torchaudio 2.9 removed."""

import functools
from typing import Any


def convert_waveform(
    waveform: Any,
    sample_rate: int,
    normalize_volume: bool = False,
    to_mono: bool = False,
    to_sample_rate: int | None = None,
) -> tuple[Any, int]:
    """Stands in for fairseq's function. `waveform` is an array or a tensor, [channels, samples]."""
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


def apply(audio_utils: Any) -> None:
    stock = audio_utils.convert_waveform

    @functools.wraps(stock)
    def convert(*arguments: Any, **options: Any) -> tuple[Any, int]:
        try:
            return stock(*arguments, **options)
        except (ImportError, OSError, RuntimeError):  # an older torchaudio has it only where libsox is installed
            return convert_waveform(*arguments, **options)

    audio_utils.convert_waveform = convert
