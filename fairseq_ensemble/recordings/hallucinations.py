"""Removing hallucinations: text that was made up from noise, and the loops of a decoder that has lost its place."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rapidfuzz.distance import LCSseq

from ..data.vocabulary import EOS
from ..features import Audio
from ..members.token_set import TokenSet
from ..search.beam.selecting import in_tokens_of
from ..search.consensus.wording import tokens_by_word
from ..search.hypothesis import Hypothesis
from ..search.setup import DecodingSetup
from ..search.words import WordEvidence, as_words, word_of_each_token
from ..support.text import has_letters, words_only
from .ctc_heads import CtcHead
from .cutting import Chunk

# The VAD's mean probability over a chunk's speech. It is unsure below the first, and very unsure below the second.
CERTAIN_SPEECH, LIKELY_SPEECH = 0.85, 0.75
_SURE_SCORE = -0.5  # the search is unsure of a text whose mean log-probability for a token is lower
# Whisper's probability of no speech counts from the first where the VAD is unsure, and elsewhere from the second.
_NO_SPEECH, _SURELY_NO_SPEECH = 0.3, 0.6
_QUIET_SHARE, _QUIET_FRAMES = 0.1, 12  # of the loudest 10 ms, and for how many of those, between two rounds
_LEAST_SHARE_HEARD, _LEAST_SHARE_OF_A_REPEAT_HEARD = 0.3, 0.8  # of the text's letters
_LETTERS_BY_CHANCE = 1  # that even the shortest texts can share
_FEWEST_ROUNDS, _FEWEST_TOKENS = 4, 20  # of a loop
_LONGEST_BARE_LOOP = 8  # tokens that remain of a text which is only a loop


# For a word that only a CTC head wrote, in place of a loop.
_UNVOTED = WordEvidence(draft_log_probs=(math.log(0.5),))


def without_hallucination(
    setup: DecodingSetup, found: Hypothesis, heads: Sequence[CtcHead], chunk: Chunk, no_speech: float
) -> Hypothesis:
    """A hypothesis with no text if it seems to be made up from noise, and with no more than was said if it loops."""
    tokens, token_set = found.tokens.tolist()[:-1], setup.token_set
    if not (tokens or found.words):
        return found
    text, kept = words_only(setup.text_of(found)), outside_loops(tokens)
    unlooped = [tokens[index] for index in kept]
    longest_ctc_output = max(heads, key=lambda head: len(head.text), default=None)
    ctc_text = None if longest_ctc_output is None else longest_ctc_output.text
    is_only_a_loop = unlooped != tokens and len(unlooped) <= _LONGEST_BARE_LOOP
    evidence = HallucinationEvidence(
        text, found.score, chunk.certainty, no_speech, ctc_text, is_only_a_loop, is_unshared(found)
    )
    if evidence.may_be_repeated and (rounds := count_bursts(chunk.audio)) >= _FEWEST_ROUNDS:
        return _shortened(token_set, found, range(_tokens_in_rounds(token_set, tokens, rounds)))
    if evidence.is_hallucination:
        return _shortened(token_set, found, [])
    if unlooped == tokens or (ctc_text is not None and len(ctc_text) >= _LEAST_SHARE_OF_A_REPEAT_HEARD * len(text)):
        return found
    if longest_ctc_output is None or len(longest_ctc_output.text) <= len(words_only(token_set.text_of(unlooped))):
        return _shortened(token_set, found, kept)
    # The loop took the place of other words, so the CTC head's text is written.
    best_path = found.tokens.new_tensor([*longest_ctc_output.tokens, EOS])
    respelled = in_tokens_of(token_set, best_path, longest_ctc_output.token_set, found.tokens.new_tensor(unlooped))
    tokens = respelled.tolist()[:-1][: setup.most_tokens]
    words = tuple(word._replace(evidence=_UNVOTED) for word in as_words(token_set, tokens, [0.0] * len(tokens)))
    ended = found.tokens.new_tensor([*tokens, EOS])
    return replace(found, tokens=ended, words=None if found.words is None else words, decisions=())


def is_unshared(found: Hypothesis) -> bool:
    """Whether a consensus has no word that is in most of the drafts."""
    return max((word.evidence.agreement for word in found.words or ()), default=1) <= 0.5


def _shortened(token_set: TokenSet, found: Hypothesis, kept: Sequence[int]) -> Hypothesis:
    """A hypothesis with only the tokens at some indices, and with only those tokens' words."""
    tokens = found.tokens.tolist()[:-1]
    ended = found.tokens.new_tensor([*(tokens[index] for index in kept), EOS])
    if found.words is None:
        return replace(found, tokens=ended, decisions=())  # those on terms were about the longer text
    words = []
    for word, indices in zip(found.words, tokens_by_word(found.words, tokens, token_set), strict=True):
        remaining = [index for index in indices if index in kept]
        if kept and remaining == indices:
            words.append(word)
        elif text := token_set.text_of(tokens[index] for index in remaining):
            words.append(word._replace(text=text, attached=word.attached or remaining[0] != indices[0]))
    return replace(found, tokens=ended, words=tuple(words))


