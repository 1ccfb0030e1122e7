"""Speech that got no words: finding it, cutting it out to decode again, and putting the new words in their place."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
from rapidfuzz.distance import LCSseq

from ..engine.results import Segment, text_of
from ..features import Audio
from ..features.voice import Span
from ..support.text import words_only
from .cutting import Chunk, Lengths, cut_into_chunks
from .hallucinations import CERTAIN_SPEECH

_SLACK_SECONDS = 0.25  # by which a word's times may be off
_MIN_GAP_SECONDS = 0.8  # of speech beside a word, for it to count as lost
_PAUSE_SECONDS = 0.1  # shorter speech counts only if it is this far from the words on both sides
_LENGTHS = Lengths(whole=0.0, chunk=10.0, pause=0.6)  # shorter chunks, in which there is less to skip
_REPEATED_SHARE = 0.6  # a retry is dropped if the words around it already hold this share of its words


def gaps_in(chunk: Chunk, segments: Sequence[Segment]) -> list[Span]:
    """The spans of a chunk's speech that hold none of these segments' words.

    Speech beside a word may be that word's, so there must be much of it. Between two pauses a little is enough.
    """
    words = sorted(word.span for segment in segments for word in segment.words)
    ends, starts = [-np.inf, *(end for _, end in words)], [*(start for start, _ in words), np.inf]
    gaps = []
    for before, after in zip(ends, starts, strict=True):
        start, end = max(chunk.span[0], before + _SLACK_SECONDS), min(chunk.span[1], after - _SLACK_SECONDS)
        speech = [(max(first, start), min(last, end)) for first, last in chunk.speech]
        speech = [(first, last) for first, last in speech if first < last]
        if words and sum(last - first for first, last in speech) < _MIN_GAP_SECONDS:
            start, end = max(chunk.span[0], before + _PAUSE_SECONDS), min(chunk.span[1], after - _PAUSE_SECONDS)
            speech = [(first, last) for first, last in chunk.clear_speech if start <= first and last <= end]
        if speech:
            gaps.append((round(speech[0][0], 3), round(speech[-1][1], 3)))
    return gaps


def chunks_for(chunk: Chunk, gap: Span) -> Iterator[Chunk]:
    """The chunks of a gap that surely hold speech, and that differ from the one that was tried."""
    rate, start = chunk.audio.sample_rate, max(chunk.start, chunk.span[0], gap[0] - _SLACK_SECONDS)
    end = min(chunk.span[1], gap[1] + _SLACK_SECONDS)
    samples = chunk.audio.samples[round((start - chunk.start) * rate) : round((end - chunk.start) * rate)]
    tried_seconds = len(chunk.audio.samples) / rate
    lengths = _LENGTHS._replace(chunk=min(_LENGTHS.chunk, max(1.0, tried_seconds)))
    for part in cut_into_chunks([Audio(samples, rate)], lengths):
        if part.certainty >= CERTAIN_SPEECH and len(part.audio.samples) / rate < tried_seconds - _SLACK_SECONDS:
            span, *speech = ((start + first, start + last) for first, last in (part.span, *part.speech))
            in_recording = replace(part, start=start + part.start, span=span, speech=tuple(speech))
            yield replace(in_recording, channel=chunk.channel, clear_speech=(), is_whole=False)


def is_new(recovered: Segment, known: Sequence[Segment]) -> bool:
    """Whether the words from a gap are not mostly a repeat of their neighbours, whose times may have been off."""
    keys = [words_only(word.text) for word in recovered.words]
    words = sorted((word for segment in known for word in segment.words), key=lambda word: word.span)
    before = [words_only(word.text) for word in words if sum(word.span) < recovered.start + recovered.end]
    after = [words_only(word.text) for word in words[len(before) :]]
    neighbours = [*before[-len(keys) - 1 :], *after[: len(keys) + 1]]
    return bool(keys) and LCSseq.similarity(keys, neighbours) < _REPEATED_SHARE * len(keys)


def in_time(segment: Segment, recovered: Sequence[Segment]) -> list[Segment]:
    """A chunk's segment, split around those that were recovered inside it."""
    if not recovered:
        return [segment]
    parts = sorted(recovered, key=lambda part: part.start)
    middles = [(part.start + part.end) / 2 for part in parts]
    for index, run in groupby(segment.words, lambda word: int(np.searchsorted(middles, sum(word.span) / 2))):
        words = tuple(run)
        start = min(words[0].span[0], parts[index - 1].end) if index else segment.start
        end = max(words[-1].span[1], parts[index].start) if index < len(middles) else segment.end
        parts.append(replace(segment, start=start, end=end, text=text_of(words), words=words))
    return sorted(parts, key=lambda part: part.start + part.end)
