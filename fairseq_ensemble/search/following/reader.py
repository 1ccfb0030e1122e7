"""A follower's score for any prefix of the leader's text. It takes words as they end, and the last one as it stands."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from ...errors import EnsembleError
from ..faults import nan_complaint
from .scorer import PartialScorer, Query
from .spelling import Speller, Spelling


@dataclass(eq=False)
class Words:
    """The words that have ended, each in the spelling that the follower liked best."""

    state: Any
    cost: float = 0.0  # of the numbers that were passed over
    is_first: bool = False
    extensions: dict[str, "Words"] = field(default_factory=dict)


class Ending(Enum):
    """What is known of the text after a prefix."""

    OPEN = auto()  # nothing: even its last word may go on
    WORD = auto()  # its last word has ended
    SPACE = auto()  # another word comes
    TEXT = auto()  # nothing more comes


class Prefix(NamedTuple):
    words: Words
    rest: bytes  # the leader's text after them, which can stop inside a character


class Reading(NamedTuple):
    prefix: Prefix
    total: float  # the log-probability of all of it
    meaning: Hashable  # equal for prefixes that the follower cannot tell apart


class Reader:
    def __init__(self, scorer: PartialScorer, speller: Speller, name: str) -> None:
        self.scorer, self.speller, self._name = scorer, speller, name

    def start(self, sentence: int) -> Prefix:
        return Prefix(Words(self.scorer.start(sentence), is_first=True), b"")

    def score_texts(self, texts: Sequence[Sequence[str]]) -> list[list[float]]:
        """The log-probability of each of each sentence's whole texts."""
        starts = [self.start(sentence).words for sentence in range(len(texts))]
        asked = [
            (Prefix(start, text.encode()), Ending.TEXT)
            for start, own in zip(starts, texts, strict=True)
            for text in own
        ]
        readings = iter(self.read(asked, frees_memory=True))
        return [[next(readings).total for _ in own] for own in texts]

    def read(self, asked: Sequence[tuple[Prefix, Ending]], frees_memory: bool = False) -> list[Reading]:
        unread = [prefix.rest.split() for prefix, _ in asked]
        is_pending = [ending in (Ending.OPEN, Ending.TEXT) for _, ending in asked]
        lasts = [own.pop() if own and pending else b"" for own, pending in zip(unread, is_pending, strict=True)]
        settled = [prefix.words for prefix, _ in asked]
        for turn in range(max(map(len, unread), default=0)):
            ending_now = {
                index: own[turn].decode(errors="ignore") for index, own in enumerate(unread) if turn < len(own)
            }
            self._settle({(settled[index], word): None for index, word in ending_now.items()})
            for index, word in ending_now.items():
                settled[index] = settled[index].extensions[word]
            if frees_memory:
                self.scorer.end_step()

        meanings = [
            (words, ending, self._spellings(words, last.decode(errors="ignore"), ending))
            for words, last, (_, ending) in zip(settled, lasts, asked, strict=True)
        ]
        queries = {meaning: self._queries(*meaning) for meaning in dict.fromkeys(meanings)}
        totals = {
            meaning: float(np.logaddexp.reduce(scores)) if meaning[1] is Ending.WORD else max(scores)
            for meaning, scores in zip(queries, self._score(list(queries.values())), strict=True)
        }
        return [
            Reading(Prefix(meaning[0], last), totals[meaning], meaning)
            for meaning, last in zip(meanings, lasts, strict=True)
        ]

    def _spellings(self, words: Words, last: str, ending: Ending) -> tuple[Spelling, ...]:
        is_whole = ending is Ending.TEXT
        return self.speller.spell(last, words.is_first, is_whole, is_whole) if last else (Spelling(()),)

    def _queries(self, words: Words, ending: Ending, spellings: Sequence[Spelling]) -> list[tuple[Query, float]]:
        """Each with the cost to take from its score."""
        if ending is Ending.WORD:
            return [(Query(words.state, ""), words.cost), (Query(words.state, None), words.cost)]
        if ending is Ending.TEXT:
            return [
                (Query(self._after(words.state, own.words, own.skips), None), words.cost + own.cost)
                for own in spellings
            ]
        beginnings = [(*own.words, "") if own.skips or not own.words else own.words for own in spellings]
        return [
            (Query(self._after(words.state, beginning[:-1]), beginning[-1]), words.cost + own.cost)
            for own, beginning in zip(spellings, beginnings, strict=True)
        ]

    def _settle(self, endings: dict[tuple[Words, str], None]) -> None:
        """Give each of these the extension by its word."""
        new = [(words, word) for words, word in endings if word not in words.extensions]
        choices = [self.speller.spell(word, words.is_first, True, False) for words, word in new]
        queries = [
            self._queries(words, Ending.OPEN, own) if len(own) > 1 else []
            for (words, _), own in zip(new, choices, strict=True)
        ]
        for (words, word), own, scores in zip(new, choices, self._score(queries), strict=True):
            best = own[scores.index(max(scores)) if scores else 0]
            is_first = words.is_first and not (best.words or best.skips)
            words.extensions[word] = Words(
                self._after(words.state, best.words, best.skips), words.cost + best.cost, is_first
            )

    def _after(self, state: Any, words: tuple[str, ...], skips: bool = False) -> Any:
        for word in words:
            state = self.scorer.extend(state, word)
        return self.scorer.skip(state) if skips else state

    def _score(self, queries: list[list[tuple[Query, float]]]) -> list[list[float]]:
        """The first of each list is usually the best, so the others need only be worked out if they beat it."""
        firsts = iter(self._checked([own[0][0] for own in queries if own]))
        scores = [[next(firsts) - own[0][1]] if own else [] for own in queries]
        rivals = [
            (found, query._replace(floor=found[0] + cost), cost)
            for found, own in zip(scores, queries, strict=True)
            for query, cost in own[1:]
        ]
        for (found, _, cost), score in zip(rivals, self._checked([query for _, query, _ in rivals]), strict=True):
            found.append(score - cost)
        return scores

    def _checked(self, queries: list[Query]) -> list[float]:
        scores = self.scorer.score(queries) if queries else []
        if any(map(math.isnan, scores)):
            raise EnsembleError(nan_complaint(self._name))
        return scores
