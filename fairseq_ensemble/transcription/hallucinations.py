"""Signs that a chunk's text was made up from noise, and the loops of a decoder that has lost its place."""

from collections.abc import Sequence
from dataclasses import dataclass

from rapidfuzz.distance import LCSseq

_CERTAIN_SPEECH, _SURE_SCORE, _NO_SPEECH = 0.85, -0.5, 0.3
_LEAST_SHARE_HEARD = 0.3  # of the text's letters
_LETTERS_BY_CHANCE = 1  # that even the shortest texts can share
_FEWEST_ROUNDS, _FEWEST_TOKENS = 4, 20


@dataclass(frozen=True)
class HallucinationEvidence:
    """Texts have no case or punctuation."""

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
    """Each long run of one phrase is cut to its first round."""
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
