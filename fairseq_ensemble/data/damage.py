"""Recordings as they would sound in worse conditions. Every member hears the same damage."""

import io
from collections.abc import Callable

import numpy as np
import soundfile
import torch

from ..errors import EnsembleError
from ..features import Audio

Damage = Callable[[Audio, np.random.Generator], Audio]

_CODEC_RATE = 16_000
_TELEPHONE_HERTZ = (300, 3400)


def with_noise(audio: Audio, noise: np.ndarray, decibels: float) -> Audio:
    """`decibels` is the ratio of their mean powers over the whole recording. `noise` repeats if it is short."""
    samples = audio.samples.numpy()
    noise = np.resize(noise, len(samples))
    gain = np.sqrt(np.mean(samples**2) / max(np.mean(noise**2), 1e-20) / 10 ** (decibels / 10))
    return _like(audio, samples + gain * noise)


def with_white_noise(audio: Audio, random: np.random.Generator, decibels: float) -> Audio:
    return with_noise(audio, random.standard_normal(len(audio.samples)), decibels)


def _noise(audio: Audio, random: np.random.Generator) -> Audio:
    """Its power falls by 1.5 to 4.5 dB for each octave above 100 Hz. The ratio is from -3 to 12 dB."""
    slope = random.uniform(0.25, 0.75)
    noise = _filtered(random.standard_normal(len(audio.samples)), audio.sample_rate, lambda hz: hz.clip(100) ** -slope)
    return with_noise(audio, noise, random.uniform(-3, 12))


def _reverberation(audio: Audio, random: np.random.Generator) -> Audio:
    """A room that takes 0.3 to 1 s to fall by 60 dB, with as much energy in its echoes as in the direct sound."""
    from scipy.signal import fftconvolve

    length = int(random.uniform(0.3, 1.0) * audio.sample_rate)
    response = random.standard_normal(length) * np.logspace(0, -3, length)
    response[0] = np.linalg.norm(response)
    return _like(audio, fftconvolve(audio.samples.numpy(), response / np.linalg.norm(response))[: len(audio.samples)])


def _telephone(audio: Audio, random: np.random.Generator) -> Audio:
    low, high = _TELEPHONE_HERTZ
    return _like(audio, _filtered(audio.samples.numpy(), audio.sample_rate, lambda hz: (low <= hz) & (hz <= high)))


def _codec(audio: Audio, random: np.random.Generator) -> Audio:
    """Opus, at its lowest bit rate."""
    samples, file = audio.at_rate(_CODEC_RATE).numpy(), io.BytesIO()
    soundfile.write(file, samples, _CODEC_RATE, "OPUS", format="OGG", compression_level=1.0)
    decoded = soundfile.read(io.BytesIO(file.getvalue()), dtype="float32")[0][: len(samples)]
    return Audio(torch.from_numpy(decoded), _CODEC_RATE)


DAMAGES = {"noise": _noise, "reverberation": _reverberation, "telephone": _telephone, "codec": _codec}


def parse_damages(names: str) -> list[Damage]:
    chosen = list(DAMAGES) if names == "all" else list(dict.fromkeys(name.strip() for name in names.split(",")))
    if unknown := [name for name in chosen if name not in DAMAGES]:
        raise EnsembleError(f"Unknown damage '{unknown[0]}'. Give all, or some of: {', '.join(DAMAGES)}.")
    return [DAMAGES[name] for name in chosen]


def _filtered(samples: np.ndarray, rate: int, gain_at: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    return np.fft.irfft(np.fft.rfft(samples) * gain_at(np.fft.rfftfreq(len(samples), 1 / rate)), len(samples))


def _like(audio: Audio, samples: np.ndarray) -> Audio:
    return Audio(torch.from_numpy((samples / max(1, np.abs(samples).max())).astype(np.float32)), audio.sample_rate)
