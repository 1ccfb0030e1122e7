"""The one place that reads audio and stored features: whole files, slices of archives, and spans of either."""

import logging
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from ..features import Audio, count_frames
from ..support.errors import EnsembleError
from .locations import open_location, split_location
from .sound import Sound, open_sound

logger = logging.getLogger(__name__)

_NPY_MAGIC = b"\x93NUMPY"


def read_audio(location: str, highest_rate: int | None = None) -> Audio | Tensor:
    """Reads a recording as mono, or a `.npy` file as [frames, bins]. `highest_rate` caps the rate, to save memory."""
    with open_audio(location) as opened:
        if not isinstance(opened, Sound):
            return opened
        rate = min(opened.rate, highest_rate or opened.rate)
        (audio,) = in_blocks(opened.mono(rate), rate, location, math.inf)
        if opened.warning:
            logger.warning("%s", opened.warning)
        return audio


def read_stored_features(location: str) -> Tensor | None:
    """Reads the [frames, bins] matrix of a `.npy` location. A recording gives None, and is not decoded."""
    with open_audio(location) as opened:
        return None if isinstance(opened, Sound) else opened


def in_blocks(parts: Iterable[np.ndarray], rate: int, name: str, block_seconds: float = 30) -> Iterator[Audio]:
    """Joins mono samples into blocks, and refuses a recording with too few."""
    pending: list[np.ndarray] = []
    count, is_long_enough = 0, False
    for part in parts:
        if count >= block_seconds * rate:
            yield Audio(torch.from_numpy(np.concatenate(pending)), rate)
            pending, count, is_long_enough = [], 0, True
        pending.append(part)
        count += len(part)
    if not is_long_enough:
        require_one_frame(count, rate, name)
    yield Audio(torch.from_numpy(np.concatenate(pending)), rate)


def measure_frames(location: str) -> int:
    """Measures a location's true length in frames. It refuses what `read_audio` would refuse."""
    with open_audio(location) as opened:
        if not isinstance(opened, Sound):
            return len(opened)
        samples = opened.count_stated_samples()
    if samples is None:
        with open_audio(location) as opened:
            assert isinstance(opened, Sound)
            samples = sum(map(len, opened.mono(opened.rate)))
    require_one_frame(samples, opened.rate, location)
    return count_frames(samples, opened.rate)


def sample_rate_of(location: str) -> int | None:
    """A recording's sample rate, or None for stored features."""
    with open_audio(location) as opened:
        return opened.rate if isinstance(opened, Sound) else None


@contextmanager
def open_audio(location: str, name: str | None = None, track: int | None = None) -> Iterator[Sound | Tensor]:
    """Opens a track of a recording, or reads stored features. Messages call it `name`."""
    _, span, channel = split_location(location)
    with open_location(location) as content:
        holds_features = content.read(len(_NPY_MAGIC)) == _NPY_MAGIC
        content.seek(0)
        if holds_features and (span or channel is not None):
            raise EnsembleError(f"{name or location} holds stored features, which have no spans or channels.")
        if holds_features:
            yield _read_features(content, name or location)
        else:
            with open_sound(content, name or location, track, span, channel) as sound:
                yield sound


def _read_features(file: BinaryIO, location: str) -> Tensor:
    try:
        matrix = np.load(file, allow_pickle=False).astype(np.float32)
    except (ValueError, EOFError) as error:
        raise EnsembleError(f"{location} is not a whole array of numbers: {error}") from None
    if matrix.ndim != 2 or matrix.size == 0 or not np.isfinite(matrix).all():
        raise EnsembleError(f"{location} must hold a finite [frames, bins] matrix. Its shape is {matrix.shape}.")
    return torch.from_numpy(matrix)


def require_one_frame(samples: int, sample_rate: int, name: str) -> None:
    """Refuses audio that is shorter than one 25 ms frame."""
    if samples * 40 < sample_rate:
        raise EnsembleError(f"{name} is shorter than one 25 ms frame: {samples} samples at {sample_rate} Hz.")
