"""One sound track of an audio or video file, decoded by PyAV, mixed to mono and scaled to [-1, 1]."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, groupby
from typing import Any, BinaryIO

import av
import av.filter
import numpy as np
import soxr
from av.container import InputContainer

from ..support.errors import EnsembleError
from .locations import Span, require_valid_span
from .timeline import BROADCASTS, Timeline, has_outdated_header

_LOWEST_RATE, _HIGHEST_RATE, _MAX_CHANNELS = 1_000, 384_000, 64

_Mix = Callable[[np.ndarray], np.ndarray]  # takes [channels, samples]
# Before version 19, PyAV refuses a file whose tags are not UTF-8 unless it is told otherwise.
_LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
_G721_TAG = "@\0\0\0"
# The mean of unrelated channels keeps a known share of their energy. With far less, they cancel.
_CANCELLED_SHARE = 0.25
_WINDOW_SECONDS = 0.1
_MAX_NORMAL_PEAK = 2.0
_CLICK_RATIO = 8  # a sample that is this many times louder than 99.9% of the others is a click
# In other codecs, such as ADPCM and Shorten, a packet's time is only estimated after a seek.
_SEEKABLE_CODECS = ("pcm_", "flac", "alac", "mp2", "mp3", "aac", "ac3", "opus", "vorbis")
_WARM_UP_SECONDS = 1.0  # decoded before a span, since a lossy frame depends on earlier ones
_MAX_OVERSHOOT_SECONDS = 0.5  # of a span beyond its recording's end, as in Kaldi's extract-segments


def require_supported_format(rate: int, channels: int, name: str) -> None:
    """Refuses a sample rate or a number of channels beyond our limits."""
    if not _LOWEST_RATE <= rate <= _HIGHEST_RATE:
        raise EnsembleError(f"{name} has {rate} samples a second. The limits are {_LOWEST_RATE} and {_HIGHEST_RATE}.")
    if channels > _MAX_CHANNELS:
        raise EnsembleError(f"{name} has {channels} channels, and the limit is {_MAX_CHANNELS}. Mix it down.")


def peak_of(samples: np.ndarray) -> float:
    """The largest magnitude, leaving out clicks. Scaling for one of those would silence the speech."""
    magnitudes = np.abs(samples)
    if (peak := float(magnitudes.max(initial=0))) <= _MAX_NORMAL_PEAK:
        return peak
    return float(magnitudes[magnitudes <= _CLICK_RATIO * np.quantile(magnitudes, 0.999)].max())


def scaled(samples: np.ndarray, gain: float) -> np.ndarray:
    """The samples times `gain`, with any clicks cut down."""
    return (samples * gain).clip(-_MAX_NORMAL_PEAK, _MAX_NORMAL_PEAK)


def gain_for(peak: float) -> float:
    """The power of two that brings floats saved at an integer's scale, or far too loud, within [-1, 1]."""
    return 2.0 ** -math.ceil(math.log2(peak)) if _MAX_NORMAL_PEAK < peak < math.inf else 1.0


def require_finite(samples: np.ndarray, name: str) -> None:
    """Refuses samples that hold NaN or infinity."""
    if not np.isfinite(samples).all():
        raise EnsembleError(f"{name} holds NaN or infinite samples. Export it again.")


class Mixer:
    """Mixes some channels, by default all, to mono: their mean, or one of them wherever the mean would cancel.

    A microphone that is wired in reverse cancels only its own speaker, so each tenth of a second is tested separately.
    """

    def __init__(self, channels: Sequence[int] | None, rate: int) -> None:
        self._channels, self._window = channels, round(_WINDOW_SECONDS * rate)
        self._cancelled_energies = np.zeros(1)  # of each channel so far

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """Mixes the next samples, [channels, samples]."""
        if self._channels is not None:
            # A broadcast can change to fewer channels on the way.
            present = [channel for channel in self._channels if channel < len(samples)]
            samples = samples[present] if present else np.zeros_like(samples[:1])
        if len(samples) == 1:
            return samples[0]
        mean = samples.mean(0)
        starts = np.arange(0, len(mean), self._window)
        energies = np.add.reduceat(np.square(samples), starts, axis=1)  # [channels, windows]
        mean_energies = np.add.reduceat(np.square(mean), starts)
        cancels = mean_energies < _CANCELLED_SHARE * energies.sum(0) / len(samples) ** 2
        if not cancels.any():
            return mean
        self._cancelled_energies = self._cancelled_energies + energies[:, cancels].sum(1)
        loudest = self._cancelled_energies.argmax()
        # A word's first and last sounds are too faint to show that they cancel, so adjacent windows count too.
        is_adjacent = np.convolve(cancels, np.ones(3))[1:-1] > 0
        uses_one_channel = cancels | (is_adjacent & (energies[loudest] >= mean_energies))
        share = np.interp(np.arange(len(mean)), starts + self._window / 2, uses_one_channel).astype(samples.dtype)
        return share * samples[loudest] + (1 - share) * mean


