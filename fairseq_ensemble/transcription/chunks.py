"""From chunks of recordings to segments of their transcripts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..engine.decoding import decode_batches, listed
from ..engine.engine import Engine
from ..engine.results import Segment, System, Word, text_of
from ..engine.words import agreement_of, rated_words
from ..members.languages import language_code
from ..options import TranscribeOptions
from ..search.languages import language_probs, likeliest_languages
from ..selection import ScoredText
from .aligner import WordAligner
from .ctc_heads import ctc_heads
from .cutting import Chunk
from .hallucinations import without_hallucination
from .languages import LanguageEvidence
from .word_times import in_order


class DecodedChunk(NamedTuple):
    """What became of one chunk."""

    segment: Segment
    nbest: tuple[ScoredText, ...]  # if asked for
    evidence: LanguageEvidence  # with no probabilities if the language was given


def decode_chunks(
    engine: Engine,
    system: System,
    named: Sequence[tuple[str, Chunk]],
    options: TranscribeOptions,
    told: Sequence[str] = (),
) -> list[DecodedChunk]:
    """Decodes each chunk, in its language of `told` if there are any."""
    dataset, decoded = engine.corpus.dataset_of([(name, chunk.audio) for name, chunk in named]), {}
    for rule, batch, found in decode_batches(engine, system, dataset, told):
        is_given = bool(told or engine.options.language)
        probs = [{} for _ in found] if is_given else language_probs(batch.encoded)
        languages = batch.encoded.languages or likeliest_languages(batch.encoded, probs)
        chunks = [named[row][1] for row in batch.rows]
        is_timed = options.words or any(chunk.overlaps for chunk in chunks)
        aligns_by_ctc, has_speech = is_timed and options.aligner == "auto", any(chunk.speech for chunk in chunks)
        heads = ctc_heads(batch.encoded.select(rule.needed_positions)) if aligns_by_ctc or has_speech else []
        no_speech = batch.encoded.select([rule.leader]).parts[0].encoded.no_speech() if has_speech else None
        texts = [nbest[0].tokens for nbest in found]
        for place, chunk in enumerate(chunks):
            if chunk.speech:
                chance = 0.0 if no_speech is None else float(no_speech[place])
                texts[place] = without_hallucination(rule, found[place][0], heads[place], chunk.certainty, chance)
        words: list[tuple[Word, ...]] = [()] * len(texts)
        if is_timed:
            aligner = WordAligner(batch.encoded, rule, chunks, texts)
            times = [aligner.times(place, heads[place] if aligns_by_ctc else ()) for place in range(len(chunks))]
            words = list(map(_timed_words, chunks, rated_words(batch.encoded, rule, texts), times))
        for place, (row, chunk) in enumerate(zip(batch.rows, chunks, strict=True)):
            whole = rule.detokenize(texts[place])
            text = text_of(words[place]) if chunk.overlaps else whole
            start, end = (round(float(edge), 3) for edge in chunk.span)
            agreement = agreement_of(batch.encoded, rule, place, whole) if options.agreement else None
            kept = words[place] if options.words else ()
            language = (spoken := languages[place]) and (language_code(spoken) or spoken)
            segment = Segment(start, end, text, found[place][0].score, kept, agreement, chunk.channel, language)
            if nbest := listed(rule, found[place]):
                nbest = replace(nbest[0], text=text), *nbest[1:]
            seconds = sum(stop - begin for begin, stop in chunk.speech or [chunk.span])
            decoded[row] = DecodedChunk(segment, nbest, LanguageEvidence(probs[place], seconds))
    return [decoded[row] for row in sorted(decoded)]


def _timed_words(chunk: Chunk, words: Sequence[Word], times: np.ndarray) -> tuple[Word, ...]:
    """The words with their times. Where two chunks overlap, a word belongs to the one in which its middle lies."""
    start, end = chunk.span
    kept = [at for at, middle in enumerate(times.mean(1)) if start <= middle < end or not chunk.overlaps]
    spans = zip(kept, in_order(times[kept], chunk.span).tolist() if kept else [], strict=True)
    return tuple(replace(words[at], start=span[0], end=span[1], channel=chunk.channel) for at, span in spans)
