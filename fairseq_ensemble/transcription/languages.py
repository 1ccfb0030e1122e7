"""The language of a chunk among its neighbours. One short chunk cannot change it, and a long one or two can."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ..members.capabilities import LanguageProbs

_ENOUGH_SECONDS, _ENOUGH_PROBABILITY = 4.0, 0.8


class LanguageEvidence(NamedTuple):
    """What one chunk says of its language, and from how much speech."""

    probs: LanguageProbs
    seconds: float

    @property
    def likeliest(self) -> str | None:
        return max(self.probs, key=self.probs.__getitem__, default=None)

    @property
    def is_enough(self) -> bool:
        return self.seconds >= _ENOUGH_SECONDS and max(self.probs.values(), default=0) >= _ENOUGH_PROBABILITY


def language_among(chunk: LanguageEvidence, neighbours: Sequence[LanguageEvidence]) -> str | None:
    """The language to give a chunk, with those before and after it. None leaves it as it was decoded."""
    if not chunk.probs or not neighbours or chunk.is_enough:
        return None
    seconds: Counter[str] = Counter()
    agreeing = [neighbour for neighbour in neighbours if neighbour.likeliest == chunk.likeliest]
    for evidence in (chunk, *(agreeing or neighbours)):
        seconds.update({code: prob * evidence.seconds for code, prob in evidence.probs.items()})
    ((language, most),) = seconds.most_common(1)
    return language if most > seconds.total() / 2 else None
