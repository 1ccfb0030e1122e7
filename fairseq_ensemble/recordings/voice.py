"""Where someone speaks, by Silero VAD."""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from ..features import Audio
from .silero import FRAME, RATE, run_silero

FRAME_SECONDS = FRAME / RATE
_LEVEL_FRAMES = 45  # on each side
_QUIETEST = 3e-4
_STARTS_ABOVE, _ENDS_BELOW = 0.5, 0.3
_SHORTEST_SPEECH_FRAMES = 3

Span = tuple[float, float]  # in seconds


def speech_probabilities(audio: Audio) -> np.ndarray:
    """For each frame. The model misses quiet speech, so each stretch is first brought to one level."""
    samples = audio.at_rate(RATE).numpy()
    frames = np.pad(samples - samples.mean(), (0, -len(samples) % FRAME)).reshape(-1, FRAME)
    peaks = sliding_window_view(np.pad(np.abs(frames).max(1), _LEVEL_FRAMES), 2 * _LEVEL_FRAMES + 1).max(1)
    return run_silero(torch.from_numpy(frames * (0.5 / peaks.clip(_QUIETEST))[:, None])).numpy()


def speech_spans(probabilities: np.ndarray) -> list[Span]:
    edges = np.flatnonzero(np.diff(probabilities >= _ENDS_BELOW, prepend=False, append=False)).reshape(-1, 2)
    return [
        (start * FRAME_SECONDS, end * FRAME_SECONDS)
        for start, end in edges.tolist()
        if end - start >= _SHORTEST_SPEECH_FRAMES and probabilities[start:end].max() >= _STARTS_ABOVE
    ]
