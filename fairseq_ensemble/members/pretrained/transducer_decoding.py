"""Decoding from a transducer's encoder output: greedily, step by step, or along given texts to score and time them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...data.vocabulary import EOS, PAD
from ..capabilities import BestPath, BranchDecoder, EncodedGroup, GroupDecoder, TokenFrames
from ..stacked import SentenceText, sentence_texts
from .lattice import MARGIN_NATS, Lattice, Prefix, TransducerNetworks
from .tokens import PretrainedTokenIdMap

_TOLERANCE_NATS = 8.0  # a given text is scored again unless the pruned paths are this far below it

_Step = tuple[Prefix, Tensor]  # a prefix, and the log-probabilities of the token after it


@dataclass
class _ScoredText:
    """A transducer's scores along one text."""

    steps: list[Tensor] = field(default_factory=list)  # log-probabilities, [vocabulary]
    emissions: list[dict[int, tuple[float, int]]] = field(default_factory=list)  # of each token, as in `Prefix`
    log_prob: float = 0.0
    pruned_log_prob: float = -math.inf


class TransducerFrames(EncodedGroup):
    """A transducer's encoder output for each recording, [frames, width]."""

    def __init__(
        self, networks: TransducerNetworks, token_map: PretrainedTokenIdMap, most_symbols: int, recordings: list[Tensor]
    ) -> None:
        """`most_symbols` is how many tokens a greedy draft may write at one frame."""
        self._networks, self._lattice, self._token_map = networks, Lattice(networks), token_map
        self._most_symbols, self._recordings = most_symbols, recordings
        self._scored: dict[SentenceText, _ScoredText] = {}

    def start(self, beam: int, attention: bool) -> GroupDecoder:
        return _TransducerDecoder(self, [sentence for sentence in range(len(self._recordings)) for _ in range(beam)])

    def branches(self) -> BranchDecoder[Prefix]:
        return _TransducerBranches(self)

    def score_texts(self, texts: Sequence[Tensor], beam: int) -> GroupDecoder:
        return _GivenTextsDecoder(self._score(sentence_texts(texts, beam)))

    def token_frames(self, texts: Sequence[Tensor]) -> list[TokenFrames]:
        pairs = zip(self._score(sentence_texts(texts)), self._recordings, strict=True)
        return [TokenFrames(_likeliest_frames(text.emissions), len(frames)) for text, frames in pairs]

    def best_paths(self) -> list[BestPath]:
        return self._greedy_paths

    @cached_property
    @torch.no_grad()
    def _greedy_paths(self) -> list[BestPath]:
        networks, counts = self._networks, list(map(len, self._recordings))
        frames = pad_sequence(self._recordings, batch_first=True)
        token_of = self._token_map.tokenizer.token_of_id
        predictions, states = networks.predict([networks.blank] * len(counts), None)
        times, symbols = [0] * len(counts), [0] * len(counts)
        paths: list[list[tuple[int, float, int, int]]] = [[] for _ in counts]
        while live := [row for row, count in enumerate(counts) if times[row] < count]:
            logits, duration_logits = networks.join(frames[live, [times[row] for row in live]], predictions[live])
            steps = [0] * len(live)
            if networks.durations:
                steps = [networks.durations[choice] for choice in duration_logits.argmax(1).tolist()]
            log_probs, indices = (best.tolist() for best in logits.log_softmax(1).max(1))
            emitted = {}
            for row, index, log_prob, step in zip(live, indices, log_probs, steps, strict=True):
                if index != networks.blank:
                    emitted[row], symbols[row] = index, symbols[row] + 1
                if index in token_of:
                    paths[row].append((token_of[index], log_prob, times[row], times[row] + max(1, step)))
                if step or index == networks.blank or symbols[row] >= self._most_symbols:
                    times[row], symbols[row] = times[row] + max(1, step), 0
            if rows := list(emitted):
                predictions[rows], states[rows] = networks.predict(list(emitted.values()), states[rows])
        tables = (np.reshape(path, (-1, 4)) for path in paths)
        return [
            BestPath(table[:, 0].astype(int).tolist(), table[:, 1].tolist(), TokenFrames(table[:, 2:], count))
            for table, count in zip(tables, counts, strict=True)
        ]

    @torch.no_grad()
    def first_steps(self, sentences: Sequence[int], floors: Sequence[float] = ()) -> list[_Step]:
        """These sentences' empty prefixes."""
        recordings = [self._recordings[sentence] for sentence in sentences]
        return self._as_steps(*self._lattice.start(recordings, floors or [None] * len(recordings)))

    @torch.no_grad()
    def next_steps(self, parents: Sequence[Prefix], tokens: Sequence[int]) -> list[_Step]:
        """Each prefix with one more token."""
        ids = [self._token_map.tokenizer.ids[token] for token in tokens]
        return self._as_steps(*self._lattice.extend(parents, ids))

    def _as_steps(self, prefixes: list[Prefix], probs: Tensor) -> list[_Step]:
        """Moves to the search's tokens. The paths that never end go to <pad>, with the control tokens."""
        total = probs.sum(1, keepdim=True)
        log_probs = self._token_map.log_softmax(probs.log()) + total.log().float()
        log_probs[:, PAD] = log_probs[:, PAD].logaddexp((1 - total[:, 0]).clamp_min(0).log().float())
        return list(zip(prefixes, log_probs, strict=True))

    def _score(self, texts: Sequence[SentenceText]) -> list[_ScoredText]:
        """Scores texts with a search's pruning, and then again with less of it if it may have lowered a score."""
        scored = self._scored
        if new := [text for text in dict.fromkeys(texts) if text not in scored]:
            scored.update(self._run_texts(new, ()))
        if unsure := [text for text in new if scored[text].pruned_log_prob > scored[text].log_prob - _TOLERANCE_NATS]:
            scored.update(self._run_texts(unsure, [scored[text].log_prob - MARGIN_NATS for text in unsure]))
        return [scored[text] for text in texts]

    def _run_texts(self, texts: list[SentenceText], floors: Sequence[float]) -> dict[SentenceText, _ScoredText]:
        results = {text: _ScoredText() for text in texts}
        steps = self.first_steps([sentence for sentence, _ in texts], floors)
        while True:
            unfinished = []
            for text, (prefix, log_probs) in zip(texts, steps, strict=True):
                result, (_, text_tokens) = results[text], text
                token = text_tokens[len(result.steps)]
                if result.steps:
                    result.emissions.append(prefix.emissions)
                result.steps.append(log_probs)
                result.log_prob = prefix.log_prob + float(log_probs[token])
                result.pruned_log_prob = np.logaddexp(result.pruned_log_prob, prefix.pruned_log_prob)
                if len(result.steps) < len(text_tokens):
                    unfinished.append((text, prefix, token))
            if not unfinished:
                return results
            texts, parents, tokens = map(list, zip(*unfinished, strict=True))
            steps = self.next_steps(parents, tokens)


