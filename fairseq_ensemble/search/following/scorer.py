"""What a follower's model is asked: the probability of texts that it is given word by word."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple


class Query(NamedTuple):
    state: Any  # the whole words so far
    beginning: str | None  # of the next word; "" for any word, and None for the end of the text
    floor: float = -math.inf  # a score below this will not be used, and may be given as any lower one


class PartialScorer(ABC):
    """One member and one batch. A state stands for some words of one sentence, and is never changed."""

    @abstractmethod
    def start(self, sentence: int) -> Any: ...

    @abstractmethod
    def extend(self, state: Any, word: str) -> Any: ...

    @abstractmethod
    def skip(self, state: Any) -> Any:
        """Pass over a word that the member cannot write."""

    @abstractmethod
    def score(self, queries: Sequence[Query]) -> list[float]:
        """The log-probability that the member's output starts so, counted from its first word."""

    @abstractmethod
    def end_step(self) -> None:
        """What has gone unused for a whole step of the search may be freed."""


class JointScorer(PartialScorer):
    """A decoder mixed with its own CTC head."""

    def __init__(self, decoder: PartialScorer, ctc: PartialScorer, ctc_weight: float) -> None:
        self._decoder, self._ctc, self._ctc_weight = decoder, ctc, ctc_weight

    def start(self, sentence: int) -> tuple[Any, Any]:
        return self._decoder.start(sentence), self._ctc.start(sentence)

    def extend(self, state: tuple[Any, Any], word: str) -> tuple[Any, Any]:
        return self._decoder.extend(state[0], word), self._ctc.extend(state[1], word)

    def skip(self, state: tuple[Any, Any]) -> tuple[Any, Any]:
        return self._decoder.skip(state[0]), self._ctc.skip(state[1])

    def score(self, queries: Sequence[Query]) -> list[float]:
        decoded = self._decoder.score([Query(state[0], beginning) for state, beginning, _ in queries])
        aligned = self._ctc.score([Query(state[1], beginning) for state, beginning, _ in queries])
        return [own + self._ctc_weight * (other - own) for own, other in zip(decoded, aligned, strict=True)]

    def end_step(self) -> None:
        self._decoder.end_step()
