"""One batch of chunks after the search: what its members can tell of invented words, and of when words were said."""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..data.vocabulary import BLANK, EOS
from ..engine.words import without_punctuation
from ..members import Member
from ..search.encoded import Encoded, EncodedPart
from ..search.following.spelling import speller_between
from ..search.hypothesis import Hypothesis
from ..search.rule import Rule
from ..search.selecting import in_tokens_of
from ..text import has_letters, words_only
from .cutting import Chunk
from .hallucinations import HallucinationEvidence, without_loops
from .word_times import attention_times, ctc_times, frame_seconds, spread_times, without_pauses

_LONGEST_BARE_LOOP = 8  # tokens that remain of a text which is only a loop
_LEAST_SHARE_OF_A_REPEAT_HEARD = 0.8


class _Head(NamedTuple):
    member: Member
    probs: Tensor  # [frames, vocabulary]

    @property
    def tokens(self) -> list[int]:
        return [token for token in self.probs.argmax(1).unique_consecutive().tolist() if token not in (BLANK, EOS)]

    @property
    def text(self) -> str:
        return words_only(self.member.lexicon.text_of(self.tokens))


class WordAligner:
    def __init__(self, encoded: Encoded, rule: Rule, chunks: Sequence[Chunk]) -> None:
        self._encoded, self._rule, self._chunks = encoded, rule, chunks
        self._lexicon = rule.lexicon

    def without_hallucination(self, sentence: int, found: Hypothesis) -> Tensor:
        """Its tokens: none if it seems to be made up from noise, and no more than was said if it loops."""
        tokens, heads, chunk = found.tokens.tolist()[:-1], self._heads[sentence], self._chunks[sentence]
        if not tokens:
            return found.tokens
        text, once = words_only(self._lexicon.text_of(tokens)), without_loops(tokens)
        keenest = max(heads, key=lambda own: len(own.text), default=None)
        signs = HallucinationEvidence(
            text,
            found.score,
            chunk.certainty,
            no_speech=self._no_speech[sentence],
            heard=None if keenest is None else keenest.text,
            is_only_a_loop=once != tokens and len(once) <= _LONGEST_BARE_LOOP,
        )
        if signs.is_hallucination:
            return found.tokens[-1:]
        if once == tokens or (keenest is not None and len(keenest.text) >= _LEAST_SHARE_OF_A_REPEAT_HEARD * len(text)):
            return found.tokens
        if keenest is not None and len(keenest.text) > len(words_only(self._lexicon.text_of(once))):
            heard = found.tokens.new_tensor([*keenest.tokens, EOS])  # the loop took the place of other words
            respelled = in_tokens_of(self._lexicon, heard, keenest.member.lexicon, found.tokens.new_tensor(once))
            once = respelled.tolist()[:-1][: self._rule.most_tokens]
        return found.tokens.new_tensor([*once, EOS])

    def times(
        self, texts: Sequence[Tensor], split: Sequence[tuple[list[str], list[list[int]]]], uses_ctc: bool = True
    ) -> list[np.ndarray]:
        """In the recordings' time. `split` has each text's words, and the places of their tokens."""
        # A token can hold several Chinese words, which then share its time.
        groups = [
            [[word for word, _ in run] for _, run in groupby(zip(*pair, strict=True), itemgetter(1))] for pair in split
        ]
        merged = [
            (list(map("".join, runs)), [key for key, _ in groupby(places)])
            for runs, (_, places) in zip(groups, split, strict=True)
        ]
        return [
            np.concatenate([np.zeros((0, 2)), *map(spread_times, runs, spans)])
            for runs, spans in zip(groups, self._times_of_groups(texts, merged, uses_ctc), strict=True)
        ]

    def _times_of_groups(
        self, texts: Sequence[Tensor], split: Sequence[tuple[list[str], list[list[int]]]], uses_ctc: bool
    ) -> list[np.ndarray]:
        found, attention = [], None
        for sentence, (chunk, tokens, (words, places)) in enumerate(zip(self._chunks, texts, split, strict=True)):
            seconds = len(chunk.audio.samples) / chunk.audio.sample_rate
            said = without_punctuation(places, tokens, self._lexicon.pieces)
            heads = self._heads[sentence] if words and uses_ctc else []
            aligned = [ctc_times(own.probs, self._spell(own.member, tokens, words, said), seconds) for own in heads]
            if not words or any(aligned):
                best = max(filter(None, aligned), key=lambda own: own[1], default=(np.zeros((0, 2)),))
                found.append(chunk.start + best[0])
                continue
            if attention is None:
                attention = (self._leader.encoded.attention_along(texts) if self._has_decoder else None) or []
            times = self._by_attention(attention[sentence], said, seconds) if attention else None
            spoken = (chunk.speech[0][0], chunk.speech[-1][1]) if chunk.speech else chunk.span
            found.append(
                spread_times(words, spoken) if times is None else without_pauses(chunk.start + times, chunk.speech)
            )
        return found

    def _by_attention(self, attention: Tensor, places: list[list[int]], seconds: float) -> np.ndarray | None:
        if step := self._leader.members[0].spec.traits.position_seconds:
            return attention_times(attention[:, : round(seconds / step)], places, step)
        heard = attention[:, : int(attention.sum(0).nonzero().max()) + 1]  # the rest is the batch's padding
        return attention_times(heard, places, frame_seconds(seconds, heard.size(1)))

    def _spell(self, member: Member, tokens: Tensor, words: list[str], places: list[list[int]]) -> list[list[int]]:
        if member.lexicon is self._lexicon:
            return [tokens[own].tolist() for own in places]
        speller, spellings = speller_between(self._lexicon, member.lexicon), []
        for index, word in enumerate(words):
            spelling, *_ = options = speller.spell(word, index == 0, True, False)
            parts = () if any(own.skips for own in options) else spelling.words  # a number can be said in many ways
            own = [token for part in parts for token in member.lexicon.word_tokens(part, False)]
            spellings.append(own[1:] if len(own) > 1 and not has_letters(member.lexicon.pieces[own[0]]) else own)
        return spellings

    @cached_property
    def _leader(self) -> EncodedPart:
        return self._encoded.select([self._rule.leader]).parts[0]

    @property
    def _has_decoder(self) -> bool:
        return self._leader.members[0].spec.has_decoder

    @cached_property
    def _no_speech(self) -> list[float]:
        chances = self._leader.encoded.no_speech()
        return [0.0] * len(self._chunks) if chances is None else chances.tolist()

    @cached_property
    def _heads(self) -> list[list[_Head]]:
        """For each sentence, of the members that have run."""
        heads: list[list[_Head]] = [[] for _ in self._chunks]
        for part in self._encoded.select(self._rule.needed_positions).parts:
            if all(member.spec.has_ctc_head for member in part.members):
                probs, lengths = part.ctc or part.encoded.ctc_probs()
                for sentence, length in enumerate(lengths.tolist()):
                    heads[sentence] += map(_Head, part.members, probs[:, sentence, :length])
        return heads
