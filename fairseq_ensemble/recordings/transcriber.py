"""Transcribing any number of recordings of any length, a few minutes of audio at a time."""

import logging
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from operator import itemgetter
from statistics import fmean

from torch import Tensor

from ..data.playback import as_mp3
from ..data.recording import Source, name_of, open_recording
from ..engine.corpora.speech import Speech, frames_in
from ..engine.decoding import decode_results
from ..engine.engine import Engine
from ..engine.results import Result, System, nbest_in_turn
from ..features import Audio
from ..features.voice import RATE
from ..members import MemberSpec
from ..options import TranscribeOptions
from ..runtime.machine import sharing_cores
from ..selection import ScoredText
from ..support.errors import EnsembleError
from .channels import SoundChoice
from .chunks import DecodedChunk, decode_chunks, depends_on_language
from .cleaning import without_disfluencies
from .cutting import Chunk, Lengths, cut_into_chunks, split_at_pauses
from .neighbours import LanguageEvidence, language_among, mend_joins

logger = logging.getLogger(__name__)

_FRAMES_AT_ONCE = 24_000
_FEWEST_FRAMES = 20  # in a chunk, for there to be a choice of where to cut
FOR_PRETRAINED = Lengths(whole=30.0, chunk=20.0, pause=1.5, margin=0.4)
# Small members fail on anything much longer than their training utterances, and older checkpoints do not state those.
_FOR_SMALL_MEMBERS = Lengths(whole=15.0, chunk=6.0, pause=0.3)


@dataclass(eq=False)
class _Recording:
    source: Source
    name: str
    on_error: Callable[[EnsembleError], None] | None
    is_read: bool = False  # to its end
    has_failed: bool = False
    of_features: Result | None = None  # if it holds stored features
    decoded: list[DecodedChunk] = field(default_factory=list)
    playback: bytes | None = None
    of_unsure_language: dict[int, Chunk] = field(default_factory=dict)  # by index in `decoded`

    def fail(self, error: EnsembleError) -> None:
        self.has_failed = True
        if self.on_error is None:
            raise error
        self.on_error(error)


_Waiting = tuple[_Recording, Chunk]


