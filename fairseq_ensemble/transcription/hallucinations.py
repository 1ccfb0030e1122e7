"""Removing hallucinations: text that was made up from noise, and the loops of a decoder that has lost its place."""

from collections.abc import Sequence
from dataclasses import dataclass

from rapidfuzz.distance import LCSseq
from torch import Tensor

from ..data.vocabulary import EOS
from ..search.hypothesis import Hypothesis
from ..search.rule import Rule
from ..search.selecting import in_tokens_of
from ..text import words_only
from .ctc_heads import CtcHead

_CERTAIN_SPEECH, _SURE_SCORE, _NO_SPEECH = 0.85, -0.5, 0.3
_LEAST_SHARE_HEARD, _LEAST_SHARE_OF_A_REPEAT_HEARD = 0.3, 0.8  # of the text's letters
_LETTERS_BY_CHANCE = 1  # that even the shortest texts can share
_FEWEST_ROUNDS, _FEWEST_TOKENS = 4, 20  # of a loop
_LONGEST_BARE_LOOP = 8  # tokens that remain of a text which is only a loop


def without_hallucination(
    rule: Rule, found: Hypothesis, heads: Sequence[CtcHead], certainty: float, no_speech: float
) -> Tensor:
    """A hypothesis's tokens: none if it seems to be made up from noise, and no more than was said if it loops."""
    if not (tokens := found.tokens.tolist()[:-1]):
        return found.tokens
    text, once = words_only(rule.lexicon.text_of(tokens)), without_loops(tokens)
    keenest = max(heads, key=lambda head: len(head.text), default=None)
    heard = None if keenest is None else keenest.text
    is_only_a_loop = once != tokens and len(once) <= _LONGEST_BARE_LOOP
    if HallucinationEvidence(text, found.score, certainty, no_speech, heard, is_only_a_loop).is_hallucination:
        return found.tokens[-1:]
    if once == tokens or (heard is not None and len(heard) >= _LEAST_SHARE_OF_A_REPEAT_HEARD * len(text)):
        return found.tokens
    if keenest is not None and len(keenest.text) > len(words_only(rule.lexicon.text_of(once))):
        best_path = found.tokens.new_tensor([*keenest.tokens, EOS])  # the loop took the place of other words
        respelled = in_tokens_of(rule.lexicon, best_path, keenest.lexicon, found.tokens.new_tensor(once))
        once = respelled.tolist()[:-1][: rule.most_tokens]
    return found.tokens.new_tensor([*once, EOS])


@dataclass(frozen=True)
class HallucinationEvidence:
    """What tells whether a chunk's text was made up from noise. Its texts have no case or punctuation."""

    text: str
    score: float  # the search's
    certainty: float  # the speech detector's
    no_speech: float = 0.0  # the leader's probability of that
    heard: str | None = None  # by the CTC head that hears most, if there is one
    is_only_a_loop: bool = False

    @property
    def is_hallucination(self) -> bool:
        is_unsure = self.score < _SURE_SCORE
        if is_unsure and self.no_speech > _NO_SPEECH:
            return True
        if self.certainty >= _CERTAIN_SPEECH:
            return False
        if self.heard is None:
            return self.is_only_a_loop
        # A head may spell numbers or another script otherwise, so its own letters count while the search is sure.
        if not is_unsure:
            return len(self.heard) <= _LEAST_SHARE_HEARD * len(self.text)
        return LCSseq.similarity(self.heard, self.text) <= max(_LETTERS_BY_CHANCE, _LEAST_SHARE_HEARD * len(self.text))


def without_loops(tokens: Sequence[int]) -> list[int]:
    """Cuts each long run of one phrase to its first round."""
    kept, start = list(tokens), 0
    while start <= len(kept) - _FEWEST_TOKENS:
        for period in range(1, (len(kept) - start) // _FEWEST_ROUNDS + 1):
            end = start + period
            while end < len(kept) and kept[end] == kept[end - period]:
                end += 1
            if end - start >= max(_FEWEST_TOKENS, _FEWEST_ROUNDS * period):
                del kept[start + period : end if end == len(kept) else end - (end - start) % period]
                break
        start += 1
    return kept
