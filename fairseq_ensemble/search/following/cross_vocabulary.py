"""A follower's log-probability of any prefix of the leader's text, which may stop inside a word."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ...members import Member
from ...members.capabilities import Capabilities
from ...members.token_set import TokenSet
from ...support.errors import EnsembleError
from ..faults import nan_message
from .scorers import DecoderScorer, JointScorer, PartialScorer, Query
from .spelling import Speller, Spelling, speller_between


@dataclass(eq=False)
class CompleteWords:
    """A node in the tree of word sequences. Each word is in the spelling that the follower scored highest."""

    state: object  # the `PartialScorer`'s
    speller: Speller  # for this sentence's language
    cost: float = 0.0  # the penalty for the numbers that were skipped
    is_first: bool = False  # the follower has written nothing yet
    extensions: dict[str, "CompleteWords"] = field(default_factory=dict)  # by the leader's next word


class Ending(Enum):
    """What is known of the text after a prefix."""

    OPEN = auto()  # nothing: even its last word may go on
    WORD = auto()  # its last word has ended
    SPACE = auto()  # another word comes
    TEXT = auto()  # nothing more comes


class Prefix(NamedTuple):
    """The start of a text."""

    words: CompleteWords
    rest: bytes  # the leader's text after them, which can stop inside a character


class PrefixScore(NamedTuple):
    """A follower's score for a prefix."""

    prefix: Prefix  # with every word that has ended moved from `rest` to `words`
    total: float  # the log-probability of all of it
    key: Hashable  # equal for prefixes that the follower spells alike


