"""What a transducer does with its encoder's frames: draft greedily, step, follow, and score and time given texts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...data.vocabulary import EOS, PAD, UNK
from ..capabilities import BestPath, BranchDecoder, EncodedGroup, GroupDecoder, TokenFrames
from .lattice import MARGIN_NATS, Lattice, Networks, Prefix
from .tokens import Layout

_TOLERANCE_NATS = 8.0  # a given text is scored again unless the paths that were left out are this far below it

_Text = tuple[int, tuple[int, ...]]  # a sentence, and tokens that end in </s>


@dataclass
class _Walk:
    """A transducer's pass along one text."""

    log_probs: list[Tensor]  # of each step, [vocabulary]
    emissions: list[dict[int, tuple[float, int]]]  # of each token, as in `Prefix`
    total: float = 0.0
    left_out: float = -math.inf


class TransducerFrames(EncodedGroup):
    """A transducer's encoder output for each recording, [frames, width]."""

    def __init__(self, networks: Networks, layout: Layout, most_symbols: int, recordings: list[Tensor]) -> None:
        """`most_symbols` is how many tokens a greedy draft may write at one frame."""
        self._networks, self._lattice, self._layout = networks, Lattice(networks), layout
        self._most_symbols, self._recordings, self._ids = most_symbols, recordings, layout.ids.tolist()
        self._walks: dict[_Text, _Walk] = {}

    def start(self, beam: int, attention: bool) -> GroupDecoder:
        return _TransducerDecoder(self, [sentence for sentence in range(len(self._recordings)) for _ in range(beam)])

    def branches(self) -> BranchDecoder[Prefix]:
        return _TransducerBranches(self)

    def score_texts(self, texts: Sequence[Tensor], beam: int) -> GroupDecoder:
        return _WalkDecoder(self._walked([(row // beam, tuple(text.tolist())) for row, text in enumerate(texts)]))

    def token_frames(self, texts: Sequence[Tensor]) -> list[TokenFrames]:
        walks = self._walked([(sentence, tuple(text.tolist())) for sentence, text in enumerate(texts)])
        return [
            TokenFrames(_likeliest_frames(walk.emissions), len(frames))
            for walk, frames in zip(walks, self._recordings, strict=True)
        ]

    def best_paths(self) -> list[BestPath]:
        return self._greedy_paths

    @cached_property
    @torch.no_grad()
    def _greedy_paths(self) -> list[BestPath]:
        networks, counts = self._networks, list(map(len, self._recordings))
        frames = pad_sequence(self._recordings, batch_first=True)
        token_of = {index: token for token, index in enumerate(self._ids) if token > UNK}
        predictions, states = networks.predict([networks.blank] * len(counts), None)
        times, symbols = [0] * len(counts), [0] * len(counts)
        paths: list[list[tuple[int, float, int, int]]] = [[] for _ in counts]
        while live := [row for row, count in enumerate(counts) if times[row] < count]:
            logits, duration_logits = networks.join(frames[live, [times[row] for row in live]], predictions[live])
            choices = duration_logits.argmax(1).tolist() if networks.durations else None
            steps = [0] * len(live) if choices is None else [networks.durations[choice] for choice in choices]
            log_probs, indices = (best.tolist() for best in logits.log_softmax(1).max(1))
            written = {}
            for row, index, log_prob, step in zip(live, indices, log_probs, steps, strict=True):
                if index != networks.blank:
                    written[row], symbols[row] = index, symbols[row] + 1
                if index in token_of:
                    paths[row].append((token_of[index], log_prob, times[row], times[row] + max(1, step)))
                if step or index == networks.blank or symbols[row] >= self._most_symbols:
                    times[row], symbols[row] = times[row] + max(1, step), 0
            if rows := list(written):
                predictions[rows], states[rows] = networks.predict(list(written.values()), states[rows])
        tables = (np.reshape(path, (-1, 4)) for path in paths)
        return [
            BestPath(table[:, 0].astype(int).tolist(), table[:, 1].tolist(), TokenFrames(table[:, 2:], count))
            for table, count in zip(tables, counts, strict=True)
        ]

    @torch.no_grad()
    def first_steps(self, sentences: Sequence[int], floors: Sequence[float] = ()) -> tuple[list[Prefix], Tensor]:
        """These sentences' empty prefixes, and the first token's log-probabilities."""
        recordings = [self._recordings[sentence] for sentence in sentences]
        prefixes, probs = self._lattice.start(recordings, floors or [None] * len(recordings))
        return prefixes, self._log_probs(probs)

    @torch.no_grad()
    def next_steps(self, parents: Sequence[Prefix], tokens: Sequence[int]) -> tuple[list[Prefix], Tensor]:
        """Each prefix with one more token, and the next token's log-probabilities."""
        prefixes, probs = self._lattice.extend(parents, [self._ids[token] for token in tokens])
        return prefixes, self._log_probs(probs)

    def _log_probs(self, probs: Tensor) -> Tensor:
        """In the search's tokens. The paths that never end go to <pad>, with the control tokens."""
        total = probs.sum(1, keepdim=True)
        log_probs = self._layout.log_probs(probs.log()) + total.log().float()
        log_probs[:, PAD] = log_probs[:, PAD].logaddexp((1 - total[:, 0]).clamp_min(0).log().float())
        return log_probs

    def _walked(self, texts: Sequence[_Text]) -> list[_Walk]:
        """Scores texts as a search would, and then again, more widely, those whose score that may have lowered."""
        if new := [text for text in dict.fromkeys(texts) if text not in self._walks]:
            self._walks |= self._walk(new, ())
        if unsure := [text for text in new if self._walks[text].left_out > self._walks[text].total - _TOLERANCE_NATS]:
            self._walks |= self._walk(unsure, [self._walks[text].total - MARGIN_NATS for text in unsure])
        return [self._walks[text] for text in texts]

    def _walk(self, texts: list[_Text], floors: Sequence[float]) -> dict[_Text, _Walk]:
        walks = {text: _Walk([], []) for text in texts}
        prefixes, log_probs = self.first_steps([sentence for sentence, _ in texts], floors)
        while True:
            going_on = []
            for text, prefix, following in zip(texts, prefixes, log_probs, strict=True):
                walk = walks[text]
                token = text[1][len(walk.log_probs)]
                walk.emissions += [prefix.emissions] if walk.log_probs else []
                walk.log_probs.append(following)
                walk.total, walk.left_out = (
                    prefix.total + float(following[token]),
                    np.logaddexp(walk.left_out, prefix.left_out),
                )
                if len(walk.log_probs) < len(text[1]):
                    going_on.append((text, prefix, token))
            if not going_on:
                return walks
            texts, parents, tokens = map(list, zip(*going_on, strict=True))
            prefixes, log_probs = self.next_steps(parents, tokens)


def _likeliest_frames(emissions: list[dict[int, tuple[float, int]]]) -> np.ndarray:
    """Each token's first frame and the one after its last, [tokens, 2]. None starts after the next."""
    spans, latest = [], math.inf
    for by_frame in reversed(emissions):
        latest = max(by_frame, key=lambda frame: (frame <= latest, by_frame[frame][0]))
        spans.append((latest, latest + max(1, by_frame[latest][1])))
    return np.array(spans[::-1]).reshape(-1, 2)


class _TransducerDecoder(GroupDecoder):
    def __init__(self, frames: TransducerFrames, sentences: list[int]) -> None:
        distinct = list(dict.fromkeys(sentences))
        first = list(zip(*frames.first_steps(distinct), strict=True))
        self._frames, self._rows = frames, [first[sentence] for sentence in sentences]

    def step(self, tokens: Tensor) -> tuple[Tensor, None]:
        steps = [(prefix, token) for (prefix, _), token in zip(self._rows, tokens[:, -1].tolist(), strict=True)]
        # A row that has not begun, or that the search has given up, stays as it is.
        if distinct := [step for step in dict.fromkeys(steps) if step[1] > EOS]:
            extended = self._frames.next_steps(*zip(*distinct, strict=True))
            by_step = dict(zip(distinct, zip(*extended, strict=True), strict=True))
            self._rows = [by_step.get(step, row) for step, row in zip(steps, self._rows, strict=True)]
        return torch.stack([log_probs for _, log_probs in self._rows])[None], None

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        self._rows = [self._rows[row] for row in rows.tolist()]


class _WalkDecoder(GroupDecoder):
    def __init__(self, walks: list[_Walk]) -> None:
        self._walks = walks

    def step(self, tokens: Tensor) -> tuple[Tensor, None]:
        return torch.stack([walk.log_probs[: tokens.size(1)][-1] for walk in self._walks])[None], None

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        self._walks = [self._walks[row] for row in rows.tolist()]


class _TransducerBranches(BranchDecoder[Prefix]):
    def __init__(self, frames: TransducerFrames) -> None:
        self._frames = frames

    def step(
        self, sentences: Sequence[int], tokens: Sequence[int], pasts: Sequence[list[Prefix]]
    ) -> tuple[Tensor, list[Prefix]]:
        by_row: dict[int, tuple[Prefix, Tensor]] = {}
        if rows := [row for row, past in enumerate(pasts) if not past]:
            found = self._frames.first_steps([sentences[row] for row in rows])
            by_row.update(zip(rows, zip(*found, strict=True), strict=True))
        if rows := [row for row, past in enumerate(pasts) if past]:
            found = self._frames.next_steps([pasts[row][-1] for row in rows], [tokens[row] for row in rows])
            by_row.update(zip(rows, zip(*found, strict=True), strict=True))
        prefixes, log_probs = zip(*(by_row[row] for row in range(len(pasts))), strict=True)
        return torch.stack(log_probs), list(prefixes)