@contextmanager
def open_sound(
    file: BinaryIO, name: str, track: int | None = None, span: Span | None = None, channel: int | None = None
) -> Iterator["Sound"]:
    """Opens a track, counted from 0, or else the default one. Float PCM is read twice, first for its peak."""
    build = Sound if span is None and channel is None else partial(_SoundPart, span, channel)
    with _open_container(file, name) as container:
        sound = build(container, file, name, track, None)
        if not sound.holds_floats:
            yield sound
            return
        peak = max(map(peak_of, sound.unmixed(sound.rate, False)), default=0)
    with _open_container(file, name) as container:
        yield build(container, file, name, track, gain_for(peak))


@contextmanager
def _open_container(file: BinaryIO, name: str) -> Iterator[InputContainer]:
    options = {"protocol_whitelist": "none"}  # or a playlist could make the library open other files, or the network
    options |= {"ignore_length": "1"} if has_outdated_header(file) else {}
    try:
        with av.open(file, "r", options=options, **_LENIENT_TAGS) as container:
            yield container
    except av.FFmpegError as error:
        raise EnsembleError(
            f"{name} is empty, cut short or in a format that cannot be read ({error.strerror}). "
            "Convert it to WAV or FLAC; samples with no header need their rate and encoding given to the converter."
        ) from None


class Sound:
    """A track that can be read once. With `timed`, gaps are filled with silence, so that times match the container's.

    Once it has been read to its end, `warning` names any stretches that had no sound.
    """

    def __init__(
        self, container: InputContainer, file: BinaryIO, name: str, track: int | None, gain: float | None
    ) -> None:
        streams = container.streams.audio
        defaults = (index for index, stream in enumerate(streams) if stream.disposition & av.stream.Disposition.default)
        self.track = next(defaults, 0) if track is None else track
        self.track_titles = [stream.metadata.get("title") or stream.language or "und" for stream in streams]
        if not streams or streams[self.track].codec_context is None:
            raise EnsembleError(f"{name} has no sound, or has it in a format that cannot be read.")
        self._container, self._file, self._name, self._gain = container, file, name, gain
        self._stream = streams[self.track]
        self._codec = self._stream.codec_context
        self._codec.thread_count = 1
        self._timeline, self.warning = Timeline(container, name), ""
        self.rate: int = self._codec.sample_rate
        self.channels: int = self._codec.channels
        self.holds_floats: bool = self._codec.name.startswith("pcm_f")
        if self._codec.codec_tag == _G721_TAG:  # FFmpeg would take its bits in the wrong order, and give noise
            self._codec = av.CodecContext.create("g726le", "r")
            self._codec.sample_rate, self._codec.layout = self.rate, "mono"
            self._codec.options = {"bits_per_coded_sample": "4"}
        self._frames = self._decode()
        if not self.rate:  # a broadcast states it only in its first frame
            if (first := next(self._frames, None)) is None:
                raise EnsembleError(f"{name} has no sound in track {self.track + 1}.")
            self.rate, self.channels = first.rate, first.layout.nb_channels
            self._frames = chain([first], self._frames)
        require_supported_format(self.rate, self.channels, name)

    def mono(self, rate: int, channels: Sequence[int] | None = None, timed: bool = False) -> Iterator[np.ndarray]:
        """The mix of some channels, or of all, at `rate` and about a second at a time."""
        return self._read(rate, partial(Mixer, channels), (), timed)

    def unmixed(self, rate: int, timed: bool = True) -> Iterator[np.ndarray]:
        """Every channel at `rate`, as [samples, channels]. A stretch with fewer is filled up with silent ones."""
        return self._read(rate, lambda _: partial(_pad_channels, self.channels), (self.channels,), timed)

    def count_stated_samples(self) -> int | None:
        """Counts a lossless file's samples without decoding it. None unless its packets agree with its header."""
        if not self._codec.name.startswith(("flac", "pcm_s", "pcm_u")) or not self._stream.duration:
            return None
        last = deque(self._packets(), maxlen=1)
        if self._timeline.duration != self._stream.duration or self._timeline.finish(self._file):
            return None
        with suppress(av.FFmpegError):
            self._codec.decode(*last)  # a FLAC file that is cut within its last frame still has that packet
            return round(self._stream.duration * (self._stream.time_base or 0) * self.rate)
        return None

    def _read(
        self, rate: int, build_mixer: Callable[[int], _Mix], shape: tuple[int, ...], timed: bool
    ) -> Iterator[np.ndarray]:
        """Reads the track in stretches, which end at a gap or at a change of format, as where files were joined.

        `build_mixer` takes a stretch's rate. `shape` is that of one mixed sample: () or (channels,).
        """
        silent_samples = 0

        def stretch_key(frame: av.AudioFrame) -> tuple[float, int, str, str]:
            return self._timeline.missing_seconds if timed else 0, frame.rate, frame.layout.name, frame.format.name

        for (missing_seconds, stretch_rate, *_), frames in groupby(self._frames, stretch_key):
            while (count := min(rate, round(missing_seconds * rate) - silent_samples)) > 0:
                silent_samples += count
                yield np.zeros((count, *shape), np.float32)
            mixed = map(build_mixer(stretch_rate), map(self._checked, _as_arrays(frames, stretch_rate)))
            yield from _resampled(mixed, stretch_rate, rate, shape)

    def _checked(self, samples: np.ndarray) -> np.ndarray:
        require_finite(samples, self._name)
        return samples if self._gain is None else scaled(samples, self._gain)

    def _decode(self) -> Iterator[av.AudioFrame]:
        for packet in chain(self._packets(), [None]):
            try:
                frames = self._codec.decode(packet)
            except av.FFmpegError:  # the decoder goes on with the next packet
                if packet is not None:
                    self._timeline.add_undecodable(packet)
                continue
            for frame in frames:
                self._timeline.add_frame(frame)
                yield frame
        self.warning = self._timeline.finish(self._file)

    def _packets(self) -> Iterator[av.Packet]:
        for packet in self._container.demux():
            if packet.size:
                is_in_track = packet.stream_index == self._stream.index
                self._timeline.add_packet(packet, is_in_track)
                if is_in_track:
                    yield packet


