"""From chunks of recordings to segments of their transcripts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..engine.decoding import decode_batches, listed
from ..engine.engine import Engine
from ..engine.results import Segment, System, Word, text_of
from ..engine.words import agreement_of, rated_words, tokens_of_words
from ..options import TranscribeOptions
from ..selection import ScoredText
from .aligner import WordAligner
from .cutting import Chunk
from .word_times import in_order


def decode_chunks(
    engine: Engine, system: System, named: Sequence[tuple[str, Chunk]], options: TranscribeOptions
) -> list[tuple[Segment, tuple[ScoredText, ...]]]:
    """The segment of each chunk, with its n-best list if that was asked for."""
    dataset, decoded = engine.corpus.dataset_of([(name, chunk.audio) for name, chunk in named]), {}
    for rule, batch, found in decode_batches(engine, system, dataset):
        chunks = [named[row][1] for row in batch.rows]
        aligner = WordAligner(batch.encoded, rule, chunks)
        texts = [
            aligner.without_hallucination(place, nbest[0]) if chunks[place].speech else nbest[0].tokens
            for place, nbest in enumerate(found)
        ]
        words: list[tuple[Word, ...]] = [()] * len(texts)
        if options.words or any(chunk.overlaps for chunk in chunks):
            split = [tokens_of_words(tokens, rule.detokenize) for tokens in texts]
            times = aligner.times(texts, split, uses_ctc=options.aligner == "auto")
            words = list(map(_timed_words, chunks, rated_words(batch.encoded, rule, texts), times))
        for place, (row, chunk) in enumerate(zip(batch.rows, chunks, strict=True)):
            whole = rule.detokenize(texts[place])
            text = text_of(words[place]) if chunk.overlaps else whole
            start, end = (round(float(edge), 3) for edge in chunk.span)
            agreement = agreement_of(batch.encoded, rule, place, whole) if options.agreement else None
            kept = words[place] if options.words else ()
            segment = Segment(start, end, text, found[place][0].score, kept, agreement, chunk.channel)
            nbest = listed(rule, found[place])
            decoded[row] = segment, (replace(nbest[0], text=text), *nbest[1:]) if nbest else ()
    return [decoded[row] for row in sorted(decoded)]


def _timed_words(chunk: Chunk, words: Sequence[Word], times: np.ndarray) -> tuple[Word, ...]:
    """Where two chunks overlap, a word belongs to the one in which its middle lies."""
    middles = times.mean(1)
    kept = (
        np.flatnonzero((chunk.span[0] <= middles) & (middles < chunk.span[1]))
        if chunk.overlaps
        else np.arange(len(words))
    )
    spans = in_order(times[kept], chunk.span).tolist() if len(kept) else []
    return tuple(
        replace(words[at], start=start, end=end, channel=chunk.channel)
        for at, (start, end) in zip(kept.tolist(), spans, strict=True)
    )
