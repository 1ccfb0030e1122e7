"""Whether a piece's text was made up from noise. No one sign is enough, since a member can also fail on real speech."""

from dataclasses import dataclass

from rapidfuzz.distance import LCSseq

_CERTAIN_SPEECH, _SURE_SCORE, _NO_SPEECH = 0.85, -0.5, 0.3
_LEAST_SHARE_HEARD = 0.3  # of the text's letters
_LETTERS_BY_CHANCE = 1  # that even the shortest texts can share


@dataclass(frozen=True)
class Signs:
    """Texts have no case or punctuation."""

    text: str
    score: float  # the search's
    certainty: float  # the speech detector's
    no_speech: float = 0.0  # the leader's probability of that
    heard: str | None = None  # by the CTC head that hears most, if there is one
    is_only_a_loop: bool = False

    @property
    def is_invented(self) -> bool:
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
