"""A recording as a user gives it: a path, a pipe, a file object or an array. Each can be read many times."""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Protocol, TypeAlias

import numpy as np
import soxr
import torch
from torch import Tensor

from ..features import Audio
from ..support.errors import EnsembleError
from .audio_files import in_blocks, open_audio, require_one_frame
from .sound import Mixer, Sound, gain_for, peak_of, require_finite, require_supported_format, scaled

logger = logging.getLogger(__name__)

Source: TypeAlias = str | os.PathLike[str] | IO[bytes] | np.ndarray | Tensor


class Recording(Protocol):
    """Sound that can be read many times, on its container's clock. Tracks and channels count from 0."""

    name: str
    track_titles: list[str]
    default_track: int

    def count_channels(self, track: int) -> int:
        """The number of channels in a track."""

    def mono(self, track: int, channels: Sequence[int] | None, highest_rate: int) -> Iterator[Audio]:
        """The mix of some channels, or of all, in blocks."""

    def unmixed(self, track: int, rate: int) -> Iterator[np.ndarray]:
        """Every channel at `rate`, in blocks of [samples, channels]."""


@contextmanager
def open_recording(source: Source, sample_rate: int | None, index: int) -> Iterator[Recording | Tensor]:
    """Opens the `index`th input. A `.npy` file gives its matrix of stored features."""
    name = name_of(source, index)
    if not isinstance(source, str | os.PathLike) and not hasattr(source, "read"):
        yield _ArrayRecording(source, sample_rate, name)
        return
    with _seekable_location(source, name) as location:
        with open_audio(location, name) as opened:
            content = _FileRecording(location, name, opened) if isinstance(opened, Sound) else opened
        yield content


def name_of(source: Source, index: int) -> str:
    """What messages call the `index`th input."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    if not hasattr(source, "read"):
        return f"array {index}"
    return name if isinstance(name := getattr(source, "name", None), str) else f"file object {index}"


@contextmanager
def _seekable_location(source: Source, name: str) -> Iterator[str]:
    """Yields a file's path. A stream is copied first: MP4 keeps its index at the end, and tracks are read in turn."""
    # pathlib raises for a path that the system refuses, which `open_location` explains better.
    if isinstance(source, str | os.PathLike) and not (os.access(source, os.R_OK) and Path(source).is_fifo()):
        yield os.fspath(source)
        return
    with tempfile.TemporaryDirectory() as folder:  # Windows cannot open a temporary file a second time
        try:
            with (
                Path(source).open("rb") if isinstance(source, str | os.PathLike) else nullcontext(source) as stream,
                Path(folder, "copy").open("wb") as copy,
            ):
                shutil.copyfileobj(stream, copy)  # type: ignore[arg-type]
        except (TypeError, UnicodeDecodeError):
            raise EnsembleError(f"{name} was opened as text. Open it with 'rb'.") from None
        except (OSError, ValueError) as error:
            raise EnsembleError(f"Cannot copy {name} to a temporary file: {error}.") from None
        yield copy.name


class _FileRecording:
    def __init__(self, location: str, name: str, default: Sound) -> None:
        self.name, self.track_titles, self.default_track = name, default.track_titles, default.track
        self._location, self._default_channels = location, default.channels
        self._tracks_warned_of: set[int] = set()

    def count_channels(self, track: int) -> int:
        if track == self.default_track:
            return self._default_channels
        with self._open(track) as sound:
            return sound.channels

    def mono(self, track: int, channels: Sequence[int] | None, highest_rate: int) -> Iterator[Audio]:
        with self._open(track) as sound:
            rate = min(sound.rate, highest_rate)
            yield from in_blocks(sound.mono(rate, channels, timed=True), rate, self.name)

    def unmixed(self, track: int, rate: int) -> Iterator[np.ndarray]:
        with self._open(track) as sound:
            yield from sound.unmixed(rate)

    @contextmanager
    def _open(self, track: int) -> Iterator[Sound]:
        with open_audio(self._location, self.name, track) as sound:
            assert isinstance(sound, Sound)
            yield sound
        if sound.warning and track not in self._tracks_warned_of:  # a track is read several times
            self._tracks_warned_of.add(track)
            logger.warning("%s", sound.warning)


class _ArrayRecording:
    """Samples from Python: floats or signed integers, with channels along either dimension."""

    def __init__(self, array: object, sample_rate: int | None, name: str) -> None:
        if isinstance(array, Tensor):  # numpy has no bfloat16
            array = (array.float() if array.is_floating_point() else array).detach().cpu().numpy()
        samples = np.asarray(array)
        if samples.ndim not in (1, 2) or not (samples.dtype.kind == "f" or samples.dtype in (np.int16, np.int32)):
            raise EnsembleError(
                f"{name} must be floats, int16 or int32 in 1 or 2 dimensions, not {samples.dtype} {samples.shape}."
            )
        if not sample_rate or sample_rate < 0:
            raise EnsembleError(f"{name} is an array of samples, so its sample_rate must be given.")
        if samples.dtype.kind == "i":
            peak = np.abs(samples, dtype=float).max(initial=0)  # 16 or 24 bits are often kept in an int32
            samples = samples / next(2.0 ** (bits - 1) for bits in (16, 24, 32) if peak <= 2 ** (bits - 1))
        if samples.ndim == 1:
            samples = samples[:, None]
        elif len(samples) < samples.shape[1]:  # the shorter dimension is the channels
            samples = samples.T
        require_one_frame(len(samples), sample_rate, name)
        require_supported_format(sample_rate, samples.shape[1], name)
        require_finite(samples, name)
        self.name, self.track_titles, self.default_track = name, ["und"], 0
        self._samples = scaled(samples.astype(np.float32), gain_for(peak_of(samples)))
        self._rate = sample_rate

    def count_channels(self, track: int) -> int:
        return self._samples.shape[1]

    def mono(self, track: int, channels: Sequence[int] | None, highest_rate: int) -> Iterator[Audio]:
        audio = Audio(torch.from_numpy(Mixer(channels, self._rate)(self._samples.T)), self._rate)
        rate = min(self._rate, highest_rate)
        yield Audio(audio.at_rate(rate), rate)

    def unmixed(self, track: int, rate: int) -> Iterator[np.ndarray]:
        yield self._samples if rate == self._rate else soxr.resample(self._samples, self._rate, rate)


def read_whole(source: Source, sample_rate: int | None, index: int, highest_rate: int) -> Audio | Tensor:
    """Reads the default track as one mono utterance, or a `.npy` file's stored features."""
    with open_recording(source, sample_rate, index) as recording:
        if isinstance(recording, Tensor):
            return recording
        blocks = list(recording.mono(recording.default_track, None, highest_rate))
        return Audio(torch.cat([block.samples for block in blocks]), blocks[0].sample_rate)
