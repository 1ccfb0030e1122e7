"""The one place that reads audio and stored features: plain files, and `archive.zip:offset:length` slices."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import soundfile
import torch
from torch import Tensor

from ..errors import EnsembleError
from ..features import Audio, count_frames
from .declared_size import declared_size

_MISCOUNTED_BYTES = 64  # some programs get their own header's size wrong
_NPY_MAGIC = b"\x93NUMPY"
_ZIP_SLICE = re.compile(r"(.+\.zip):(\d+):(\d+)", re.IGNORECASE)


def file_name_of(location: str) -> str:
    """The file on disk that holds a location."""
    match = ":" in location and _ZIP_SLICE.fullmatch(location)
    return match[1] if match else location


def file_of(location: str) -> Path:
    return Path(file_name_of(location))


def read_audio(location: str) -> Audio | Tensor:
    """A recording mixed to mono, or the [frames, bins] matrix of a `.npy` location."""
    (content,) = stream_audio(location, block_seconds=None)
    return content


def stream_audio(location: str, block_seconds: int | None = 30) -> Iterator[Audio | Tensor]:
    """As `read_audio`, a block at a time."""
    with _open(location) as file:
        if _holds_features(file):
            yield _read_features(file, location)
            return
        with soundfile.SoundFile(file) as sound:
            size = block_seconds * sound.samplerate if block_seconds else -1
            block = sound.read(size, dtype="float32", always_2d=True)
            _require_a_frame(len(block), sound.samplerate, location)
            while len(block):
                yield _to_mono(block, sound.samplerate, location)
                block = sound.read(size, dtype="float32", always_2d=True) if block_seconds else block[:0]


def stream_recording(
    source: Any, sample_rate: int | None, index: int, block_seconds: int | None = 30
) -> tuple[str, Iterator[Audio | Tensor]]:
    """The name and the blocks of a path, or of an array that is the `index`th input."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source), stream_audio(os.fspath(source), block_seconds)
    return f"array {index}", iter([read_array(source, sample_rate, f"array {index}")])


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
    return _to_mono(samples.astype(np.float32), sample_rate, name)


def _to_mono(samples: np.ndarray, sample_rate: int, name: str) -> Audio:
    if not np.isfinite(samples).all():
        raise EnsembleError(f"{name} holds NaN or infinite samples. Export it again.")
    return Audio(torch.from_numpy(samples).mean(dim=1), sample_rate)


def measure_frames(location: str) -> int:
    """The true length in frames. It finds what `read_audio` would refuse, mostly without decoding the audio."""
    with _open(location) as file:
        if _holds_features(file):
            return len(_read_features(file, location))
        with soundfile.SoundFile(file) as sound:
            _require_a_frame(sound.frames, sound.samplerate, location)
            if sound.subtype in ("FLOAT", "DOUBLE"):
                _to_mono(sound.read(dtype="float32", always_2d=True), sound.samplerate, location)
            elif sound.format == "FLAC":
                sound.seek(sound.frames - 1)  # fails if the file is cut short
            return count_frames(sound.frames, sound.samplerate)


@contextmanager
def _open(location: str) -> Iterator[BinaryIO]:
    try:
        with file_of(location).open("rb") as file:
            content = _slice_of(file, location)
            _require_whole(content, location)
            yield content
    except OSError as error:
        raise EnsembleError(f"Cannot open {location}: {error.strerror}.") from None
    except soundfile.LibsndfileError as error:
        raise EnsembleError(
            f"{location} is empty, cut short or in a format that cannot be read ({error.error_string.rstrip('.')}). "
            "Convert it to WAV or FLAC."
        ) from None


def _slice_of(file: BinaryIO, location: str) -> BinaryIO:
    match = _ZIP_SLICE.fullmatch(location)
    if match is None:
        return file
    offset, length = int(match[2]), int(match[3])
    if offset + length > (size := file.seek(0, io.SEEK_END)):
        raise EnsembleError(f"{location} lies beyond the end of the archive ({size} bytes). Check the offset.")
    file.seek(offset)
    return io.BytesIO(file.read(length))


def _require_whole(file: BinaryIO, location: str) -> None:
    declared, size = declared_size(file), file.seek(0, io.SEEK_END)
    file.seek(0)
    if size + _MISCOUNTED_BYTES < declared:
        raise EnsembleError(f"{location} is cut short: it has {size} of at least {declared} bytes. Copy it again.")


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