class CrossVocabularyScorer:
    """Scores the leader's text for one follower, by respelling it word by word.

    `spellers` has one for each sentence whose language was detected, and `speller` serves the others.
    """

    def __init__(
        self, scorer: PartialScorer, speller: Speller, name: str, spellers: Mapping[int, Speller] = {}
    ) -> None:
        self.scorer, self.speller, self._name, self._spellers = scorer, speller, name, spellers

    def start(self, sentence: int) -> Prefix:
        """A sentence's empty prefix."""
        speller = self._spellers.get(sentence, self.speller)
        return Prefix(CompleteWords(self.scorer.start(sentence), speller, is_first=True), b"")

    def score_texts(self, texts: Sequence[Sequence[str]]) -> list[list[float]]:
        """The log-probability of each of each sentence's whole texts."""
        requests = []
        for sentence, candidates in enumerate(texts):
            no_words = self.start(sentence).words
            requests += [(Prefix(no_words, text.encode()), Ending.TEXT) for text in candidates]
        scores = iter(self.score_prefixes(requests, frees_memory=True))
        return [[next(scores).total for _ in candidates] for candidates in texts]

    def score_prefixes(
        self, requests: Sequence[tuple[Prefix, Ending]], frees_memory: bool = False
    ) -> list[PrefixScore]:
        """Scores each prefix, given what comes after it. `frees_memory` is for long texts that will not be extended."""
        new_words, last_words = [], []  # a last word has its own query if it may go on, or ends the text
        for prefix, ending in requests:
            split = prefix.rest.split()
            last_words.append(split.pop() if split and ending in (Ending.OPEN, Ending.TEXT) else b"")
            new_words.append([word.decode(errors="ignore") for word in split])
        nodes = [prefix.words for prefix, _ in requests]
        for position in range(max(map(len, new_words), default=0)):
            next_words = {index: words[position] for index, words in enumerate(new_words) if position < len(words)}
            self._add_extensions([(nodes[index], word) for index, word in next_words.items()])
            for index, word in next_words.items():
                nodes[index] = nodes[index].extensions[word]
            if frees_memory:
                self.scorer.end_step()

        keys = [
            (node, ending, self._spellings(node, last.decode(errors="ignore"), ending))
            for node, last, (_, ending) in zip(nodes, last_words, requests, strict=True)
        ]
        queries = {key: self._queries(*key) for key in dict.fromkeys(keys)}
        totals = {}
        for key, scores in zip(queries, self._score(list(queries.values())), strict=True):
            # After a word comes another or the end, so those two add up. Of several spellings, the best one counts.
            totals[key] = float(np.logaddexp.reduce(scores)) if key[1] is Ending.WORD else max(scores)
        prefixes = map(Prefix, nodes, last_words)
        return [PrefixScore(prefix, totals[key], key) for prefix, key in zip(prefixes, keys, strict=True)]

    def _spellings(self, node: CompleteWords, last: str, ending: Ending) -> tuple[Spelling, ...]:
        ends_text = ending is Ending.TEXT
        return node.speller.spell(last, node.is_first, ends_text, ends_text) if last else (Spelling(()),)

    def _queries(self, node: CompleteWords, ending: Ending, spellings: Sequence[Spelling]) -> list[tuple[Query, float]]:
        """The queries that score these spellings of the last word, each with the cost to subtract from its score."""
        if ending is Ending.WORD:
            return [(Query(node.state, ""), node.cost), (Query(node.state, None), node.cost)]
        return [(self._query(node.state, ending, spelling), node.cost + spelling.cost) for spelling in spellings]

    def _query(self, state: object, ending: Ending, spelling: Spelling) -> Query:
        if ending is Ending.TEXT:
            return Query(self._state_after(state, spelling.words, spelling.skips), None)
        words = (*spelling.words, "") if spelling.skips or not spelling.words else spelling.words
        return Query(self._state_after(state, words[:-1]), words[-1])

    def _add_extensions(self, requests: list[tuple[CompleteWords, str]]) -> None:
        """Gives each node a child for its word, in that word's best spelling, unless it has one."""
        spellings_of = {
            (node, word): node.speller.spell(word, node.is_first, True, False)
            for node, word in requests
            if word not in node.extensions
        }
        queries = [
            self._queries(node, Ending.OPEN, spellings) if len(spellings) > 1 else []
            for (node, _), spellings in spellings_of.items()
        ]
        for ((node, word), spellings), scores in zip(spellings_of.items(), self._score(queries), strict=True):
            best = spellings[scores.index(max(scores)) if scores else 0]
            state = self._state_after(node.state, best.words, best.skips)
            is_first = node.is_first and not (best.words or best.skips)
            node.extensions[word] = CompleteWords(state, node.speller, node.cost + best.cost, is_first)

    def _state_after(self, state: object, words: tuple[str, ...], skips: bool = False) -> object:
        for word in words:
            state = self.scorer.extend(state, word)
        return self.scorer.skip(state) if skips else state

    def _score(self, groups: list[list[tuple[Query, float]]]) -> list[list[float]]:
        """Scores groups of queries. The first of each is usually best, so the others are exact only if they beat it."""
        firsts = iter(self._score_without_nan([group[0][0] for group in groups if group]))
        scores = [[next(firsts) - group[0][1]] if group else [] for group in groups]
        others = [
            (index, query._replace(floor=scores[index][0] + cost), cost)
            for index, group in enumerate(groups)
            for query, cost in group[1:]
        ]
        other_scores = self._score_without_nan([query for _, query, _ in others])
        for (index, _, cost), score in zip(others, other_scores, strict=True):
            scores[index].append(score - cost)
        return scores

    def _score_without_nan(self, queries: list[Query]) -> list[float]:
        scores = self.scorer.score(queries) if queries else []
        if any(map(math.isnan, scores)):
            raise EnsembleError(nan_message(self._name))
        return scores


def build_text_scorer(
    member: Member,
    capabilities: Capabilities,
    ctc: tuple[Tensor, Tensor] | None,
    leader: TokenSet,
    languages: Sequence[str | None] = (),
) -> CrossVocabularyScorer:
    """Builds a member's scorer from its decoder, its CTC output `ctc`, or both. `languages` are by sentence."""
    scorers: list[PartialScorer] = []
    if capabilities.branches:
        scorers.append(DecoderScorer(capabilities.branches(), member.token_set, member.limits.target))
    if ctc is not None:
        from .ctc_scorer import CtcScorer  # numba is slow to import

        probs, lengths = ctc
        if probs.sum().isnan():
            raise EnsembleError(nan_message(member.name))
        scorers.append(CtcScorer(probs[0], lengths, member.token_set, member.word_break))
    scorer = scorers[0] if len(scorers) == 1 else JointScorer(scorers[0], scorers[1], member.ctc_weight)
    spellers = {row: speller_between(leader, member.token_set, code) for row, code in enumerate(languages) if code}
    return CrossVocabularyScorer(scorer, speller_between(leader, member.token_set), member.name, spellers)
