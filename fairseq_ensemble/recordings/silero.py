"""Silero VAD's network, with the weights that its package ships.

The package's own ways to run it take one frame a call, or need onnxruntime, which reports to its maker.
"""

from functools import cache
from importlib import metadata

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import conv1d, pad

RATE, FRAME = 16_000, 512
_CONTEXT, _HOP = 64, 128  # in samples
_STRIDES = {"conv1": 1, "conv2": 2, "conv3": 2, "conv4": 1}
_FRAMES_AT_ONCE = 512


@cache
def _network() -> tuple[dict[str, Tensor], torch.nn.LSTM]:
    # The package is not imported, because that sets torch to one thread.
    weights = load_file(
        str(metadata.distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k.safetensors"))
    )
    width = weights["lstm_cell.weight_hh"].size(1)
    lstm = torch.nn.LSTM(width, width, device="meta")
    lstm.load_state_dict(
        {name: weights[f"lstm_cell.{name.removesuffix('_l0')}"] for name in lstm.state_dict()}, assign=True
    )
    return weights, lstm


@torch.no_grad()
def run_silero(frames: Tensor) -> Tensor:
    """The probability of speech in each of a recording's consecutive frames, [frames, FRAME]."""
    weights, lstm = _network()
    with_context = pad(frames.flatten(), (_CONTEXT, 0)).unfold(0, _CONTEXT + FRAME, FRAME)
    encoded = torch.cat([_encode(block, weights) for block in with_context.split(_FRAMES_AT_ONCE)])
    states = lstm(encoded)[0].relu()
    return conv1d(states[..., None], weights["final_conv.weight"], weights["final_conv.bias"]).sigmoid().flatten()


def _encode(frames: Tensor, weights: dict[str, Tensor]) -> Tensor:
    spectrum = conv1d(pad(frames[:, None], (0, _CONTEXT), "reflect"), weights["stft_conv.weight"], stride=_HOP)
    states = torch.hypot(*spectrum.chunk(2, dim=1))
    for name, stride in _STRIDES.items():
        states = conv1d(states, weights[f"{name}.weight"], weights[f"{name}.bias"], stride, padding=1).relu()
    return states.squeeze(2)
