"""Voice activity detection, with Silero VAD's network and the weights that its package ships.

The package's own ways to run it take one frame a call, or need onnxruntime, which sends telemetry.
"""

from functools import cache
from importlib import metadata

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import conv1d, pad

from .audio import Audio

RATE, FRAME = 16_000, 512
FRAME_SECONDS = FRAME / RATE
_CONTEXT, _HOP = 64, 128  # in samples
_STRIDES = {"conv1": 1, "conv2": 2, "conv3": 2, "conv4": 1}
_FRAMES_PER_BLOCK = 512
_LEVEL_FRAMES, _MIN_LEVEL = 45, 3e-4  # a frame's level is the peak within this many frames, or at least this
_ONSET_THRESHOLD, _OFFSET_THRESHOLD = 0.5, 0.3
_SHORTEST_SPEECH_FRAMES = 3

Span = tuple[float, float]  # in seconds


@cache
def _network() -> tuple[dict[str, Tensor], torch.nn.LSTM]:
    # The package is not imported, because that sets torch to one thread.
    path = metadata.distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k.safetensors")
    weights = load_file(str(path))
    width = weights["lstm_cell.weight_hh"].size(1)
    lstm = torch.nn.LSTM(width, width, device="meta")
    state = {name: weights[f"lstm_cell.{name.removesuffix('_l0')}"] for name in lstm.state_dict()}
    lstm.load_state_dict(state, assign=True)
    return weights, lstm


@torch.no_grad()
def run_silero(frames: Tensor) -> Tensor:
    """The probability of speech in each of a recording's consecutive frames, [frames, FRAME]."""
    weights, lstm = _network()
    with_context = pad(frames.flatten(), (_CONTEXT, 0)).unfold(0, _CONTEXT + FRAME, FRAME)
    encoded = torch.cat([_encode(block, weights) for block in with_context.split(_FRAMES_PER_BLOCK)])
    states = lstm(encoded)[0].relu()
    return conv1d(states[..., None], weights["final_conv.weight"], weights["final_conv.bias"]).sigmoid().flatten()


def _encode(frames: Tensor, weights: dict[str, Tensor]) -> Tensor:
    spectrum = conv1d(pad(frames[:, None], (0, _CONTEXT), "reflect"), weights["stft_conv.weight"], stride=_HOP)
    states = torch.hypot(*spectrum.chunk(2, dim=1))
    for name, stride in _STRIDES.items():
        states = conv1d(states, weights[f"{name}.weight"], weights[f"{name}.bias"], stride, padding=1).relu()
    return states.squeeze(2)


def speech_probabilities(audio: Audio) -> np.ndarray:
    """The probability of speech in each frame. The model misses quiet speech, so the level is normalised first."""
    samples = audio.at_rate(RATE).numpy()
    frames = np.pad(samples - samples.mean(), (0, -len(samples) % FRAME)).reshape(-1, FRAME)
    peaks = sliding_window_view(np.pad(np.abs(frames).max(1), _LEVEL_FRAMES), 2 * _LEVEL_FRAMES + 1).max(1)
    return run_silero(torch.from_numpy(frames * (0.5 / peaks.clip(_MIN_LEVEL))[:, None])).numpy()


def speech_spans(probabilities: np.ndarray) -> list[Span]:
    """The stretches of speech, from each frame's probability of it."""
    edges = np.flatnonzero(np.diff(probabilities >= _OFFSET_THRESHOLD, prepend=False, append=False)).reshape(-1, 2)
    return [
        (start * FRAME_SECONDS, end * FRAME_SECONDS)
        for start, end in edges.tolist()
        if end - start >= _SHORTEST_SPEECH_FRAMES and probabilities[start:end].max() >= _ONSET_THRESHOLD
    ]
