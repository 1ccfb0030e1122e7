"""Cutting a recording at its pauses into chunks that suit the members, a few minutes at a time."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..features import Audio
from ..features.voice import FRAME_SECONDS, Span, speech_probabilities, speech_spans

_LONG_PAUSE_SECONDS = 3.0  # a recording with a longer pause is cut, however short it is
_OVERLAP_SECONDS = 1.5  # on each side of a cut through speech
_READ_AHEAD_SECONDS = 5.0
_SHORTEST_WORD_SECONDS, _CLEAR_SPEECH = 0.2, 0.8
_GRID_SECONDS = 0.08  # a multiple of most members' frames
_QUIET_SECONDS, _SHORTEST_LAST_CHUNK_SECONDS = 0.2, 0.1  # where there is no speech detector


class Lengths(NamedTuple):
    """The lengths, in seconds, that decide where a recording is cut."""

    whole: float  # a recording that is no longer stays in one chunk
    chunk: float  # the longest chunk of any other
    pause: float  # one this long ends a chunk
    margin: float = 0.25  # of the pause on each side of a chunk


@dataclass(frozen=True)
class Chunk:
    """A stretch of a recording that is decoded by itself. Its times are the recording's."""

    audio: Audio
    start: float
    span: Span  # whose words are kept. Where it was cut through speech, its audio overlaps the next or the last
    speech: tuple[Span, ...] = ()  # as the VAD found it, if that ran
    certainty: float = 1.0  # the VAD's mean probability of speech in those spans
    overlaps: bool = False
    channel: int | None = None
    clear_speech: tuple[Span, ...] = ()  # those of `speech` that are long and certain enough to be a word
    is_whole: bool = False  # it is all of its recording


class _Cut(NamedTuple):
    with_overlap: Span  # the audio that is decoded
    span: Span  # the part of it whose words are kept


def cut_into_chunks(blocks: Iterable[Audio], lengths: Lengths) -> Iterator[Chunk]:
    """Cuts a recording at the pauses that the speech detector finds, and leaves out what holds no speech."""
    buffer, offset, position, is_short = torch.empty(0), 0, 0.0, True
    for block in blocks:
        buffer, rate = torch.cat([buffer, block.samples]), block.sample_rate
        if len(buffer) / rate > max(lengths.whole, 2 * lengths.chunk + _READ_AHEAD_SECONDS):
            window, is_short = _Window(Audio(buffer, rate), offset / rate, lengths), False
            last_safe_start = window.seconds - lengths.chunk - _READ_AHEAD_SECONDS
            for cut in window.cuts(position):
                if cut.with_overlap[0] > last_safe_start:
                    break
                yield window.chunk(cut)
                position = cut.span[1]
            # The detector needs some sound before the next chunk, and an overlap does too.
            dropped = int(max(0, max(position, last_safe_start) - 2 * _OVERLAP_SECONDS) * rate)
            buffer, offset = buffer[dropped:], offset + dropped
            position = max(0, position - dropped / rate)
    window = _Window(Audio(buffer, rate), offset / rate, lengths)
    if is_short and window.is_one_utterance:
        spans, certainty = tuple(window.spans), window.certainty(window.spans)
        yield Chunk(
            window.audio, 0.0, (0.0, window.seconds), spans, certainty, clear_speech=window.clear(spans), is_whole=True
        )
    else:
        yield from map(window.chunk, window.cuts(position))


