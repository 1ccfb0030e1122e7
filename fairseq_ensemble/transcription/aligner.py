"""When a batch's words were said, by the members' CTC heads or else by the leader's frames or attention."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import TypeVar

import numpy as np
from torch import Tensor

from ..engine.words import tokens_of_words, without_punctuation
from ..members.capabilities import TokenFrames
from ..members.lexicon import Lexicon
from ..search.encoded import Encoded, EncodedPart
from ..search.following.spelling import speller_between
from ..search.rule import Rule
from ..text import has_letters
from .ctc_heads import CtcHead
from .cutting import Chunk
from .word_times import attention_times, ctc_times, frame_seconds, spread_times, transducer_times, without_pauses

Answer = TypeVar("Answer")


class WordAligner:
    """Times the words of one batch, which has a chunk and a text for each row."""

    def __init__(self, encoded: Encoded, rule: Rule, chunks: Sequence[Chunk], texts: Sequence[Tensor]) -> None:
        self._rule, self._chunks, self._texts = rule, chunks, texts
        is_waiting = rule.first_to_run != rule.leader  # a leader on demand has run on some rows, or on none
        source, rows = encoded.later.get(rule.leader, (encoded, ())) if is_waiting else (encoded, range(len(texts)))
        self._leader, self._rows = source.select([rule.leader]), rows

    def times(self, row: int, heads: Sequence[CtcHead]) -> np.ndarray:
        """The start and end of each word of one text, [words, 2], in the recording's time."""
        words, places = tokens_of_words(self._texts[row], self._rule.detokenize)
        if not words:
            return np.zeros((0, 2))
        # A token can hold several Chinese words, which then share its time.
        groups = [[word for word, _ in run] for _, run in groupby(zip(words, places, strict=True), itemgetter(1))]
        spans = self._align(row, list(map("".join, groups)), [key for key, _ in groupby(places)], heads)
        return np.concatenate(list(map(spread_times, groups, spans)))

    def _align(self, row: int, words: list[str], places: list[list[int]], heads: Sequence[CtcHead]) -> np.ndarray:
        chunk, tokens = self._chunks[row], self._texts[row]
        seconds = len(chunk.audio.samples) / chunk.audio.sample_rate
        said = without_punctuation(places, tokens, self._rule.lexicon.pieces)
        aligned = [
            ctc_times(head.probs, self._spell(head.lexicon, tokens, words, said), seconds, head.lexicon.pieces)
            for head in heads
        ]
        if any(aligned):
            return chunk.start + max(filter(None, aligned), key=itemgetter(1))[0]
        if row in self._token_frames:
            return chunk.start + transducer_times(self._token_frames[row], said, seconds)
        if row in self._attention and (times := self._by_attention(self._attention[row], said, seconds)) is not None:
            return without_pauses(chunk.start + times, words, chunk.speech)
        return spread_times(words, (chunk.speech[0][0], chunk.speech[-1][1]) if chunk.speech else chunk.span)

    @cached_property
    def _token_frames(self) -> dict[int, TokenFrames]:
        return self._by_row(lambda part, texts: part.encoded.token_frames(texts))

    @cached_property
    def _attention(self) -> dict[int, Tensor]:
        if not self._leader.parts or not self._leader.members[0].spec.has_decoder:
            return {}
        return self._by_row(lambda part, texts: part.encoded.attention_along(texts))

    def _by_row(self, ask: Callable[[EncodedPart, list[Tensor]], list[Answer] | None]) -> dict[int, Answer]:
        answers = ask(self._leader.parts[0], [self._texts[row] for row in self._rows]) if self._rows else None
        return dict(zip(self._rows, answers, strict=True)) if answers else {}

    def _by_attention(self, attention: Tensor, places: list[list[int]], seconds: float) -> np.ndarray | None:
        if step := self._leader.members[0].spec.traits.position_seconds:
            return attention_times(attention[:, : round(seconds / step)], places, step)
        heard = attention[:, : int(attention.sum(0).nonzero().max()) + 1]  # the rest is the batch's padding
        return attention_times(heard, places, frame_seconds(seconds, heard.size(1)))

    def _spell(self, lexicon: Lexicon, tokens: Tensor, words: list[str], places: list[list[int]]) -> list[list[int]]:
        """Each word's tokens in a head's lexicon."""
        if lexicon is self._rule.lexicon:
            return [tokens[word_places].tolist() for word_places in places]
        speller, spellings = speller_between(self._rule.lexicon, lexicon), []
        for index, word in enumerate(words):
            ways = speller.spell(word, index == 0, True, False)
            parts = () if any(way.skips for way in ways) else ways[0].words  # a number can be said in many ways
            ids = [token for part in parts for token in lexicon.word_tokens(part, False)]
            spellings.append(ids[1:] if len(ids) > 1 and not has_letters(lexicon.pieces[ids[0]]) else ids)
        return spellings
