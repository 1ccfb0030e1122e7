"""Transcribing any number of recordings of any length, a few minutes of audio at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from statistics import fmean
from typing import Any

from torch import Tensor

from ..corpora.speech import Speech, frames_in
from ..data.recording import name_of, open_recording
from ..engine import inputs
from ..engine.engine import Runner
from ..engine.results import Result, Segment, System, nbest_in_turn
from ..errors import EnsembleError
from ..features import Audio
from ..members import MemberSpec
from ..selection import ScoredText
from .channels import SoundChoice
from .chunks import ExtraPasses, decode_pieces
from .cutting import Lengths, Piece, cut_into_pieces, split_at_pauses

_FRAMES_AT_ONCE = 24_000
_FEWEST_FRAMES = 20  # in a piece, for there to be a choice of where to cut
_FOR_PRETRAINED = Lengths(whole=30.0, piece=20.0, pause=1.5, margin=0.4)
# Small members fail on anything much longer than their training utterances, and older checkpoints do not state those.
_FOR_SMALL = Lengths(whole=15.0, piece=6.0, pause=0.3)


@dataclass
class _Recording:
    source: Any
    segments: list[Segment] = field(default_factory=list)
    nbest: list[tuple[ScoredText, ...]] = field(default_factory=list)  # of each


class Transcriber:
    """`on_progress` is given each recording, and how many seconds of it are done."""

    def __init__(
        self,
        runner: Runner,
        system: System,
        passes: ExtraPasses,
        sound: SoundChoice,
        max_seconds: float | None,
        vad: bool = True,
        on_progress: Callable[[Any, float], None] | None = None,
    ) -> None:
        if max_seconds is not None and not max_seconds >= 1:
            raise EnsembleError(f"--max-seconds must be at least 1, not {max_seconds}.")
        if runner.limits[0] < _FEWEST_FRAMES:
            raise EnsembleError(
                f"--max-tokens and --max-source-positions count frames, and must be at least {_FEWEST_FRAMES}."
            )
        if passes.aligner not in ("auto", "attention"):
            raise EnsembleError(f"Unknown aligner '{passes.aligner}'. Choose from: auto, attention.")
        self._runner, self._system, self._passes = runner, system, passes
        self._sound, self._vad, self._on_progress = sound, vad, on_progress
        assert isinstance(runner.medium, Speech)
        self._medium = runner.medium
        self._limit = min(max_seconds or float("inf"), runner.limits[0] / 100)
        whole, piece, *rest = map(min, zip(*map(_lengths_for, runner.lineup.specs), strict=True))
        self._lengths = Lengths(min(max_seconds or whole, self._limit), min(max_seconds or piece, self._limit), *rest)
        self._waiting: list[tuple[_Recording, str, Piece]] = []

    def run(
        self, sources: Iterable[Any], sample_rate: int | None, on_error: Callable[[EnsembleError], None] | None
    ) -> Iterator[tuple[Any, Result]]:
        read: deque[_Recording] = deque()
        for index, source in enumerate(sources):
            recording, name = _Recording(source), name_of(source, index)
            try:
                with open_recording(source, sample_rate, index) as opened:
                    if isinstance(opened, Tensor):
                        result = self._decode_features(opened, name)
                        yield from chain(self._decode_waiting(read), [(source, result)])
                        continue
                    for channel, blocks in self._sound.read(opened, self._medium.highest_rate):
                        for piece in self._pieces(blocks):
                            self._waiting.append((recording, name, replace(piece, channel=channel)))
                            if sum(frames_in(waiting.audio) for *_, waiting in self._waiting) >= _FRAMES_AT_ONCE:
                                yield from self._decode_waiting(read)
            except EnsembleError as error:
                if on_error is None:
                    raise
                on_error(error)
                self._waiting = [own for own in self._waiting if own[0] is not recording]
            else:
                read.append(recording)
        yield from self._decode_waiting(read)

    def _pieces(self, blocks: Iterator[Audio]) -> Iterator[Piece]:
        if self._vad:
            yield from cut_into_pieces(blocks, self._lengths)
            return
        start = 0.0
        for audio in split_at_pauses(next(blocks), blocks, self._limit, min(self._limit, _FOR_PRETRAINED.piece)):
            end = start + len(audio.samples) / audio.sample_rate
            yield Piece(audio, start, (start, end))
            start = end

    def _decode_features(self, matrix: Tensor, name: str) -> Result:
        """They have no pauses to find, and no times."""
        if self._sound != SoundChoice():
            raise EnsembleError(f"{name} holds stored features, so --track and --channels would have no effect.")
        if len(matrix) > self._runner.limits[0]:
            raise EnsembleError(f"{name} has {len(matrix)} frames, and the limit is {self._runner.limits[0]}.")
        dataset = self._medium.dataset_of([(name, self._medium.checked(matrix, name))])
        return inputs.decode(self._runner, self._system, dataset, self._passes.words)[0]

    def _decode_waiting(self, read: deque[_Recording]) -> Iterator[tuple[Any, Result]]:
        """Decode the waiting pieces, and yield the recordings that have been read to their end."""
        waiting, self._waiting = self._waiting, []
        decoded = decode_pieces(self._runner, self._system, [own[1:] for own in waiting], self._passes)
        for (recording, *_), (segment, nbest) in zip(waiting, decoded, strict=True):
            recording.segments.append(segment)
            recording.nbest.append(nbest)
            if self._on_progress is not None:
                self._on_progress(recording.source, segment.end)
        while read:
            recording = read.popleft()
            in_time = sorted(zip(recording.segments, recording.nbest, strict=True), key=lambda pair: pair[0].start)
            segments = tuple(segment for segment, _ in in_time if segment.text)
            words = tuple(word for segment in segments for word in segment.words)
            text = " ".join(own.text for own in segments)
            score = fmean([own.score for own in recording.segments] or [0])
            yield recording.source, Result(text, score, words, self._nbest([nbest for _, nbest in in_time]), segments)

    def _nbest(self, lists: list[tuple[ScoredText, ...]]) -> tuple[ScoredText, ...]:
        if not self._runner.search.nbest:
            return ()
        lists = [own for own in lists if own] or [(ScoredText("", 0.0, (0.0,) * self._runner.members),)]
        return nbest_in_turn(lists, self._runner.search.nbest)


def _lengths_for(spec: MemberSpec) -> Lengths:
    if usual := spec.usual_seconds:
        return Lengths(max(2 * usual, 4.0), max(usual, 2.0), min(usual / 20, _FOR_PRETRAINED.pause))
    return _FOR_SMALL if spec.follows_stock and spec.has_decoder else _FOR_PRETRAINED
