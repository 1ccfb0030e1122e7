"""From chunks of recordings to segments of their transcripts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..combiners import Dispute
from ..engine.decoding import decode_batches, listed, passages_of
from ..engine.engine import Engine
from ..engine.results import Passage, Segment, System, Word, text_of
from ..engine.words import agreement_of, rated_words, unrated_words
from ..features.voice import Span
from ..members.languages import language_code
from ..options import TranscribeOptions
from ..search.consensus.disputes import describe_disputes
from ..search.encoded import Encoded
from ..search.hypothesis import Hypotheses
from ..search.languages import language_probs, likeliest_languages
from ..search.pipeline import scored_networks
from ..search.setup import DecodingSetup
from ..selection import ScoredText
from ..support.text import is_hesitation, words_only
from .ctc_heads import ctc_heads
from .cutting import Chunk
from .hallucinations import LIKELY_SPEECH, is_unshared, without_hallucination
from .lost_speech import chunks_for, gaps_in, in_time, is_new
from .neighbours import LanguageEvidence, language_among
from .word_times import WordAligner, in_order

_RETRIES = 2  # of speech that got no words


@dataclass
class DecodedChunk:
    """What became of one chunk. Its words are timed whether or not they were asked for."""

    segment: Segment
    nbest: tuple[ScoredText, ...]  # if asked for
    evidence: LanguageEvidence  # with no probabilities if the language was given
    recovered: list[Segment] = field(default_factory=list)  # from speech that the first try gave no words
    unwritten: list[Segment] = field(default_factory=list)  # likewise, but only a hesitation or a neighbour's word
    unheard: list[Span] = field(default_factory=list)
    is_unshared: bool = False  # none of its words is in most of the drafts
    passages: list[Passage] = field(default_factory=list)  # if asked for
    disputes: list[Dispute] = field(default_factory=list)

    @property
    def segments(self) -> list[Segment]:
        """Those that have text, in the order of time."""
        return [_with_whole_phrases(segment) for segment in in_time(self.segment, self.recovered) if segment.text]

    def add_retried(self, retried: "DecodedChunk") -> None:
        """Takes in what was found in some of its speech that got no words at first."""
        found = retried.segments
        new = [part for part in found if is_new(part, [self.segment])]
        words = [word.text for part in found for word in part.words]
        is_answer = "mhm" in map(words_only, words)  # it means yes, though it is spelled like a hesitation
        if (is_hesitation(" ".join(words)) and not is_answer) or (len(words) == 1 and not new):
            self.unwritten += found
        elif not retried.is_unshared:  # members that found nothing, and now share no word, only guess
            self.recovered += new
            if new:
                self.passages += retried.passages
                self.disputes += retried.disputes


def _with_whole_phrases(segment: Segment) -> Segment:
    """Drops each alternative for several words that a cut has parted."""
    words = []
    for index, word in enumerate(segment.words):
        whole = tuple(other for other in word.phrase_alternatives if index + other.words <= len(segment.words))
        words.append(replace(word, phrase_alternatives=whole))
    return replace(segment, words=tuple(words))


def decode_chunks(
    engine: Engine,
    system: System,
    named: Sequence[tuple[str, Chunk]],
    options: TranscribeOptions,
    languages_given: Sequence[str] = (),
    retries: int = _RETRIES,
) -> list[DecodedChunk]:
    """Decodes each chunk, in any language that is given for it, and then any speech in it that got no words."""
    dataset = engine.corpus.dataset_of([(name, chunk.audio) for name, chunk in named])
    dataset.origins = [
        origin if chunk.is_whole and not chunk.channel else origin.part(chunk.start, chunk.channel)
        for origin, (_, chunk) in zip(dataset.origins, named, strict=True)
    ]
    by_row: dict[int, DecodedChunk] = {}
    for setup, batch, found in decode_batches(engine, system, dataset, languages_given):
        chunks = [named[row][1] for row in batch.rows]
        by_row |= dict(zip(batch.rows, _decode_batch(batch.encoded, setup, found, chunks, options), strict=True))
        del batch  # or it would be held while the next is encoded
    decoded = [by_row[row] for row in range(len(named))]
    to_retry = [
        (row, (name, part))
        for row, (name, chunk) in enumerate(named if retries else ())
        for gap in gaps_in(chunk, [decoded[row].segment])
        for part in chunks_for(chunk, gap)
    ]
    if to_retry:
        rows, parts = zip(*to_retry, strict=True)
        languages = [languages_given[row] for row in rows] if languages_given else ()
        retried = decode_chunks(engine, system, parts, options, languages, retries - 1)
        for row, part, result in zip(rows, parts, retried, strict=True):
            language = language_among(result.evidence, [decoded[row].evidence])
            if result.segment.text and language and depends_on_language(engine, result.segment.language, language):
                (result,) = decode_chunks(engine, system, [part], options, [language], retries=0)
            decoded[row].add_retried(result)
    for (_, chunk), result in zip(named, decoded, strict=True):
        if result.segments or chunk.certainty >= LIKELY_SPEECH:  # or it was a noise that misled the detector
            result.unheard = gaps_in(chunk, [*result.segments, *result.unwritten])
    return decoded


def depends_on_language(engine: Engine, old: str | None, new: str) -> bool:
    """Whether a chunk that was decoded in one language could get another text in a new one."""
    specs = engine.spec.members
    return old != new and any(spec.traits.detects_language or spec.knows(old) != spec.knows(new) for spec in specs)


def _decode_batch(
    encoded: Encoded, setup: DecodingSetup, found: Hypotheses, chunks: Sequence[Chunk], options: TranscribeOptions
) -> Iterator[DecodedChunk]:
    probs = [{} for _ in found] if encoded.is_language_given else language_probs(encoded)
    languages = encoded.languages or likeliest_languages(encoded, probs)
    best, has_speech = [nbest[0] for nbest in found], any(chunk.speech for chunk in chunks)
    if is_timed := options.words or has_speech or options.style == "clean":
        heads = ctc_heads(encoded.select(setup.needed_positions))
        capabilities = encoded.part_of(setup.first_to_run).capabilities
        no_speech = capabilities.no_speech() if has_speech and capabilities.no_speech else None
        for row, chunk in enumerate(chunks):
            if chunk.speech:
                chance = 0.0 if no_speech is None else float(no_speech[row])
                best[row] = without_hallucination(setup, best[row], heads[row], chunk, chance)
        aligner = WordAligner(encoded, setup, chunks, best)
        times = [aligner.times(row, heads[row] if options.aligner == "auto" else ()) for row in range(len(chunks))]
        kept = [[first, *nbest[1:]] for first, nbest in zip(best, found, strict=True)]
        rated = rated_words(encoded, setup, kept) if options.words else [unrated_words(setup, each) for each in best]
    passages = passages_of(encoded, setup, best) if options.explain else []
    for row, chunk in enumerate(chunks):
        whole = setup.text_of(best[row])
        words = _timed_words(chunk, rated[row], times[row]) if is_timed else ()
        text = text_of(words) if chunk.overlaps else whole
        start, end = (round(float(edge), 3) for edge in chunk.span)
        agreement = agreement_of(encoded, setup, row, whole) if options.agreement else None
        language = (spoken := languages[row]) and (language_code(spoken) or spoken)
        segment = Segment(start, end, text, best[row].score, words, agreement, chunk.channel, language)
        seconds = sum(stop - begin for begin, stop in chunk.speech or [chunk.span])
        explained = [replace(passage, start=start) for passage in passages[row : row + 1] if text]
        nbest, evidence = listed(setup, found[row]), LanguageEvidence(probs[row], seconds)
        decoded = DecodedChunk(segment, nbest, evidence, is_unshared=is_unshared(best[row]), passages=explained)
        if setup.is_consensus and text:
            disputes = describe_disputes(setup, scored_networks(encoded, setup).networks[row])
            decoded.disputes = [one for one in disputes if not chunk.overlaps or start <= one.start < end]
        yield decoded


def _timed_words(chunk: Chunk, words: Sequence[Word], times: np.ndarray) -> tuple[Word, ...]:
    """The words with their times. Where two chunks overlap, a word belongs to the one in which its middle lies."""
    start, end = chunk.span
    kept = [index for index, middle in enumerate(times.mean(1)) if start <= middle < end or not chunk.overlaps]
    spans = zip(kept, in_order(times[kept], chunk.span).tolist() if kept else [], strict=True)
    return tuple(replace(words[index], start=span[0], end=span[1], channel=chunk.channel) for index, span in spans)
