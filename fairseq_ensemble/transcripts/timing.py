"""Carrying a transcript's times and confidences over to words that a normaliser has changed."""

from collections.abc import Sequence
from typing import NamedTuple

from ..analysis.alignment import nearest_places
from ..text import split_words, words_only
from .entries import TimedText


class TimedWord(NamedTuple):
    """When a word was said, in seconds, and how sure its system was."""

    start: float
    end: float
    confidence: float | None


def time_words(words: Sequence[str], timed: Sequence[TimedText]) -> list[TimedWord]:
    """Give each word the times of the nearest in a timed transcript, if it has any. A cue's words share its time."""
    keys, found = list[str](), list[TimedWord]()
    for part in timed:
        inside = split_words(part.texts[0])
        seconds = (part.end - part.start) / max(1, len(inside))
        keys += map(words_only, inside)
        found += [
            TimedWord(part.start + at * seconds, part.start + (at + 1) * seconds, part.confidence)
            for at in range(len(inside))
        ]
    return [found[place] for place in nearest_places(list(map(words_only, words)), keys)] if found else []
