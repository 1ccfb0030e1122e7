"""Combining systems' finished transcripts by ROVER, ROVER+ and MBR. The order of the files plays no part."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from statistics import fmean

import numpy as np

from ..analysis.error_rates import losses_between
from ..analysis.rover import word_network
from ..support.text import find_words
from .entries import Entry

# ROVER+'s weights, where a word's vote is 1. Systems leave out words far more often than they add them.
_NO_WORD_VOTE, _LOOP_VOTE = 0.55, 0.5
_CONFIDENCE_GAIN = 1.5  # for each unit by which a word's confidence is above the mean
_LOOP_WORDS, _LOOP_REPEATS = 5, 5  # a phrase that comes this often is taken for a decoder's loop
_TIE_BREAK = 1e-3  # the share of those weights that plain ROVER uses, which is too small to outvote anyone


def by_agreement(texts: Mapping[str, Sequence[str]], metric_name: str) -> tuple[list[str], list[str]]:
    """Rank the systems by their total loss against each other, and name the one with the least in each row (MBR)."""
    names = sorted(texts, key=lambda name: (texts[name], name))
    by_row = zip(*(texts[name] for name in names), strict=True)
    risks = np.array([losses_between(row, metric_name).sum(1) for row in by_row]).round(6)
    order = np.argsort(risks.sum(0), kind="stable")
    return [names[system] for system in order], [names[system] for system in order[risks[:, order].argmin(1)]]


def vote(
    texts: Sequence[Sequence[str]], entries: Sequence[Sequence[Entry]], by_characters: bool
) -> tuple[list[str], list[str], list[list[str]]]:
    """ROVER's texts, ROVER+'s, and ROVER's without each system's vote. The earlier system wins what is still a tie.

    `texts` are each system's normalised ones, and its `entries` may give their words' times and confidences.
    `by_characters` splits scripts that have no spaces.
    """
    confidences = (part.confidence for system in entries for entry in system for part in entry.timed)
    mean = fmean([confidence for confidence in confidences if confidence is not None] or [1])
    rows = zip(zip(*texts, strict=True), zip(*entries, strict=True), strict=True)
    plain, weighted, *without = map(list, zip(*(_vote_on_row(*row, mean, by_characters) for row in rows), strict=True))
    return plain, weighted, without


def _vote_on_row(texts: Sequence[str], entries: Sequence[Entry], mean: float, by_characters: bool) -> Iterator[str]:
    """One row's results, in the order of `vote`. `mean` is the mean confidence of all words."""
    if len(set(texts)) == 1:
        yield from [texts[0]] * (2 + len(texts))
        return
    spaced = [_with_spaces(text) if by_characters else [f" {word}" for word in text.split()] for text in texts]
    words = [[word.strip() for word in transcript] for transcript in spaced]
    weights, times = zip(*map(_weights_and_times, words, entries, repeat(mean)), strict=True)
    slots, systems = word_network(words, times), np.arange(len(texts))

    # Each slot's options are its words, and then "no word". `choices` and `votes` are [slots, systems].
    options = [[*(spaced[system][index] for (system, index), *_ in slot.values()), ""] for slot in slots]
    choices = np.array([[len(slot)] * len(texts) for slot in slots])
    votes = np.full(choices.shape, _NO_WORD_VOTE)
    for row, slot in enumerate(slots):
        for option, voters in enumerate(slot.values()):
            for system, index in voters:
                choices[row, system], votes[row, system] = option, weights[system][index]
    votes -= _TIE_BREAK**2 * systems
    plain_votes, rows = 1 + _TIE_BREAK * (votes - 1), np.arange(len(slots))

    def tally(by_system: np.ndarray) -> np.ndarray:
        totals = np.zeros((len(slots), choices.max() + 1))
        np.add.at(totals, (rows[:, None], choices), by_system)
        return totals

    def winners(totals: np.ndarray) -> str:
        return "".join(slot[best] for slot, best in zip(options, totals.argmax(1).tolist(), strict=True)).strip()

    plain_totals = tally(plain_votes)
    yield winners(plain_totals)
    yield winners(tally(votes))
    for system in systems:
        totals = plain_totals.copy()
        totals[rows, choices[:, system]] -= plain_votes[:, system]
        yield winners(totals)


def _with_spaces(text: str) -> list[str]:
    """The words, each with any space that stands before it."""
    return [f" {word[0]}" if text.endswith(" ", 0, word.start()) else word[0] for word in find_words(text)]


def _weights_and_times(words: list[str], entry: Entry, mean: float) -> tuple[list[float], list[float]]:
    """Each word's vote, and the middle of its time if its file times single words."""
    timed, weights = entry.time_words(words), [1.0] * len(words)
    for index, word in enumerate(timed):
        if word.confidence is not None:
            weights[index] = max(_TIE_BREAK, 1 + _CONFIDENCE_GAIN * (word.confidence - mean))
    phrases = list(zip(*(words[start:] for start in range(_LOOP_WORDS)), strict=False))
    counts = Counter(phrases)
    for index, phrase in enumerate(phrases):
        if counts[phrase] >= _LOOP_REPEATS:
            weights[index : index + _LOOP_WORDS] = [_LOOP_VOTE] * _LOOP_WORDS
    has_word_times = 2 * len(entry.timed) > len(words)
    return weights, [(word.start + word.end) / 2 for word in timed] if has_word_times else []
