"""Greedy search for many setups at once. Setups mostly agree, so the members run once for each distinct prefix."""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from ...data.vocabulary import EOS, PAD
from ..encoded import Encoded
from ..faults import combiner_nan_detector
from ..setup import DecodingSetup
from .search import count_cut_outputs, is_plain_greedy, length_limits

_ROWS_PER_SENTENCE = 4

_Sharers = list[int]  # the indices of the setups that have written one prefix


def can_share_steps(setup: DecodingSetup) -> bool:
    """Whether a setup's search is plain greedy, over members that are slow enough for sharing to pay."""
    is_plain = is_plain_greedy(setup) and setup.options.temperature == 1 and not setup.options.prefix_size
    is_slow = all(member.has_costly_steps for member in setup.members)
    needs_more_than_tokens = setup.is_consensus or setup.selector or setup.lists_scores or setup.proposers
    return is_plain and is_slow and not (needs_more_than_tokens or setup.combiner.takes_context)


def search_together(encoded: Encoded, setups: Sequence[DecodingSetup]) -> list[list[Tensor]]:
    """Each setup's best tokens for each sentence. All must have one set of options and one token set."""
    limits = [length_limits(setup, encoded.sources) for setup in setups]
    outputs = _SharedGreedySearch(encoded, setups, limits, setups[0].options.min_len).run()
    for setup, texts, most_tokens in zip(setups, outputs, limits, strict=True):
        count_cut_outputs(setup, texts, most_tokens)
    return outputs


class _SharedGreedySearch:
    """Several setups' greedy searches over one batch. `limits` has each setup's most tokens for each sentence.

    A sentence has a fixed number of rows. Setups that find no free row wait for another round, which replays what they
    have written.
    """

    def __init__(
        self, encoded: Encoded, setups: Sequence[DecodingSetup], limits: Sequence[Tensor], min_len: int
    ) -> None:
        members = sorted({position for setup in setups for position in setup.positions})
        self._encoded, self._setups, self._min_len = encoded.select(members), setups, min_len
        self._device = encoded.sources.lengths.device
        self._member_rows = [self._tensor([members.index(member) for member in setup.positions]) for setup in setups]
        self._limits = [most_tokens.tolist() for most_tokens in limits]
        self._nan_detectors = [combiner_nan_detector(setup.combiner.to(self._device)) for setup in setups]
        self._totals = torch.zeros(len(setups), len(encoded.sources), device=self._device)
        self._written: list[list[list[int]]] = [[[] for _ in encoded.sources.items] for _ in setups]

    @torch.no_grad()
    def run(self) -> list[list[Tensor]]:
        """Each setup's tokens for each sentence."""
        for sentence in self._encoded.sources.empty:
            for written in self._written:
                written[sentence].append(EOS)
        while waiting := self._unfinished():
            self._run_round(waiting)
        for detector in self._nan_detectors:
            detector.check()
        return [list(map(self._tensor, written)) for written in self._written]

    def _unfinished(self) -> dict[int, _Sharers]:
        waiting = defaultdict(list)
        for setup_index, written in enumerate(self._written):
            for sentence, tokens in enumerate(written):
                if tokens[-1:] != [EOS]:
                    waiting[sentence].append(setup_index)
        return dict(sorted(waiting.items()))

    def _run_round(self, waiting: dict[int, _Sharers]) -> None:
        width = min(_ROWS_PER_SENTENCE, max(map(len, waiting.values())))
        decoder = self._encoded.start(width)
        prefixes = torch.full((width * len(self._encoded.sources), 1), EOS, device=self._device)
        rows_by_sentence = {sentence: {width * sentence: sharers} for sentence, sharers in waiting.items()}
        while rows_by_sentence:
            step = prefixes.size(1) - 1
            self._write(decoder.step(prefixes), rows_by_sentence, step)
            following: list[tuple[int, int]] = []
            for sentence in list(rows_by_sentence):
                branches = self._branches(sentence, rows_by_sentence.pop(sentence), step)[:width]
                if branches:
                    rows_by_sentence[sentence] = dict(enumerate((sharers for _, sharers in branches), len(following)))
                    following += [branches[offset % len(branches)][0] for offset in range(width)]
            if following:
                rows, tokens = self._tensor(following).unbind(1)
                prefixes = torch.cat([prefixes[rows], tokens[:, None]], dim=1)
                decoder.reorder(rows)
        decoder.finish()

    def _write(self, profile: Tensor, rows_by_sentence: dict[int, dict[int, _Sharers]], step: int) -> None:
        """Has each setup choose its token, unless it did in an earlier round."""
        choosing = defaultdict(list)
        for sentence, by_row in rows_by_sentence.items():
            for row, sharers in by_row.items():
                for setup_index in sharers:
                    if len(self._written[setup_index][sentence]) == step:
                        choosing[setup_index].append((sentence, row))
        for setup_index, cells in choosing.items():
            rows = self._tensor([row for _, row in cells])
            scores = self._setups[setup_index].combine(profile[self._member_rows[setup_index][:, None], rows])
            self._nan_detectors[setup_index].record(scores[None])
            scores[:, [PAD, EOS] if step < self._min_len else PAD] = -math.inf
            # As `BeamSearch` chooses, so that ties fall the same way.
            sentences = self._tensor([sentence for sentence, _ in cells])
            totals, tokens = scores.add_(self._totals[setup_index, sentences, None]).topk(2)
            self._totals[setup_index, sentences] = totals[:, 0]
            for (sentence, _), token in zip(cells, tokens[:, 0].tolist(), strict=True):
                is_at_limit = step >= self._limits[setup_index][sentence]
                self._written[setup_index][sentence].append(EOS if is_at_limit else token)

    def _branches(
        self, sentence: int, by_row: dict[int, _Sharers], step: int
    ) -> list[tuple[tuple[int, int], _Sharers]]:
        """Each row and token that some setups go on with, the most shared first."""
        branches = defaultdict(list)
        for row, sharers in by_row.items():
            for setup_index in sharers:
                if (token := self._written[setup_index][sentence][step]) != EOS:
                    branches[row, token].append(setup_index)
        return sorted(branches.items(), key=lambda branch: -len(branch[1]))

    def _tensor(self, values: Sequence[object]) -> Tensor:
        return torch.tensor(values, device=self._device)
