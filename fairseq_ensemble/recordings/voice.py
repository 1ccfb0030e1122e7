"""Where someone speaks, by Silero VAD."""

from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from ..features import Audio

_RATE, _FRAME = 16_000, 512
FRAME_SECONDS = _FRAME / _RATE
_LEVEL_FRAMES = 45  # on each side
_QUIETEST = 3e-4
_STARTS_ABOVE, _ENDS_BELOW = 0.5, 0.3
_SHORTEST_SPEECH_FRAMES = 3

Span = tuple[float, float]  # in seconds


@cache
def _model() -> Any:
    threads = torch.get_num_threads()
    from silero_vad import load_silero_vad

    torch.set_num_threads(threads)  # importing it sets them to 1
    return load_silero_vad(sequence=True)


def speech_probabilities(audio: Audio) -> np.ndarray:
    """For each frame. The model misses quiet speech, so each stretch is first brought to one level."""
    samples = audio.at_rate(_RATE).numpy()
    frames = np.pad(samples - samples.mean(), (0, -len(samples) % _FRAME)).reshape(-1, _FRAME)
    peaks = sliding_window_view(np.pad(np.abs(frames).max(1), _LEVEL_FRAMES), 2 * _LEVEL_FRAMES + 1).max(1)
    return _model().audio_forward((frames * (0.5 / peaks.clip(_QUIETEST))[:, None]).ravel())


def speech_spans(probabilities: np.ndarray) -> list[Span]:
    edges = np.flatnonzero(np.diff(probabilities >= _ENDS_BELOW, prepend=False, append=False)).reshape(-1, 2)
    return [
        (start * FRAME_SECONDS, end * FRAME_SECONDS)
        for start, end in edges.tolist()
        if end - start >= _SHORTEST_SPEECH_FRAMES and probabilities[start:end].max() >= _STARTS_ABOVE
    ]
