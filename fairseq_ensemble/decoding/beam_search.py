"""Greedy and plain beam search that gives fairseq's results without waiting on the device at each step.

Each step only notes which candidates ended. The host reads those notes every few steps, and drops the finished
sentences then; whatever they produced in between is ignored.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .combined import CombinedDecoder

Hypotheses = list[list[dict[str, Any]]]

GPU_STEPS_PER_READ = 4
# An end that the length limit forces must keep a probability that sampling can draw.
_FORCED_END_FLOOR = -80.0


def force_endings(log_probs: Tensor, at_limit: Tensor, eos: int) -> None:
    """Leave `</s>` as the only choice in the rows `at_limit`."""
    ending = torch.where(at_limit, log_probs[:, eos].clamp_min(_FORCED_END_FLOOR), log_probs[:, eos])
    log_probs.masked_fill_(at_limit[:, None], -math.inf)[:, eos] = ending


@dataclass
class _Step:
    """The hypotheses before one step, and its best `beam` candidates."""

    prefixes: Tensor  # [rows, step + 1]
    totals: Tensor  # [rows, step + 1], the score after each token
    parents: Tensor  # [sentences, beam], rows
    scores: Tensor  # [sentences, beam]
    ends: Tensor  # [sentences, beam]


class BeamSearch:
    """`settings` is a fairseq `SequenceGenerator`, and `limits` the most tokens for each sentence."""

    def __init__(self, settings: Any, decoder: CombinedDecoder, limits: Tensor, steps_per_read: int) -> None:
        self._settings, self._decoder, self._steps_per_read = settings, decoder, steps_per_read
        self._beam = settings.beam_size
        self._limits = limits.tolist()
        self._row_limits = limits.repeat_interleave(self._beam)
        self._live = list(range(len(limits)))
        self._found: Hypotheses = [[] for _ in self._live]

    def run(self) -> Hypotheses:
        prefixes = torch.full_like(self._row_limits, self._settings.eos)[:, None]
        totals = torch.zeros(prefixes.shape, device=prefixes.device)
        totals.view(-1, self._beam)[:, 1:] = -math.inf  # the beams start alike, so only the first counts
        unread: list[_Step] = []
        for step in range(max(self._limits) + 1):
            scores, parents, tokens = self._candidates(step, prefixes, totals[:, -1:])
            ends = (tokens == self._settings.eos) & (scores > -math.inf)
            unread.append(_Step(prefixes, totals, *(own[:, : self._beam] for own in (parents, scores, ends))))
            continuing = ends.byte().argsort(dim=1, stable=True)[:, : self._beam]
            scores, parents, tokens = (own.gather(1, continuing) for own in (scores, parents, tokens))

            if len(unread) == self._steps_per_read or step == max(self._limits):
                unfinished = self._read(unread, step)
                unread.clear()
                if not unfinished:
                    break
                if len(unfinished) < len(scores):
                    scores, parents, tokens = (own[unfinished] for own in (scores, parents, tokens))
                    self._row_limits = self._row_limits[parents.flatten()]
            rows = parents.flatten()
            prefixes = torch.cat([prefixes[rows], tokens.view(-1, 1)], dim=1)
            totals = torch.cat([totals[rows], scores.view(-1, 1)], dim=1)
            self._decoder.reorder(rows)
        return [sorted(found, key=lambda hypothesis: -hypothesis["score"].item()) for found in self._found]

    def _candidates(self, step: int, prefixes: Tensor, totals: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The best 2 * beam continuations of each sentence, so that `beam` remain if every beam also ends."""
        settings = self._settings
        log_probs = self._decoder.step(prefixes).nan_to_num_(nan=-math.inf, neginf=-math.inf)
        log_probs[:, settings.pad] = -math.inf
        if settings.unk_penalty:
            log_probs[:, settings.unk] -= settings.unk_penalty
        if step >= min(self._limits):
            force_endings(log_probs, self._row_limits <= step, settings.eos)
        if step < settings.min_len:
            log_probs[:, settings.eos] = -math.inf
        size = log_probs.size(1)
        scores, indices = log_probs.add_(totals).view(-1, self._beam * size).topk(2 * self._beam)
        first_rows = torch.arange(0, len(prefixes), self._beam, device=prefixes.device)[:, None]
        return scores, first_rows + indices // size, indices % size

    def _read(self, steps: list[_Step], last_step: int) -> list[int]:
        """Collect the hypotheses that ended, and return the places of the sentences that go on."""
        for step in steps:
            places, ranks = step.ends.nonzero().unbind(1)
            if len(places):
                for place, hypothesis in zip(places.tolist(), self._hypotheses(step, places, ranks), strict=True):
                    if len(found := self._found[self._live[place]]) < self._beam:
                        found.append(hypothesis)
        unfinished = [
            place
            for place, sentence in enumerate(self._live)
            if len(self._found[sentence]) < self._beam and last_step < self._limits[sentence]
        ]
        self._live = [self._live[place] for place in unfinished]
        return unfinished

    def _hypotheses(self, step: _Step, places: Tensor, ranks: Tensor) -> list[dict[str, Any]]:
        rows, totals = step.parents[places, ranks], step.scores[places, ranks]
        tokens = step.prefixes[rows].roll(-1, dims=1)  # the leading </s> becomes the last token
        length = tokens.size(1) ** self._settings.len_penalty if self._settings.normalize_scores else 1
        scores, token_scores = (totals / length).cpu(), step.totals[rows].diff(append=totals[:, None])
        nothing = {"attention": torch.empty(0), "alignment": torch.empty(0)}
        return [
            {"tokens": own, "score": score, "positional_scores": by_token, **nothing}
            for own, score, by_token in zip(tokens, scores, token_scores, strict=True)
        ]