class _SoundPart(Sound):
    """A span of a track on its container's clock, or one channel counted from 1, or both."""

    def __init__(self, span: Span | None, channel: int | None, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._span, self._track_channels, self._kept_channels = span, self.channels, slice(None)
        if span is not None:
            require_valid_span(span, self._name)
        if channel is not None:
            if not 1 <= channel <= self.channels:
                raise EnsembleError(f"{self._name} has no channel {channel}. It has {self.channels}, counted from 1.")
            self.channels, self._kept_channels = 1, slice(channel - 1, channel)

    def count_stated_samples(self) -> int | None:
        return None if self._span else super().count_stated_samples()

    def _read(
        self, rate: int, build_mixer: Callable[[int], _Mix], shape: tuple[int, ...], timed: bool
    ) -> Iterator[np.ndarray]:
        return _resampled(map(build_mixer(self.rate), self._kept_blocks()), self.rate, rate, shape)

    def _kept_blocks(self) -> Iterator[np.ndarray]:
        """The part at the track's own rate, in blocks of [channels, samples]."""
        start, end = self._span or (0, math.inf)
        self._seek(start - _WARM_UP_SECONDS)
        first, last, position = round(start * self.rate), np.rint(end * self.rate), 0
        pad = partial(_pad_channels, self._track_channels)
        # What the seek skipped comes as silence, so positions count from the recording's start.
        for block in super()._read(self.rate, lambda _: pad, (self._track_channels,), timed=True):
            if position + len(block) > first:
                stop = int(min(len(block), last - position))
                yield block[max(0, first - position) : stop, self._kept_channels].T
            position += len(block)
            if position >= last:
                break
        self.warning = self._timeline.check_gaps()
        if position <= first or position / self.rate + _MAX_OVERSHOOT_SECONDS < end < math.inf:
            length = f", at {position / self.rate:.2f} s" if position else ""
            raise EnsembleError(f"{self._name} goes past its recording's end{length}. Check the times and the file.")

    def _seek(self, seconds: float) -> None:
        is_seekable = self._codec.name.startswith(_SEEKABLE_CODECS) and self._container.format.name not in BROADCASTS
        if is_seekable and seconds > _WARM_UP_SECONDS:  # a seek into an MP3's first frames miscounts its delay
            self._timeline.starts_midway = True
            time = seconds + (self._container.start_time or 0) / av.time_base
            with suppress(av.FFmpegError, OverflowError):  # it lies past the end, which reading then reports
                self._container.seek(int(time / (self._stream.time_base or 1)), stream=self._stream)


def _pad_channels(count: int, samples: np.ndarray) -> np.ndarray:
    """Turns [channels, samples] into [samples, count]."""
    return np.pad(samples, ((0, max(0, count - len(samples))), (0, 0)))[:count].T


def _resampled(blocks: Iterator[np.ndarray], rate: int, new_rate: int, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    if rate == new_rate:
        yield from blocks
    else:
        resampler = soxr.ResampleStream(rate, new_rate, *shape or (1,))
        yield from map(resampler.resample_chunk, blocks)
        yield resampler.resample_chunk(np.zeros((0, *shape), np.float32), last=True)


def _as_arrays(frames: Iterator[av.AudioFrame], size: int) -> Iterator[np.ndarray]:
    """Converts frames to floats, [channels, size]. It interleaves them, because PyAV misreads eight or more planes."""
    first, graph = next(frames), av.filter.Graph()
    graph.threads = 1  # a forked loader would wait for ever, as it freed a graph whose threads were its parent's
    source = graph.add_abuffer(sample_rate=first.rate, format=first.format.name, layout=first.layout.name)
    graph.link_nodes(source, graph.add("aformat", sample_fmts="flt"), graph.add("abuffersink")).configure()
    graph.set_audio_frame_size(size)
    for frame in chain([first], frames, [None]):
        graph.push(frame)
        with suppress(av.BlockingIOError, av.EOFError):  # it has no whole block left
            while True:
                converted = graph.pull()
                assert isinstance(converted, av.AudioFrame)
                yield converted.to_ndarray().reshape(converted.samples, -1).T
