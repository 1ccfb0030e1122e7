"""A follower's score for any prefix of the leader's text. It takes words as they end, and the last one as it stands."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ...members import EncodedGroup, Member
from ...members.capabilities import Capabilities, capabilities_of
from ...members.token_set import TokenSet
from ...support.errors import EnsembleError
from ..faults import nan_complaint
from .scorers import DecoderScorer, JointScorer, PartialScorer, Query
from .spelling import Speller, Spelling, speller_between


@dataclass(eq=False)
class Words:
    """The words that have ended, each in the spelling that the follower liked best."""

    state: object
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
    """The start of a text: the words that have ended, and the rest."""

    words: Words
    rest: bytes  # the leader's text after them, which can stop inside a character


class Reading(NamedTuple):
    """A follower's score for a prefix."""

    prefix: Prefix
    total: float  # the log-probability of all of it
    meaning: Hashable  # equal for prefixes that the follower cannot tell apart


class CrossVocabularyScorer:
    """Scores the leader's text for one follower, by respelling it word by word."""

    def __init__(self, scorer: PartialScorer, speller: Speller, name: str) -> None:
        self.scorer, self.speller, self._name = scorer, speller, name

    def start(self, sentence: int) -> Prefix:
        """A sentence's empty prefix."""
        return Prefix(Words(self.scorer.start(sentence), is_first=True), b"")

    def score_texts(self, texts: Sequence[Sequence[str]]) -> list[list[float]]:
        """The log-probability of each of each sentence's whole texts."""
        starts = [(self.start(sentence).words, some) for sentence, some in enumerate(texts)]
        asked = [(Prefix(start, text.encode()), Ending.TEXT) for start, some in starts for text in some]
        readings = iter(self.read(asked, frees_memory=True))
        return [[next(readings).total for _ in some] for some in texts]

    def read(self, asked: Sequence[tuple[Prefix, Ending]], frees_memory: bool = False) -> list[Reading]:
        """Scores each prefix, given what is known to come after it."""
        unread = [prefix.rest.split() for prefix, _ in asked]
        is_pending = [ending in (Ending.OPEN, Ending.TEXT) for _, ending in asked]
        lasts = [rest.pop() if rest and pending else b"" for rest, pending in zip(unread, is_pending, strict=True)]
        settled = [prefix.words for prefix, _ in asked]
        for turn in range(max(map(len, unread), default=0)):
            ending_now = {at: rest[turn].decode(errors="ignore") for at, rest in enumerate(unread) if turn < len(rest)}
            self._settle([(settled[index], word) for index, word in ending_now.items()])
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
        prefixes = map(Prefix, settled, lasts)
        return [Reading(prefix, totals[meaning], meaning) for prefix, meaning in zip(prefixes, meanings, strict=True)]

    def _spellings(self, words: Words, last: str, ending: Ending) -> tuple[Spelling, ...]:
        is_whole = ending is Ending.TEXT
        return self.speller.spell(last, words.is_first, is_whole, is_whole) if last else (Spelling(()),)

    def _queries(self, words: Words, ending: Ending, spellings: Sequence[Spelling]) -> list[tuple[Query, float]]:
        """The queries that score these spellings of the last word, each with the cost to take from its score."""
        if ending is Ending.WORD:
            return [(Query(words.state, ""), words.cost), (Query(words.state, None), words.cost)]
        return [(self._query(words.state, ending, spelling), words.cost + spelling.cost) for spelling in spellings]

    def _query(self, state: object, ending: Ending, spelling: Spelling) -> Query:
        if ending is Ending.TEXT:
            return Query(self._after(state, spelling.words, spelling.skips), None)
        written = (*spelling.words, "") if spelling.skips or not spelling.words else spelling.words
        return Query(self._after(state, written[:-1]), written[-1])

    def _settle(self, endings: list[tuple[Words, str]]) -> None:
        """Extend each prefix with its word's best spelling."""
        new = [(words, word) for words, word in dict.fromkeys(endings) if word not in words.extensions]
        choices = [(words, self.speller.spell(word, words.is_first, True, False)) for words, word in new]
        queries = [self._queries(words, Ending.OPEN, ways) if len(ways) > 1 else [] for words, ways in choices]
        for (words, word), (_, ways), scores in zip(new, choices, self._score(queries), strict=True):
            best = ways[scores.index(max(scores)) if scores else 0]
            state = self._after(words.state, best.words, best.skips)
            is_first = words.is_first and not (best.words or best.skips)
            words.extensions[word] = Words(state, words.cost + best.cost, is_first)

    def _after(self, state: object, words: tuple[str, ...], skips: bool = False) -> object:
        for word in words:
            state = self.scorer.extend(state, word)
        return self.scorer.skip(state) if skips else state

    def _score(self, queries: list[list[tuple[Query, float]]]) -> list[list[float]]:
        """Scores lists of queries. The first of each is usually best, so the others are exact only if they beat it."""
        firsts = iter(self._checked([group[0][0] for group in queries if group]))
        scores = [[next(firsts) - group[0][1]] if group else [] for group in queries]
        rivals = [
            (found, query._replace(floor=found[0] + cost), cost)
            for found, group in zip(scores, queries, strict=True)
            for query, cost in group[1:]
        ]
        for (found, _, cost), score in zip(rivals, self._checked([query for _, query, _ in rivals]), strict=True):
            found.append(score - cost)
        return scores

    def _checked(self, queries: list[Query]) -> list[float]:
        scores = self.scorer.score(queries) if queries else []
        if any(map(math.isnan, scores)):
            raise EnsembleError(nan_complaint(self._name))
        return scores


def build_reader(
    member: Member,
    capabilities: Capabilities | EncodedGroup,
    ctc: tuple[Tensor, Tensor] | None,
    leader: TokenSet,
    sentences: Tensor,
) -> CrossVocabularyScorer:
    """Builds a member's scorer from its decoder, its CTC output `ctc`, or both."""
    if isinstance(capabilities, EncodedGroup):  # a language model's
        capabilities = capabilities_of(capabilities, sentences, has_decoder=True, has_ctc_head=False)
    scorers: list[PartialScorer] = []
    if capabilities.branches:
        scorers.append(DecoderScorer(capabilities.branches(), member.token_set, member.limits.target))
    if ctc is not None:
        from .ctc_scorer import CtcScorer  # numba is slow to import

        if ctc[0].sum().isnan():
            raise EnsembleError(nan_complaint(member.name))
        scorers.append(CtcScorer(ctc[0][0], ctc[1], member.token_set, member.word_break))
    scorer = scorers[0] if len(scorers) == 1 else JointScorer(scorers[0], scorers[1], member.ctc_weight)
    return CrossVocabularyScorer(scorer, speller_between(leader, member.token_set), member.name)