def _likeliest_frames(emissions: list[dict[int, tuple[float, int]]]) -> np.ndarray:
    """Each token's first frame and the one after its last, [tokens, 2]. None starts after the next."""
    spans, latest = [], math.inf
    for by_frame in reversed(emissions):
        latest = max(by_frame, key=lambda frame: (frame <= latest, by_frame[frame][0]))
        spans.append((latest, latest + max(1, by_frame[latest][1])))
    return np.array(spans[::-1]).reshape(-1, 2)


class _TransducerDecoder(GroupDecoder):
    def __init__(self, frames: TransducerFrames, sentences: list[int]) -> None:
        first = frames.first_steps(list(dict.fromkeys(sentences)))
        self._frames, self._rows = frames, [first[sentence] for sentence in sentences]

    def step(self, tokens: Tensor) -> tuple[Tensor, None]:
        extensions = [(prefix, token) for (prefix, _), token in zip(self._rows, tokens[:, -1].tolist(), strict=True)]
        # A row that has not begun, or that the search has given up, stays as it is.
        if distinct := [(prefix, token) for prefix, token in dict.fromkeys(extensions) if token > EOS]:
            steps = dict(zip(distinct, self._frames.next_steps(*zip(*distinct, strict=True)), strict=True))
            self._rows = [steps.get(extension, row) for extension, row in zip(extensions, self._rows, strict=True)]
        return torch.stack([log_probs for _, log_probs in self._rows])[None], None

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        self._rows = [self._rows[row] for row in rows.tolist()]


class _GivenTextsDecoder(GroupDecoder):
    def __init__(self, texts: list[_ScoredText]) -> None:
        self._texts = texts

    def step(self, tokens: Tensor) -> tuple[Tensor, None]:
        return torch.stack([text.steps[: tokens.size(1)][-1] for text in self._texts])[None], None

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        self._texts = [self._texts[row] for row in rows.tolist()]


class _TransducerBranches(BranchDecoder[Prefix]):
    def __init__(self, frames: TransducerFrames) -> None:
        self._frames = frames

    def step(
        self, sentences: Sequence[int], tokens: Sequence[int], pasts: Sequence[list[Prefix]]
    ) -> tuple[Tensor, list[Prefix]]:
        by_row: dict[int, _Step] = {}
        if rows := [row for row, past in enumerate(pasts) if not past]:
            by_row.update(zip(rows, self._frames.first_steps([sentences[row] for row in rows]), strict=True))
        if rows := [row for row, past in enumerate(pasts) if past]:
            steps = self._frames.next_steps([pasts[row][-1] for row in rows], [tokens[row] for row in rows])
            by_row.update(zip(rows, steps, strict=True))
        prefixes, log_probs = zip(*(by_row[row] for row in range(len(pasts))), strict=True)
        return torch.stack(log_probs), list(prefixes)