class _Window:
    """The part of a recording that is in memory. Its own times start from 0."""

    def __init__(self, audio: Audio, offset: float, lengths: Lengths) -> None:
        self.audio, self._offset, self._lengths = audio, offset, lengths
        self.seconds = len(audio.samples) / audio.sample_rate
        # Frames are aligned with the loudest sample, so that the same speech is cut alike wherever it lies.
        skipped = int(np.abs(audio.samples.numpy()).argmax()) % round(FRAME_SECONDS * audio.sample_rate)
        self._probabilities = speech_probabilities(Audio(audio.samples[skipped:], audio.sample_rate))
        self._phase = phase = skipped / audio.sample_rate
        spans = speech_spans(self._probabilities)
        self.spans = [(phase + start, min(phase + end, self.seconds)) for start, end in spans]

    @property
    def is_one_utterance(self) -> bool:
        pauses = np.diff([0, *np.ravel(self.spans), self.seconds])[::2]
        return bool(self.spans) and self.seconds <= self._lengths.whole and pauses.max() < _LONG_PAUSE_SECONDS

    def certainty(self, spans: Iterable[Span]) -> float:
        return float(np.concatenate([self._frames(*span) for span in spans] or [np.zeros(1)]).mean())

    def clear(self, spans: Iterable[Span]) -> tuple[Span, ...]:
        """Those spans that are long and certain enough to be a word, in the recording's times."""
        long = (span for span in spans if span[1] - span[0] >= _SHORTEST_WORD_SECONDS)
        return tuple(self._in_recording(span) for span in long if self.certainty([span]) >= _CLEAR_SPEECH)

    def cuts(self, position: float) -> Iterator[_Cut]:
        """The cuts after `position`, where the chunk before ended."""
        longest, margin = self._lengths.chunk - _GRID_SECONDS, self._lengths.margin
        overlap = min(_OVERLAP_SECONDS, longest / 6)
        while spans := [span for span in self.spans if span[1] > position + FRAME_SECONDS]:
            span_start = max(position, spans[0][0] - margin)
            start = max(0, position - overlap) if spans[0][0] < position - FRAME_SECONDS else span_start
            endings = []  # each pause that is within reach, and where a chunk would end in it
            for (_, end), (following, _) in zip(spans, [*spans[1:], (math.inf, math.inf)], strict=True):
                if (stop := min(end + margin, (end + following) / 2, self.seconds)) - start > longest:
                    break
                endings.append((following - end, stop))
            if endings:
                position = self._choose(endings, start + longest / 3)
                yield _Cut((start, position), (span_start, position))
            else:
                earliest = start + longest / 2
                position = earliest + FRAME_SECONDS * int(self._frames(earliest, start + longest - overlap).argmin())
                yield _Cut((start, min(position + overlap, self.seconds)), (span_start, position))

    def _choose(self, endings: list[tuple[float, float]], earliest: float) -> float:
        """The first long pause, or else the longest. One that is far shorter than another is a hesitation."""
        long = max(self._lengths.pause, min(max(endings)[0], _LONG_PAUSE_SECONDS) / 2)
        longest = max([ending for ending in endings if ending[1] > earliest] or endings)
        return next((ending for ending in endings if ending[0] >= long), longest)[1]

    def chunk(self, cut: _Cut) -> Chunk:
        """The chunk of a cut, padded so that the members' frames too are aligned with its loudest sample."""
        rate, (start, end) = self.audio.sample_rate, cut.with_overlap
        samples = self.audio.samples[round(start * rate) : round(end * rate)].numpy()
        padding = -int(np.abs(samples).argmax()) % round(_GRID_SECONDS * rate)
        spans = [(max(first, start), min(last, end)) for first, last in self.spans if first < end and last > start]
        return Chunk(
            Audio(torch.from_numpy(np.pad(samples, (padding, 0), "reflect")), rate),
            self._offset + start - padding / rate,
            self._in_recording(cut.span),
            tuple(map(self._in_recording, spans)),
            self.certainty(spans),
            overlaps=cut.with_overlap != cut.span,
            clear_speech=self.clear(spans),
        )

    def _in_recording(self, span: Span) -> Span:
        return self._offset + span[0], self._offset + span[1]

    def _frames(self, start: float, end: float) -> np.ndarray:
        start, end = max(0, start - self._phase), end - self._phase
        first = min(round(start / FRAME_SECONDS), len(self._probabilities) - 1)
        return self._probabilities[first : max(first + 1, round(end / FRAME_SECONDS))]


def split_at_pauses(first: Audio, rest: Iterable[Audio], limit_seconds: float, chunk_seconds: float) -> Iterator[Audio]:
    """Cuts a recording that is over the limit at its quietest points, with no speech detector. Nothing is left out."""
    rate = first.sample_rate
    limit, longest = int(limit_seconds * rate), int(chunk_seconds * rate)
    buffer = torch.empty(0)
    for block in chain([first], rest):
        buffer = torch.cat([buffer, block.samples])
        while len(buffer) > limit:
            limit = longest
            cut = _quietest_point(buffer[: longest - int(_SHORTEST_LAST_CHUNK_SECONDS * rate)], rate)
            yield Audio(buffer[:cut], rate)
            buffer = buffer[cut:]
    yield Audio(buffer, rate)


def _quietest_point(samples: Tensor, rate: int) -> int:
    """The middle of the quietest stretch, after the first quarter so that no chunk is tiny."""
    start, hop = len(samples) // 4, rate // 100
    window = min(int(_QUIET_SECONDS * rate), len(samples) - start)
    energy = torch.nn.functional.avg_pool1d(samples[None, start:].square(), window, hop)[0]
    return start + int(energy.argmin()) * hop + window // 2
