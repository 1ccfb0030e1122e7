"""Transcribing any number of recordings of any length, a few minutes of audio at a time."""

import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from torch import Tensor

from ..data.audio_files import stream_recording
from ..data.pauses import split_at_pauses
from ..errors import EnsembleError
from ..features import Audio
from ..selection import ScoredText
from . import inputs
from .media.speech import Speech, frames_in
from .results import Result, System
from .runner import Runner

_FRAMES_AT_ONCE = 24_000
_FEWEST_FRAMES = 20  # in a piece, for there to be a choice of where to cut
# Few members are trained on longer utterances, whatever they accept.
_LONGEST_PIECE_SECONDS = 20.0


@dataclass
class _Recording:
    source: Any
    pieces: list[Result] = field(default_factory=list)


class Transcriber:
    def __init__(self, runner: Runner, system: System, words: bool, max_seconds: float | None) -> None:
        if max_seconds is not None and not max_seconds >= 1:
            raise EnsembleError(f"--max-seconds must be at least 1, not {max_seconds}.")
        if runner.limits[0] < _FEWEST_FRAMES:
            raise EnsembleError(
                f"--max-tokens and --max-source-positions count frames, and must be at least {_FEWEST_FRAMES}."
            )
        self._runner, self._system, self._words = runner, system, words
        assert isinstance(runner.medium, Speech)
        self._medium = runner.medium
        self._max_seconds = min(max_seconds or float("inf"), runner.limits[0] / 100)
        self._waiting: list[tuple[_Recording, str, Audio | Tensor]] = []

    def run(
        self, sources: Iterable[Any], sample_rate: int | None, on_error: Callable[[EnsembleError], None] | None
    ) -> Iterator[tuple[Any, Result]]:
        read: deque[_Recording] = deque()
        for index, source in enumerate(sources):
            recording = _Recording(source)
            try:
                for name, content in self._pieces(source, sample_rate, index):
                    self._waiting.append((recording, name, content))
                    if sum(frames_in(waiting) for *_, waiting in self._waiting) >= _FRAMES_AT_ONCE:
                        yield from self._decode_waiting(read)
            except EnsembleError as error:
                if on_error is None:
                    raise
                on_error(error)
            else:
                read.append(recording)
        yield from self._decode_waiting(read)

    def _pieces(self, source: Any, sample_rate: int | None, index: int) -> Iterator[tuple[str, Audio | Tensor]]:
        name, blocks = stream_recording(source, sample_rate, index, highest_rate=self._medium.highest_rate)
        first = next(blocks)
        if not isinstance(first, Audio):  # stored features have no pauses to find
            if len(first) > self._runner.limits[0]:
                raise EnsembleError(f"{name} has {len(first)} frames, and the limit is {self._runner.limits[0]}.")
            yield name, self._medium.checked(first, name)
            return
        longest = min(self._max_seconds, _LONGEST_PIECE_SECONDS)
        for piece in split_at_pauses(first, blocks, self._max_seconds, longest):  # type: ignore[arg-type]
            yield name, piece

    def _decode_waiting(self, read: deque[_Recording]) -> Iterator[tuple[Any, Result]]:
        """Decode the waiting pieces, and yield the recordings that have been read to their end."""
        dataset = self._medium.dataset_of([(name, content) for _, name, content in self._waiting])
        results = inputs.decode(self._runner, self._system, dataset, self._words)
        for (recording, *_), result in zip(self._waiting, results, strict=True):
            recording.pieces.append(result)
        self._waiting.clear()
        while read:
            recording = read.popleft()
            text = " ".join(piece.text for piece in recording.pieces if piece.text)
            words = tuple(word for piece in recording.pieces for word in piece.words)
            score, nbest = fmean(piece.score for piece in recording.pieces), self._nbest(recording.pieces)
            yield recording.source, Result(text, score, words, nbest)

    def _nbest(self, pieces: list[Result]) -> tuple[ScoredText, ...]:
        """The best ways to take one hypothesis from each piece. The first takes each one's first."""
        ways = list(pieces[0].nbest)
        for count, piece in enumerate(pieces[1:] if ways else (), 1):
            first, *others = (_followed_by(way, count, own) for way in ways for own in piece.nbest)
            ways = [first, *sorted(others, key=lambda way: -way.score)][: self._runner.search.nbest]
        return tuple(ways)


def _followed_by(earlier: ScoredText, pieces: int, last: ScoredText) -> ScoredText:
    return ScoredText(
        f"{earlier.text} {last.text}".strip(),
        (pieces * earlier.score + last.score) / (pieces + 1),
        tuple(map(operator.add, earlier.member_scores, last.member_scores)),
        None if earlier.lm_score is None or last.lm_score is None else earlier.lm_score + last.lm_score,
    )
