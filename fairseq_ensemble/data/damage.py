"""Damage to recordings and to members' inputs, to fit a combiner on members that sometimes fail."""

import io
from collections.abc import Callable

import numpy as np
import soundfile
import torch
from torch import Tensor

from ..features import Audio
from ..support.errors import EnsembleError

Damage = Callable[[Audio, np.random.Generator], Audio]

_CODEC_RATE = 16_000
_FIRST_ORDINARY_TOKEN = 3  # after <s>, <pad> and </s>
_SAMPLES_PER_FRAME = 160  # a waveform is damaged as a matrix of such rows


def with_noise(audio: Audio, noise: np.ndarray, decibels: float) -> Audio:
    """Adds `noise`, repeated if it is short, at a signal-to-noise ratio of `decibels` over the whole recording."""
    samples = audio.samples.numpy()
    noise = np.resize(noise, len(samples))
    gain = np.sqrt(np.mean(samples**2) / max(np.mean(noise**2), 1e-20) / 10 ** (decibels / 10))
    return _unclipped(audio, samples + gain * noise)


def with_white_noise(audio: Audio, random: np.random.Generator, decibels: float) -> Audio:
    """Adds white noise at a signal-to-noise ratio of `decibels`."""
    return with_noise(audio, random.standard_normal(len(audio.samples)), decibels)


def _noise(audio: Audio, random: np.random.Generator) -> Audio:
    """Adds noise whose power falls by 1.5 to 4.5 dB for each octave above 100 Hz, at a ratio of -3 to 12 dB."""
    slope = random.uniform(0.25, 0.75)
    noise = _filtered(random.standard_normal(len(audio.samples)), audio.sample_rate, lambda hz: hz.clip(100) ** -slope)
    return with_noise(audio, noise, random.uniform(-3, 12))


def _reverberation(audio: Audio, random: np.random.Generator) -> Audio:
    """Adds a room that takes 0.3 to 1 s to fall by 60 dB, with as much energy in its echoes as in the direct sound."""
    from scipy.signal import fftconvolve

    length = int(random.uniform(0.3, 1.0) * audio.sample_rate)
    response = random.standard_normal(length) * np.logspace(0, -3, length)
    response[0] = np.linalg.norm(response)
    echoing = fftconvolve(audio.samples.numpy(), response / np.linalg.norm(response))
    return _unclipped(audio, echoing[: len(audio.samples)])


def _telephone(audio: Audio, random: np.random.Generator) -> Audio:
    """Keeps only the band that a telephone line passes."""
    band = _filtered(audio.samples.numpy(), audio.sample_rate, lambda hz: (hz >= 300) & (hz <= 3400))
    return _unclipped(audio, band)


def _codec(audio: Audio, random: np.random.Generator) -> Audio:
    """Passes the audio through Opus, at its lowest bit rate."""
    samples, file = audio.at_rate(_CODEC_RATE).numpy(), io.BytesIO()
    soundfile.write(file, samples, _CODEC_RATE, "OPUS", format="OGG", compression_level=1.0)
    decoded = soundfile.read(io.BytesIO(file.getvalue()), dtype="float32")[0][: len(samples)]
    return Audio(torch.from_numpy(decoded), _CODEC_RATE)


DAMAGES = {"noise": _noise, "reverberation": _reverberation, "telephone": _telephone, "codec": _codec}


def parse_damages(names: str) -> list[Damage]:
    """Looks up a comma-separated list of names in `DAMAGES`. `all` gives every one."""
    chosen = list(DAMAGES) if names == "all" else list(dict.fromkeys(name.strip() for name in names.split(",")))
    if unknown := [name for name in chosen if name not in DAMAGES]:
        raise EnsembleError(f"Unknown damage '{unknown[0]}'. Give all, or some of: {', '.join(DAMAGES)}.")
    return [DAMAGES[name] for name in chosen]


def _filtered(samples: np.ndarray, rate: int, gain_at: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    return np.fft.irfft(np.fft.rfft(samples) * gain_at(np.fft.rfftfreq(len(samples), 1 / rate)), len(samples))


def _unclipped(audio: Audio, samples: np.ndarray) -> Audio:
    return Audio(torch.from_numpy((samples / max(1, np.abs(samples).max())).astype(np.float32)), audio.sample_rate)


class MemberInputCorrupter:
    """Damages each row of a batch for one member, in rotation. Speech gets noise or masks; text is shuffled."""

    def __init__(self, members: int) -> None:
        self._members = members
        self._random = np.random.default_rng(0)
        self._rows_seen = [0] * members

    def __call__(self, member: int, inputs: Tensor, lengths: Tensor) -> Tensor:
        damaged = inputs.clone()
        first = (member - self._rows_seen[member]) % self._members
        self._rows_seen[member] += len(inputs)
        for row in range(first, len(inputs), self._members):
            if inputs.dim() == 3:
                self._damage_features(damaged[row, : lengths[row]])
            elif inputs.is_floating_point():
                frames = int(lengths[row]) // _SAMPLES_PER_FRAME
                self._damage_features(damaged[row, : frames * _SAMPLES_PER_FRAME].view(frames, _SAMPLES_PER_FRAME))
            else:
                self._shuffle_tokens(damaged[row])
        return damaged

    def _damage_features(self, features: Tensor) -> None:
        frames, bins = features.shape
        strength, kind = self._random.uniform(0.3, 0.9), self._random.integers(3)
        mean = features.mean(0).expand_as(features)
        if kind == 0:  # noise
            noise = torch.from_numpy(self._random.standard_normal((frames, bins))).to(features)
            features.lerp_(mean + noise * features.std(0, correction=0), strength)
            return
        if kind == 1:  # a band of bins is masked
            lost = np.roll(np.arange(bins) < strength * bins, self._random.integers(bins))[None]
        else:  # blocks of ten frames are masked
            lost = (self._random.random(frames // 10 + 1) < strength).repeat(10)[:frames, None]
        features.copy_(torch.where(torch.from_numpy(lost).to(features.device), mean, features))

    def _shuffle_tokens(self, tokens: Tensor) -> None:
        positions = (tokens >= _FIRST_ORDINARY_TOKEN).nonzero()[:, 0]
        tokens[positions] = tokens[positions[self._random.permutation(len(positions))]]
