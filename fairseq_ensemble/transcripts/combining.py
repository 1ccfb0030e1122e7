"""Combining systems' finished transcripts. No reference plays a part, and neither does the order of the files."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from statistics import fmean
from typing import NamedTuple

import numpy as np

from ..analysis.alignment import nearest_places
from ..analysis.error_rates import losses_between
from ..analysis.rover import word_network
from ..support.text import find_words, split_words, words_only
from .entries import Entry, TimedText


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


# ROVER+'s weights, where a word's vote is 1. Systems leave out words far more often than they add them.
_SILENCE, _LOOP = 0.55, 0.5
_CONFIDENCE_GAIN = 1.5  # for each unit by which a word's confidence is above the mean
_LOOP_WORDS, _LOOP_REPEATS = 5, 5
_TIE_BREAK = 1e-3  # the share of those weights that plain ROVER uses, which is too small to outvote anyone


def by_agreement(texts: Mapping[str, Sequence[str]], metric_name: str) -> tuple[list[str], list[str]]:
    """The systems from the one that the others agree with most, and for each row the nearest to the others (MBR)."""
    names = sorted(texts, key=lambda name: (texts[name], name))
    by_row = zip(*(texts[name] for name in names), strict=True)
    risks = np.array([losses_between(row, metric_name).sum(1) for row in by_row]).round(6)
    order = np.argsort(risks.sum(0), kind="stable")
    return [names[place] for place in order], [names[place] for place in order[risks[:, order].argmin(1)]]


def vote(
    texts: Sequence[Sequence[str]], entries: Sequence[Sequence[Entry]], by_characters: bool
) -> tuple[list[str], list[str], list[list[str]]]:
    """ROVER's texts, ROVER+'s, and ROVER's without each system's vote. The earlier system wins what is still a tie.

    `texts` are each system's normalised ones, and its `entries` may give their words' times and confidences.
    `by_characters` splits scripts that have no spaces.
    """
    rated = (part.confidence for some in entries for entry in some for part in entry.timed)
    mean = fmean([confidence for confidence in rated if confidence is not None] or [1])
    rows = zip(zip(*texts, strict=True), zip(*entries, strict=True), strict=True)
    plain, weighted, *without = map(list, zip(*(_votes(*row, mean, by_characters) for row in rows), strict=True))
    return plain, weighted, without


def _votes(texts: Sequence[str], entries: Sequence[Entry], mean: float, by_characters: bool) -> Iterator[str]:
    """One row's results, in the order of `vote`."""
    if len(set(texts)) == 1:
        yield from [texts[0]] * (2 + len(texts))
        return
    spaced = [_with_spaces(text) if by_characters else [f" {word}" for word in text.split()] for text in texts]
    words = [list(map(str.strip, some)) for some in spaced]
    weights, times = zip(*map(_weights_and_times, words, entries, repeat(mean)), strict=True)
    slots, systems = word_network(words, times), np.arange(len(texts))

    # Each slot's options are its words, and then nothing.
    options = [[*(spaced[system][place] for (system, place), *_ in slot.values()), ""] for slot in slots]
    choices = np.array([[len(slot)] * len(texts) for slot in slots])
    votes = np.full(choices.shape, _SILENCE)
    for at, slot in enumerate(slots):
        for option, writers in enumerate(slot.values()):
            for system, place in writers:
                choices[at, system], votes[at, system] = option, weights[system][place]
    votes -= _TIE_BREAK**2 * systems
    nearly_equal, every = 1 + _TIE_BREAK * (votes - 1), np.arange(len(slots))[:, None]

    def tally(by_system: np.ndarray) -> np.ndarray:
        np.add.at(totals := np.zeros((len(slots), choices.max() + 1)), (every, choices), by_system)
        return totals

    def winners(totals: np.ndarray) -> str:
        return "".join(map(list.__getitem__, options, totals.argmax(1).tolist())).strip()

    yield winners(counts := tally(nearly_equal))
    yield winners(tally(votes))
    for system in systems:
        others = counts.copy()
        others[every[:, 0], choices[:, system]] -= nearly_equal[:, system]
        yield winners(others)


def _with_spaces(text: str) -> list[str]:
    """The words, each with any space that stands before it."""
    return [text[max(0, word.start() - 1) : word.start()].count(" ") * " " + word[0] for word in find_words(text)]


def _weights_and_times(words: list[str], entry: Entry, mean: float) -> tuple[list[float], list[float]]:
    """Each word's vote, and the middle of its time if its file times single words."""
    timed, weights = time_words(words, entry.timed), [1.0] * len(words)
    for place, word in enumerate(timed):
        if word.confidence is not None:
            weights[place] = max(_TIE_BREAK, 1 + _CONFIDENCE_GAIN * (word.confidence - mean))
    phrases = list(zip(*(words[start:] for start in range(_LOOP_WORDS)), strict=False))
    counts = Counter(phrases)
    for place, phrase in enumerate(phrases):
        if counts[phrase] >= _LOOP_REPEATS:
            weights[place : place + _LOOP_WORDS] = [_LOOP] * _LOOP_WORDS
    has_word_times = 2 * len(entry.timed) > len(words)
    return weights, [(word.start + word.end) / 2 for word in timed if has_word_times]
