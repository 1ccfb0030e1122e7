"""The one place that reads audio and stored features: plain files, and `archive.zip:offset:length` slices."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

from ..errors import EnsembleError
from ..features import Audio, count_frames
from .locations import open_location
from .sound import Mixer, Sound, open_sound, require_ordinary

_NPY_MAGIC = b"\x93NUMPY"


def read_audio(location: str, highest_rate: int | None = None) -> Audio | Tensor:
    """A recording mixed to mono, or the [frames, bins] matrix of a `.npy` location.

    One above `highest_rate` is brought down to it as it is read, so that its own rate costs no memory.
    """
    (content,) = stream_audio(location, None, highest_rate)
    return content


def stream_audio(
    location: str, block_seconds: int | None = 30, highest_rate: int | None = None
) -> Iterator[Audio | Tensor]:
    """As `read_audio`, a block at a time."""
    with _open(location) as opened:
        if not isinstance(opened, Sound):
            yield opened
            return
        rate = min(opened.rate, highest_rate or opened.rate)
        held: list[np.ndarray] = []
        is_long_enough = False
        for piece in opened.pieces(rate):
            if block_seconds and sum(map(len, held)) >= block_seconds * rate:
                yield Audio(torch.from_numpy(np.concatenate(held)), rate)
                held, is_long_enough = [], True
            held.append(piece)
        if not is_long_enough:
            _require_a_frame(sum(map(len, held)), rate, location)
        yield Audio(torch.from_numpy(np.concatenate(held)), rate)


def stream_recording(
    source: Any, sample_rate: int | None, index: int, block_seconds: int | None = 30, highest_rate: int | None = None
) -> tuple[str, Iterator[Audio | Tensor]]:
    """The name and the blocks of a path, or of an array that is the `index`th input."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source), stream_audio(os.fspath(source), block_seconds, highest_rate)
    audio = read_array(source, sample_rate, f"array {index}")
    rate = min(audio.sample_rate, highest_rate or audio.sample_rate)
    return f"array {index}", iter([Audio(audio.at_rate(rate), rate)])


def read_array(array: Any, sample_rate: int | None, name: str) -> Audio:
    """Samples from Python: floats in [-1, 1] or signed integers, with channels along either dimension."""
    samples = array.detach().cpu().numpy() if isinstance(array, Tensor) else np.asarray(array)
    if not sample_rate or sample_rate < 0:
        raise EnsembleError(f"{name} is an array of samples, so its sample_rate must be given.")
    if samples.ndim not in (1, 2) or not (samples.dtype.kind == "f" or samples.dtype in (np.int16, np.int32)):
        raise EnsembleError(
            f"{name} must be floats, int16 or int32 in 1 or 2 dimensions, not {samples.dtype} {samples.shape}."
        )
    if samples.dtype.kind == "i":
        samples = samples / -float(np.iinfo(samples.dtype).min)
    samples = samples[:, None] if samples.ndim == 1 else samples.T if len(samples) < samples.shape[1] else samples
    _require_a_frame(len(samples), sample_rate, name)
    require_ordinary(sample_rate, samples.shape[1], name)
    return Audio(torch.from_numpy(Mixer(name)(samples.T.astype(np.float32))), sample_rate)


def measure_frames(location: str) -> int:
    """The true length in frames. It finds what `read_audio` would refuse."""
    with _open(location) as opened:
        if not isinstance(opened, Sound):
            return len(opened)
        samples = opened.count_samples()
        _require_a_frame(samples, opened.rate, location)
        return count_frames(samples, opened.rate)


def sample_rate_of(location: str) -> int | None:
    """Stored features have none."""
    with _open(location) as opened:
        return opened.rate if isinstance(opened, Sound) else None


@contextmanager
def _open(location: str) -> Iterator[Sound | Tensor]:
    with open_location(location) as content:
        if _holds_features(content):
            yield _read_features(content, location)
        else:
            with open_sound(content, location) as sound:
                yield sound


def _holds_features(file: BinaryIO) -> bool:
    magic = file.read(len(_NPY_MAGIC))
    file.seek(0)
    return magic == _NPY_MAGIC


def _read_features(file: BinaryIO, location: str) -> Tensor:
    try:
        matrix = np.load(file, allow_pickle=False).astype(np.float32)
    except (ValueError, EOFError) as error:
        raise EnsembleError(f"{location} is not a whole array of numbers: {error}") from None
    if matrix.ndim != 2 or matrix.size == 0 or not np.isfinite(matrix).all():
        raise EnsembleError(f"{location} must hold a finite [frames, bins] matrix. Its shape is {matrix.shape}.")
    return torch.from_numpy(matrix)


def _require_a_frame(samples: int, sample_rate: int, name: str) -> None:
    if samples * 40 < sample_rate:
        raise EnsembleError(f"{name} is shorter than one 25 ms frame: {samples} samples at {sample_rate} Hz.")
