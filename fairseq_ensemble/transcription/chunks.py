"""From pieces of recordings to segments of their transcripts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from torch import Tensor

from ..analysis.error_rates import count_errors
from ..analysis.normalizers import Normalizer
from ..engine import inputs
from ..engine.engine import Runner
from ..engine.results import Segment, System, Word, text_of
from ..engine.words import tokens_of_words
from ..search.drafts import hearings_of
from ..selection import ScoredText
from ..text import split_words, words_only
from .aligner import Listener
from .cutting import Piece
from .word_times import in_order


@dataclass(frozen=True)
class ExtraPasses:
    """Each of these takes another pass."""

    words: bool = True
    agreement: bool = False
    aligner: str = "auto"  # or attention


def decode_pieces(
    runner: Runner, system: System, named: Sequence[tuple[str, Piece]], passes: ExtraPasses
) -> list[tuple[Segment, tuple[ScoredText, ...]]]:
    """Each with its n-best list, if that was asked for."""
    dataset, decoded = runner.medium.dataset_of([(name, piece.audio) for name, piece in named]), {}
    for generator, batch, found in inputs.search(runner, system, dataset):
        pieces, best = [named[row][1] for row in batch.rows], [n_best[0] for n_best in found.hypotheses]
        listener = Listener(batch.encoded, generator, pieces)
        detokenize = partial(runner.medium.detokenize, lexicon=generator.lexicon)
        texts: list[Tensor] = [
            listener.without_invention(place, own) if pieces[place].speech else own.tokens
            for place, own in enumerate(best)
        ]
        words: list[tuple[Word, ...]] = [()] * len(texts)
        if passes.words or any(piece.overlaps for piece in pieces):
            times = listener.times(texts, [tokens_of_words(own, detokenize) for own in texts], passes.aligner == "auto")
            words = list(map(_own_words, pieces, inputs.rated_words(runner, generator, batch.encoded, texts), times))
        for place, (row, piece) in enumerate(zip(batch.rows, pieces, strict=True)):
            whole = detokenize(texts[place])
            text = text_of(words[place]) if piece.overlaps else whole
            start, end = (round(float(own), 3) for own in piece.own)
            segment = Segment(
                start, end, text, best[place].score, words[place] if passes.words else (), channel=piece.channel
            )
            if passes.agreement:
                alone = [hearings_of(batch.encoded, member)[place].text for member in generator.needed_members]
                segment = replace(segment, agreement=agreement_of(whole, alone, runner.lineup.normalize))
            nbest = found.nbest[place]
            decoded[row] = segment, (replace(nbest[0], text=text), *nbest[1:]) if nbest else ()
    return [decoded[row] for row in sorted(decoded)]


def agreement_of(text: str, alone: Sequence[str], normalize: Normalizer) -> float:
    """One minus the word error rate of the members' own texts, if `text` is right."""
    plain, *others = (" ".join(split_words(words_only(normalize(own)))) for own in (text, *alone))
    errors = count_errors([plain] * len(others), others).errors.mean()
    return max(0.0, 1 - float(errors) / max(1, len(plain.split())))


def _own_words(piece: Piece, words: Sequence[Word], times: np.ndarray) -> tuple[Word, ...]:
    """Where two pieces overlap, a word belongs to the one in which its middle lies."""
    middles = times.mean(1)
    kept = (
        np.flatnonzero((piece.own[0] <= middles) & (middles < piece.own[1]))
        if piece.overlaps
        else np.arange(len(words))
    )
    spans = in_order(times[kept], piece.own).tolist() if len(kept) else []
    return tuple(
        replace(words[at], start=start, end=end, channel=piece.channel)
        for at, (start, end) in zip(kept.tolist(), spans, strict=True)
    )
