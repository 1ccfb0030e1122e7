"""A CTC head's prefix scores for text. Each token of each candidate costs one pass over the frames."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from ...combiners.base import LOG_ZERO
from ...data.vocabulary import BLANK, EOS
from ...members.token_set import TokenSet
from ..ctc import FLOOR
from .ctc_kernels import advance, ending_score, word_start_scores
from .scorers import PartialScorer, Query


class _Frames:
    """One utterance's probabilities, [frames, vocabulary]."""

    def __init__(self, probs: Tensor) -> None:
        self._probs = probs.float().cpu().numpy()
        self.log_endings = probs[:, EOS].cpu().double().log().numpy()  # of </s>, in each frame

    @cached_property
    def emissions(self) -> np.ndarray:
        """[vocabulary, frames]"""
        return torch.from_numpy(self._probs).T.contiguous().clamp_min(FLOOR).numpy()

    def log_emissions(self, tokens: Sequence[int]) -> np.ndarray:
        """Those of the blank and then of these tokens, [1 + tokens, frames]."""
        return np.log(self._probs.T[[BLANK, *tokens]].clip(FLOOR), order="C")


@dataclass(eq=False)
class _Prefix:
    frames: _Frames
    forward: np.ndarray  # CTC's forward variables, as ctc_kernels.py lays them out
    last: int  # token
    is_first: bool = False
    extensions: "WeakValueDictionary[str, _Prefix]" = field(default_factory=WeakValueDictionary)
    scores: dict[str | None, float] = field(default_factory=dict)  # by beginning


class CtcScorer(PartialScorer[_Prefix]):
    """Scores text by a CTC head's `probs` [sentences, frames, vocabulary]. A last `word_break` counts as the end."""

    def __init__(self, probs: Tensor, lengths: Tensor, token_set: TokenSet, word_break: int | None) -> None:
        self._frames = [_Frames(frames[:length]) for frames, length in zip(probs, lengths.tolist(), strict=True)]
        self._token_set, self._word_break = token_set, word_break

    def start(self, sentence: int) -> _Prefix:
        frames = self._frames[sentence]
        blanks = np.concatenate([[0], frames.log_emissions(())[0].cumsum(dtype=np.float64)])
        return _Prefix(frames, np.stack([np.full_like(blanks, -np.inf), blanks]), BLANK, is_first=True)

    def extend(self, state: _Prefix, word: str) -> _Prefix:
        if (extended := state.extensions.get(word)) is None:
            tokens = self._token_set.word_tokens(word, state.is_first)
            forward = advance(state.forward, state.last, state.frames.log_emissions(tokens), np.array(tokens))
            extended = state.extensions[word] = _Prefix(state.frames, forward, tokens[-1])
        return extended

    def skip(self, state: _Prefix) -> _Prefix:
        """The word may take any number of frames, and they cost nothing."""
        reached = np.maximum.accumulate(np.logaddexp(*state.forward))
        return _Prefix(state.frames, np.stack([np.full_like(reached, -np.inf), reached]), BLANK)

    def score(self, queries: Sequence[Query]) -> list[float]:
        unknown: dict[_Prefix, set[str]] = defaultdict(set)
        for state, beginning, _ in queries:
            if beginning is None and None not in state.scores:
                ending = ending_score(state.forward, state.frames.log_endings)
                state.scores[None] = float(np.logaddexp(ending, self._end_after_break(state)))
            elif beginning is not None and beginning not in state.scores:
                unknown[state].add(beginning)
        for state, beginnings in unknown.items():
            self._score_beginnings(state, list(beginnings))
        return [max(state.scores[beginning], LOG_ZERO) for state, beginning, _ in queries]

    def end_step(self) -> None:
        """Does nothing: states are held weakly, so unused ones are freed already."""

    def _score_beginnings(self, state: _Prefix, beginnings: list[str]) -> None:
        packed: list[int] = []
        for index, beginning in enumerate(beginnings):
            for path, start, stop in self._token_set.word_starts(beginning, state.is_first):
                packed += index, start, stop, len(path), *path
        emissions, order = state.frames.emissions, self._token_set.sorted_tokens
        scores = word_start_scores(state.forward, state.last, emissions, order, np.array(packed, int), len(beginnings))
        state.scores |= zip(beginnings, scores.tolist(), strict=True)
        if "" in beginnings:  # a break that closes the text begins no word
            log_share = min(0, self._end_after_break(state) - state.scores[""])
            state.scores[""] += math.log(max(-math.expm1(log_share), FLOOR))

    def _end_after_break(self, state: _Prefix) -> float:
        """The log-probability that the text ends with a word break after these words."""
        if self._word_break is None:
            return -math.inf
        tokens = [self._word_break]
        after_break = advance(state.forward, state.last, state.frames.log_emissions(tokens), np.array(tokens))
        return ending_score(after_break, state.frames.log_endings)
