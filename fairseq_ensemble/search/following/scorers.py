"""The interface by which a follower's model scores texts word by word, and its implementation for a decoder."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from ...combiners.base import LOG_ZERO
from ...data.vocabulary import EOS
from ...members.capabilities import Branch, BranchScorer
from ...members.token_set import TokenSet

State = TypeVar("State")

_NEGLIGIBLE_NATS = 6.0  # a term this far below the sum so far is left out


class Query(NamedTuple):
    """Asks for the log-probability that the output starts with some whole words, and then with `beginning`."""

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
        """The state after skipping a word that the member cannot write."""

    @abstractmethod
    def score(self, queries: Sequence[Query]) -> list[float]:
        """Answers each query. A score covers the text from its first word."""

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
        by_decoder = self._decoder.score([Query(state[0], beginning) for state, beginning, _ in queries])
        by_ctc = self._ctc.score([Query(state[1], beginning) for state, beginning, _ in queries])
        return [score + self._ctc_weight * (ctc - score) for score, ctc in zip(by_decoder, by_ctc, strict=True)]

    def end_step(self) -> None:
        self._decoder.end_step()


class Node:
    """A node in the tree of token prefixes. Children are held weakly, so an unused subtree is freed."""

    def __init__(self, sentence: int, token: int = EOS, parent: "Node | None" = None) -> None:
        self.sentence, self.token, self.parent = sentence, token, parent
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.total: float | None = 0.0 if parent is None else None  # the prefix's log-probability, once known
        self.log_probs: np.ndarray | None = None  # of the next token
        self.memory: object = None  # what the decoder keeps of `token`, once it has been run
        self.children: WeakValueDictionary[int, Node] = WeakValueDictionary()

    def ancestors(self) -> list["Node"]:
        """The shorter prefixes, from the root."""
        ancestors, node = [], self.parent
        while node is not None:
            ancestors.append(node)
            node = node.parent
        return ancestors[::-1]


class DecoderScorer(PartialScorer[Node]):
    """Scores text by a member's decoder. Tokens beyond its limit, `max_tokens`, are ignored."""

    def __init__(self, score_branches: BranchScorer, token_set: TokenSet, max_tokens: int | None) -> None:
        self._score_branches, self._token_set, self._max_depth = score_branches, token_set, (max_tokens or math.inf) - 1
        self._roots: dict[int, Node] = {}
        self._used: set[Node] = set()
        self._used_before: set[Node] = set()

    def start(self, sentence: int) -> Node:
        return self._roots.setdefault(sentence, Node(sentence))

    def extend(self, state: Node, word: str) -> Node:
        return self._walk(state, self._token_set.word_tokens(word, state.parent is None))

    def skip(self, state: Node) -> Node:
        return state

    def _walk(self, node: Node, tokens: Iterable[int]) -> Node:
        for token in tokens:
            if node.depth < self._max_depth:
                node = node.children.get(token) or node.children.setdefault(token, Node(node.sentence, token, node))
        return node

    def score(self, queries: Sequence[Query]) -> list[float]:
        """A score is a sum of terms. Each round adds one to each query, unless its node is too unlikely to matter."""
        terms = {query: self._terms(query.state, query.beginning) for query in dict.fromkeys(queries)}
        scores = dict.fromkeys(terms, -math.inf)
        while terms:
            nodes = {query: remaining[0][0] for query, remaining in terms.items()}
            self._compute(set(nodes.values()), with_next_token=False)
            for query, node in nodes.items():
                if (node.total or 0.0) < max(scores[query] - _NEGLIGIBLE_NATS, query.floor):
                    del terms[query]
            self._compute({nodes[query] for query in terms}, with_next_token=True)
            for query, remaining in terms.items():
                scores[query] = _log_add(scores[query], self._score(*remaining.pop(0)))
            terms = {query: remaining for query, remaining in terms.items() if remaining}
        return [scores[query] for query in queries]

    def _terms(self, state: Node, beginning: str | None) -> list[tuple[Node, np.ndarray | None]]:
        """Each node from which one more token completes the query, with the tokens that do. None stands for all."""
        if beginning is None:
            return [(state, np.array([EOS]))]
        order = self._token_set.sorted_tokens
        word_starts = self._token_set.word_starts(beginning, state.parent is None)
        terms = [(self._walk(state, path), order[start:stop]) for path, start, stop in word_starts]
        return list(terms) if terms and terms[-1][0].depth < self._max_depth else [(state, None)]

    def _compute(self, nodes: set[Node], with_next_token: bool) -> None:
        """Sets these nodes' `total`, and `with_next_token` their `log_probs` too."""
        without_total: set[Node] = set()
        for node in nodes:
            while node.total is None and node.parent is not None and node not in without_total:
                without_total.add(node)
                node = node.parent
        needed = {node.parent for node in without_total if node.parent is not None}
        if with_next_token:
            needed |= nodes
        ordered = sorted(needed | without_total, key=lambda node: (node.depth, node.sentence, node.token))
        if missing := [node for node in ordered if node.log_probs is None and node in needed]:
            self._run(missing)
        for node in ordered:
            if node.total is None:
                assert node.parent is not None
                node.total = self._score(node.parent, np.array([node.token]))
        self._used |= needed | nodes

    def _run(self, nodes: list[Node]) -> None:
        """Sets the `log_probs` of these nodes, which come shallowest first. Their other ancestors have been run."""
        index_of, branches = {node: index for index, node in enumerate(nodes)}, []
        for node in nodes:
            if node.parent is not None and node.parent.memory is None:
                branches.append(Branch(node.sentence, node.token, index_of[node.parent], []))
            else:
                branches.append(Branch(node.sentence, node.token, None, [past.memory for past in node.ancestors()]))
        for indices, log_probs, memories in self._score_branches(branches):
            for index, row, memory in zip(indices, log_probs.cpu().numpy(), memories, strict=True):
                nodes[index].log_probs, nodes[index].memory = row.copy(), memory

    def _score(self, node: Node, tokens: np.ndarray | None) -> float:
        assert node.total is not None and node.log_probs is not None
        if tokens is None or node.depth >= self._max_depth:
            return node.total
        return node.total + max(_log_sum(node.log_probs[tokens]), LOG_ZERO)

    def end_step(self) -> None:
        for node in self._used_before - self._used:
            node.log_probs = None
        self._used_before, self._used = self._used, set()


def _log_add(total: float, term: float) -> float:
    return term if total == -math.inf else _log_sum(np.array([total, term]))


def _log_sum(values: np.ndarray) -> float:
    if len(values) == 1:
        return float(values[0])
    peak = float(values.max())
    return peak + math.log(np.exp(values - peak).sum()) if math.isfinite(peak) else peak
