"""The parts of a transcript. Times are seconds from the start of the recording."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..text import join_words


@dataclass(frozen=True)
class Word:
    text: str
    confidence: float  # the chance that it is right if that was fitted, and otherwise the combiner's probability of it
    agreement: float  # the share of members whose own top choice its tokens were
    start: float | None = None  # only for recordings
    end: float | None = None
    channel: int | None = None  # from 1, where channels are transcribed apart
    attached: bool = False  # it follows the word before without a space, as in Chinese


def text_of(words: Iterable[Word]) -> str:
    return join_words((word.text, word.attached) for word in words)


@dataclass(frozen=True)
class Segment:
    """A stretch of a recording that was decoded in one piece."""

    start: float
    end: float
    text: str
    score: float
    words: tuple[Word, ...] = ()
    agreement: float | None = None  # if asked for: the share of its words that the members also write alone
    channel: int | None = None