class Transcriber:
    """Turns recordings into results. `on_progress` is given each recording, and how many seconds of it are done."""

    def __init__(
        self,
        engine: Engine,
        system: System,
        options: TranscribeOptions,
        on_progress: Callable[[Source, float], None] | None = None,
    ) -> None:
        if engine.limits[0] < _FEWEST_FRAMES:
            raise EnsembleError(
                f"--max-tokens and --max-source-positions count frames, and must be at least {_FEWEST_FRAMES}."
            )
        if options.style == "clean" and engine.options.nbest:
            raise EnsembleError("--nbest lists texts as the members scored them, so it cannot go with --style clean.")
        with engine.searching(system):  # which refuses wrong options now, or each recording would seem to be at fault
            assert isinstance(engine.corpus, Speech)
        self._engine, self._corpus, self._system, self._options = engine, engine.corpus, system, options
        self._sound, self._on_progress = SoundChoice(options.track, options.channels), on_progress
        max_seconds = options.max_seconds
        self._limit = min(max_seconds or float("inf"), engine.limits[0] / 100)
        whole, chunk, *rest = map(min, zip(*map(_lengths_for, engine.spec.members), strict=True))
        self._lengths = Lengths(min(max_seconds or whole, self._limit), min(max_seconds or chunk, self._limit), *rest)
        self._waiting: list[_Waiting] = []

    def run(
        self, sources: Iterable[Source], sample_rate: int | None, on_error: Callable[[EnsembleError], None] | None
    ) -> Iterator[tuple[Source, Result]]:
        """Yields each source with its result, in order. With `on_error`, one that fails is reported and left out."""
        if isinstance(sources, Collection):  # an iterator's are looked up as they come
            self._corpus.require_outside_texts([name_of(source, index) for index, source in enumerate(sources)])
        pending: deque[_Recording] = deque()  # those that have not been yielded yet
        with sharing_cores():
            for index, source in enumerate(sources):
                pending.append(recording := _Recording(source, name_of(source, index), on_error))
                for chunk in self._read(recording, sample_rate, index):
                    self._waiting.append((recording, chunk))
                    if sum(frames_in(waiting.audio) for _, waiting in self._waiting) >= _FRAMES_AT_ONCE:
                        yield from self._decode_waiting(pending)
                    if recording.has_failed:
                        break
                recording.is_read = True
            yield from self._decode_waiting(pending)

    def _read(self, recording: _Recording, sample_rate: int | None, index: int) -> Iterator[Chunk]:
        try:
            with open_recording(recording.source, sample_rate, index) as opened:
                if isinstance(opened, Tensor):
                    recording.of_features = self._decode_features(opened, recording.name)
                    return
                sound = self._sound.settled_for(opened)
                recording.playback = as_mp3(sound.to_play(opened, RATE), RATE) if self._options.playback else None
                for channel, blocks in sound.read(opened, self._corpus.highest_rate):
                    yield from (replace(chunk, channel=channel) for chunk in self._chunks(blocks))
        except EnsembleError as error:
            recording.fail(error)

    def _chunks(self, blocks: Iterator[Audio]) -> Iterator[Chunk]:
        if self._options.vad:
            yield from cut_into_chunks(blocks, self._lengths)
            return
        start, parts = 0.0, split_at_pauses(next(blocks), blocks, self._limit, min(self._limit, FOR_PRETRAINED.chunk))
        first_two = list(islice(parts, 2))
        for audio in chain(first_two, parts):
            end = start + len(audio.samples) / audio.sample_rate
            yield Chunk(audio, start, (start, end), is_whole=len(first_two) == 1)
            start = end

    def _decode_features(self, matrix: Tensor, name: str) -> Result:
        """Decodes stored features whole, because they have no pauses to find and no times."""
        if self._sound != SoundChoice() or self._options.style == "clean":
            raise EnsembleError(
                f"{name} holds stored features, so --track, --channels and --style would have no effect."
            )
        if len(matrix) > self._engine.limits[0]:
            raise EnsembleError(f"{name} has {len(matrix)} frames, and the limit is {self._engine.limits[0]}.")
        dataset = self._corpus.dataset_of([(name, self._corpus.checked(matrix, name))])
        return decode_results(self._engine, self._system, dataset, self._options.words, self._options.explain)[0]

    def _decode_waiting(self, pending: deque[_Recording]) -> Iterator[tuple[Source, Result]]:
        """Decodes the waiting chunks, and yields each recording all of whose chunks have now been decoded."""
        waiting = [(recording, chunk) for recording, chunk in self._waiting if not recording.has_failed]
        self._waiting = []
        for (recording, chunk), decoded in self._decode_or_fail(waiting):
            if decoded.segment.text and decoded.evidence.probs and not decoded.evidence.is_enough:
                recording.of_unsure_language[len(recording.decoded)] = chunk
            recording.decoded.append(decoded)
            if self._on_progress is not None:
                self._on_progress(recording.source, decoded.segment.end)
        for recording in [recording for recording in pending if not recording.has_failed]:
            try:
                self._settle_languages(recording)
            except EnsembleError as error:
                recording.fail(error)
        while pending and pending[0].is_read:
            if not (recording := pending.popleft()).has_failed:
                result = recording.of_features or replace(self._result(recording.decoded), playback=recording.playback)
                if not result.text:
                    logger.warning("%s: %s", recording.name, self._why_empty(result))
                yield recording.source, result

    def _decode_or_fail(self, waiting: list[_Waiting]) -> list[tuple[_Waiting, DecodedChunk]]:
        """If a batch fails, each recording in it is tried alone, so that only those at fault go without a result."""
        recordings = list(dict.fromkeys(recording for recording, _ in waiting))
        try:
            return list(zip(waiting, self._decode(waiting), strict=True))
        except EnsembleError as error:
            if len(recordings) == 1:
                recordings[0].fail(EnsembleError(f"{recordings[0].name}: {error}"))
                return []
        alone = ([entry for entry in waiting if entry[0] is recording] for recording in recordings)
        return [pair for entries in alone for pair in self._decode_or_fail(entries)]

    def _why_empty(self, result: Result) -> str:
        if result.left_out:
            return "it has only fillers, which --style clean leaves out."
        if result.unheard or not self._options.vad:
            return "the members found no words."
        return "no speech was found. If there is some, as in song or a clipped recording, give --no-vad."

    def _result(self, chunks: Sequence[DecodedChunk]) -> Result:
        in_time = sorted(chunks, key=lambda decoded: decoded.segment.start)
        segments = mend_joins([segment for decoded in in_time for segment in decoded.segments])
        segments, left_out = without_disfluencies(segments) if self._options.style == "clean" else (segments, [])
        if not self._options.words:
            segments = [replace(segment, words=()) for segment in segments]
        words = tuple(word for segment in segments for word in segment.words)
        text, score = " ".join(segment.text for segment in segments), fmean([c.segment.score for c in chunks] or [0])
        if nbest := self._nbest([decoded.nbest for decoded in in_time]):
            nbest = replace(nbest[0], text=text), *nbest[1:]
        gaps = sorted(((span, one.segment.channel) for one in chunks for span in one.unheard), key=itemgetter(0))
        unheard, channels = tuple(span for span, _ in gaps), tuple(channel for _, channel in gaps)
        passages = sorted((one for decoded in chunks for one in decoded.passages), key=lambda one: one.start or 0)
        disputes = sorted((one for decoded in chunks for one in decoded.disputes), key=lambda one: one.start)
        result = Result(text, score, words, nbest, tuple(segments), unheard, tuple(passages), disputes=tuple(disputes))
        return replace(result, unheard_channels=channels, left_out=tuple(left_out))

    def _decode(self, chunks: Sequence[_Waiting], languages: Sequence[str] = ()) -> list[DecodedChunk]:
        named = [(recording.name, chunk) for recording, chunk in chunks]
        return decode_chunks(self._engine, self._system, named, self._options, languages)

    def _settle_languages(self, recording: _Recording) -> None:
        """Decodes each chunk of unsure language again in its neighbours' language, once both of those are known."""
        for index, chunk in list(recording.of_unsure_language.items()):
            first = recording.decoded[index]
            before = _nearest_evidence(reversed(recording.decoded[:index]), chunk.channel)
            after = _nearest_evidence(recording.decoded[index + 1 :], chunk.channel)
            if not (after or recording.is_read):
                continue
            del recording.of_unsure_language[index]
            if (language := language_among(first.evidence, before + after)) not in (None, first.segment.language):
                relabelled = replace(first, segment=replace(first.segment, language=language))
                if depends_on_language(self._engine, first.segment.language, str(language)):
                    (relabelled,) = self._decode([(recording, chunk)], [str(language)])
                recording.decoded[index] = replace(relabelled, evidence=first.evidence)

    def _nbest(self, lists: list[tuple[ScoredText, ...]]) -> tuple[ScoredText, ...]:
        if not self._engine.options.nbest:
            return ()
        lists = [nbest for nbest in lists if nbest] or [(ScoredText("", 0.0, (0.0,) * len(self._engine.members)),)]
        return nbest_in_turn(lists, self._engine.options.nbest)


def _nearest_evidence(chunks: Iterable[DecodedChunk], channel: int | None) -> list[LanguageEvidence]:
    """That of the first chunk that has text in this channel, if there is one."""
    return [chunk.evidence for chunk in chunks if chunk.segment.text and chunk.segment.channel == channel][:1]


def _lengths_for(spec: MemberSpec) -> Lengths:
    if usual := spec.traits.usual_seconds:
        return Lengths(max(2 * usual, 4.0), max(usual, 2.0), min(usual / 20, FOR_PRETRAINED.pause))
    return _FOR_SMALL_MEMBERS if spec.traits.needs_short_chunks else FOR_PRETRAINED
