"""The sound of an audio or video file, decoded by PyAV and mixed to mono."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, groupby
from typing import Any, BinaryIO

import av
import av.filter
import numpy as np
import soxr

from ..errors import EnsembleError

LOWEST_RATE, HIGHEST_RATE, MOST_CHANNELS = 1_000, 384_000, 64

_STATES_ITS_LENGTH = ("aiff", "au", "flac", "nistsphere")
_MISCOUNTED_BYTES = 64  # some programs get their own header's size wrong
_UNKNOWN_SIZE = 0x7F000000  # and those that write to a pipe declare 2 or 4 GB
_LONGEST_OGG_PAGE = 65_307
_G721_TAG = "@\0\0\0"
# The mean of unrelated channels keeps a known share of their energy. With far less, they cancel.
_CANCELLED_SHARE = 0.25


def require_ordinary(rate: int, channels: int, name: str) -> None:
    if not LOWEST_RATE <= rate <= HIGHEST_RATE:
        raise EnsembleError(f"{name} has {rate} samples a second. The limits are {LOWEST_RATE} and {HIGHEST_RATE}.")
    if channels > MOST_CHANNELS:
        raise EnsembleError(f"{name} has {channels} channels, and the limit is {MOST_CHANNELS}. Mix it down.")


class Mixer:
    """The mean of the channels, or the loudest one where the mean would cancel."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._energies: Any = 0.0  # of each channel so far
        self._mean_energy = 0.0

    def __call__(self, channels: np.ndarray) -> np.ndarray:
        """From the next samples, [channels, samples]."""
        if not np.isfinite(channels).all():
            raise EnsembleError(f"{self._name} holds NaN or infinite samples. Export it again.")
        if len(channels) == 1:
            return channels[0]
        mean = channels.mean(0)
        self._energies += np.square(channels).sum(1, dtype=np.float64)
        self._mean_energy += float(np.square(mean).sum(dtype=np.float64))
        cancels = self._mean_energy < _CANCELLED_SHARE * self._energies.sum() / len(channels) ** 2
        return channels[self._energies.argmax()] if cancels else mean


@contextmanager
def open_sound(file: BinaryIO, name: str) -> Iterator["Sound"]:
    try:
        # A playlist could otherwise make the library open other files, or the network.
        with av.open(file, "r", options={"protocol_whitelist": "none"}, metadata_errors="ignore") as container:
            yield Sound(container, file, name)
    except av.FFmpegError as error:
        raise EnsembleError(
            f"{name} is empty, cut short or in a format that cannot be read ({error.strerror}). "
            "Convert it to WAV or FLAC; samples with no header need their rate and encoding given to the converter."
        ) from None


class Sound:
    """It can be read once."""

    def __init__(self, container: Any, file: BinaryIO, name: str) -> None:
        if not container.streams.audio or container.streams.audio[0].codec_context is None:
            raise EnsembleError(f"{name} has no sound, or has it in a format that cannot be read.")
        self._container, self._file, self._name = container, file, name
        self._stream = container.streams.audio[0]
        self._codec = self._stream.codec_context
        self._codec.thread_count = 1
        self.rate: int = self._codec.sample_rate
        require_ordinary(self.rate, self._codec.channels, name)
        if self._codec.codec_tag == _G721_TAG:  # FFmpeg would take its bits in the wrong order, and give noise
            self._codec = av.CodecContext.create("g726le", "r")
            self._codec.sample_rate, self._codec.layout = self.rate, "mono"
            self._codec.options = {"bits_per_coded_sample": "4"}

    def pieces(self, rate: int) -> Iterator[np.ndarray]:
        """Mono samples at `rate`, about a second at a time. Files that were joined can change format on the way."""
        for (own_rate, *_), frames in groupby(self._frames(), lambda own: (own.rate, own.layout.name, own.format.name)):
            require_ordinary(own_rate, 1, self._name)
            mixed = map(Mixer(self._name), _as_arrays(frames, own_rate))
            if own_rate == rate:
                yield from mixed
            else:
                resampler = soxr.ResampleStream(own_rate, rate, 1)
                yield from map(resampler.resample_chunk, mixed)
                yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)

    def count_samples(self) -> int:
        """It finds what `pieces` would refuse, but decodes only the end of a lossless file."""
        if not self._codec.name.startswith(("flac", "pcm_s", "pcm_u")):
            return sum(map(len, self.pieces(self.rate)))
        last, duration = None, 0
        for last in self._packets():
            duration += last.duration or 0
        self._codec.decode(last)
        return round(duration * self._stream.time_base * self.rate)

    def _frames(self) -> Iterator[Any]:
        for packet in chain(self._packets(), [None]):
            try:
                yield from self._codec.decode(packet)
            except av.InvalidDataError:
                if self._container.format.name != "mp3":  # where two were joined, a tag lies between their frames
                    raise

    def _packets(self) -> Iterator[Any]:
        last, duration = None, 0
        for packet in self._container.demux(self._stream):
            if packet.size:
                last, duration = packet, duration + (packet.duration or 0)
                yield packet
        if last is not None and self._is_cut(last, duration):
            seconds = float(duration * self._stream.time_base)
            raise EnsembleError(f"{self._name} is cut short: it has only its first {seconds:.1f} s. Copy it again.")

    def _is_cut(self, last: Any, duration: int) -> bool:
        """FFmpeg reads what there is of a cut file, and does not raise an error."""
        kind = self._container.format.name
        stated = self._stream.duration or 0
        size = self._file.seek(0, io.SEEK_END)
        if kind in _STATES_ITS_LENGTH:
            return duration < stated
        if kind == "mp3":  # without a Xing frame its length is a guess from its size
            seconds = stated * self._stream.time_base
            return duration < stated and 8 * size < 0.99 * seconds * (self._stream.bit_rate or 0)
        if kind == "ogg":  # a page that starts after the last packet must be whole, and flagged as the stream's last
            self._file.seek(max(last.pos + 1, size - _LONGEST_OGG_PAGE))
            _, found, page = self._file.read().rpartition(b"OggS\0")
            return bool(found) and not _is_whole_last_page(page)
        self._file.seek(0)
        if (head := self._file.read(8)).startswith(b"RIFF"):
            return size + _MISCOUNTED_BYTES < int.from_bytes(head[4:], "little") < _UNKNOWN_SIZE
        return last.is_corrupt and duration < stated


def _is_whole_last_page(page: bytes) -> bool:
    """From the byte after its signature: flags, then at 21 the number of segments, then their sizes."""
    return len(page) > 21 and bool(page[0] & 4) and len(page) >= 22 + page[21] + sum(page[22 : 22 + page[21]])


def _as_arrays(frames: Iterator[Any], size: int) -> Iterator[np.ndarray]:
    """Floats, [channels, size]. They are taken interleaved, because PyAV misreads eight or more planes."""
    first, graph = next(frames), av.filter.Graph()
    graph.threads = 1  # a forked loader would wait for ever, as it freed a graph whose threads were its parent's
    source = graph.add_abuffer(sample_rate=first.rate, format=first.format.name, layout=first.layout.name)
    graph.link_nodes(source, graph.add("aformat", sample_fmts="flt"), graph.add("abuffersink")).configure()
    graph.set_audio_frame_size(size)
    for frame in chain([first], frames, [None]):
        graph.push(frame)
        with suppress(av.BlockingIOError, av.EOFError):  # it has no whole piece left
            while True:
                converted: Any = graph.pull()
                yield converted.to_ndarray().reshape(converted.samples, -1).T
