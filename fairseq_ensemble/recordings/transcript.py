"""The parts of a transcript. Times are seconds from the start of the recording."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Word:
    text: str
    confidence: float  # the chance that it is right if that was fitted, and otherwise the combiner's probability of it
    agreement: float  # the share of members whose own top choice its tokens were
    start: float | None = None  # only for recordings
    end: float | None = None


@dataclass(frozen=True)
class Segment:
    """A stretch of a recording that was decoded in one piece."""

    start: float
    end: float
    text: str
    score: float
    words: tuple[Word, ...] = ()
    agreement: float | None = None  # if asked for: the share of its words that the members also write alone
