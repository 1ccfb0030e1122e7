"""What a follower's model is asked: the probability of texts that it is given word by word."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

State = TypeVar("State")


class Query(NamedTuple):
    """A question for a scorer: how likely is a text that starts so?"""

    state: Any  # the whole words so far
    beginning: str | None  # of the next word; "" for any word, and None for the end of the text
    floor: float = -math.inf  # a score below this will not be used, and may be given as any lower one


class PartialScorer(ABC, Generic[State]):
    """Scores texts word by word, for one member and batch. A state is some words of a sentence, and never changes."""

    @abstractmethod
    def start(self, sentence: int) -> State:
        """The state before a sentence's first word."""

    @abstractmethod
    def extend(self, state: State, word: str) -> State:
        """The state after one more word."""

    @abstractmethod
    def skip(self, state: State) -> State:
        """The state after passing over a word that the member cannot write."""

    @abstractmethod
    def score(self, queries: Sequence[Query]) -> list[float]:
        """The log-probability that the member's output starts so, counted from its first word."""

    @abstractmethod
    def end_step(self) -> None:
        """Frees what has gone unused for a whole step of the search."""


class JointScorer(PartialScorer[tuple[object, object]]):
    """A decoder mixed with its own CTC head."""

    def __init__(self, decoder: PartialScorer, ctc: PartialScorer, ctc_weight: float) -> None:
        self._decoder, self._ctc, self._ctc_weight = decoder, ctc, ctc_weight

    def start(self, sentence: int) -> tuple[object, object]:
        return self._decoder.start(sentence), self._ctc.start(sentence)

    def extend(self, state: tuple[object, object], word: str) -> tuple[object, object]:
        return self._decoder.extend(state[0], word), self._ctc.extend(state[1], word)

    def skip(self, state: tuple[object, object]) -> tuple[object, object]:
        return self._decoder.skip(state[0]), self._ctc.skip(state[1])

    def score(self, queries: Sequence[Query]) -> list[float]:
        decoded = self._decoder.score([Query(state[0], beginning) for state, beginning, _ in queries])
        aligned = self._ctc.score([Query(state[1], beginning) for state, beginning, _ in queries])
        return [score + self._ctc_weight * (ctc - score) for score, ctc in zip(decoded, aligned, strict=True)]

    def end_step(self) -> None:
        self._decoder.end_step()