@dataclass(frozen=True)
class HallucinationEvidence:
    """What tells whether a chunk's text was made up from noise. Its texts have no case or punctuation.

    One sign never drops a text. Where the VAD is certain of speech, the search must be unsure and the leader must
    also find no speech. Elsewhere the VAD's doubt is the first sign, and any of these is the second:

    - the search is unsure, and the leader finds no speech;
    - the VAD is very unsure, and no word is in most of the drafts;
    - the CTC head that wrote most has little of the text, or without a head, the text is only a loop.
    """

    text: str
    score: float  # the search's
    certainty: float  # the speech detector's
    no_speech: float = 0.0  # the leader's probability of that
    ctc_text: str | None = None  # of the CTC head that wrote most, if there is one
    is_only_a_loop: bool = False
    is_unshared: bool = False  # none of its words is in most of the drafts

    @property
    def may_be_repeated(self) -> bool:
        """Whether it is a loop that only the audio can confirm, and nothing speaks against that."""
        is_sure = self.score >= _SURE_SCORE and self.no_speech <= _NO_SPEECH and self.certainty >= LIKELY_SPEECH
        is_heard_in_part = self.ctc_text is None or 0 < len(self.ctc_text) < _LEAST_SHARE_OF_A_REPEAT_HEARD * len(
            self.text
        )
        return self.is_only_a_loop and is_heard_in_part and is_sure

    @property
    def is_hallucination(self) -> bool:
        is_unsure = self.score < _SURE_SCORE
        if self.certainty >= CERTAIN_SPEECH:
            return is_unsure and self.no_speech > _SURELY_NO_SPEECH
        if (is_unsure and self.no_speech > _NO_SPEECH) or (self.is_unshared and self.certainty < LIKELY_SPEECH):
            return True
        if self.ctc_text is None:
            return self.is_only_a_loop
        # A head may spell numbers or another script otherwise, so its own letters count while the search is sure.
        if not is_unsure:
            return len(self.ctc_text) <= _LEAST_SHARE_HEARD * len(self.text)
        return LCSseq.similarity(self.ctc_text, self.text) <= max(
            _LETTERS_BY_CHANCE, _LEAST_SHARE_HEARD * len(self.text)
        )


def count_bursts(audio: Audio) -> int:
    """The number of loud spans with a moment's quiet between. The VAD's probability falls off over a repeated word."""
    hop = audio.sample_rate // 100
    levels = audio.samples[: len(audio.samples) // hop * hop].reshape(-1, hop).square().mean(1).sqrt()
    loud = (levels > _QUIET_SHARE * levels.max()).nonzero()[:, 0]
    return 1 + int((loud.diff() > _QUIET_FRAMES).sum())


def _tokens_in_rounds(token_set: TokenSet, tokens: list[int], rounds: int) -> int:
    words = words_only(token_set.text_of(tokens)).split()
    period = next((size for size in range(1, len(words)) if words[size:-1] == words[: -size - 1]), len(words))
    kept = tokens[: bisect_left(word_of_each_token(token_set, tokens), rounds * period)]
    while len(kept) < len(tokens) and kept and not has_letters(token_set.pieces[kept[-1]]):
        kept.pop()  # the comma before a round that was not said
    return len(kept)


def outside_loops(tokens: Sequence[int]) -> list[int]:
    """The indices of the tokens that remain when each long run of one phrase is cut to its first round."""
    kept, start = list(range(len(tokens))), 0
    while start <= len(kept) - _FEWEST_TOKENS:
        for period in range(1, (len(kept) - start) // _FEWEST_ROUNDS + 1):
            end = start + period
            while end < len(kept) and tokens[kept[end]] == tokens[kept[end - period]]:
                end += 1
            if end - start >= max(_FEWEST_TOKENS, _FEWEST_ROUNDS * period):
                del kept[start + period : end if end == len(kept) else end - (end - start) % period]
                break
        start += 1
    return kept
