"""Greedy search for many rules at once. Rules mostly agree, so the members run once for each distinct prefix."""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from ...data.vocabulary import EOS, PAD
from ..encoded import Encoded
from ..faults import combiner_watch
from ..setup import DecodingSetup
from .search import count_cut_outputs, is_plain_greedy, length_limits

_ROWS_PER_SENTENCE = 4

_Path = list[int]  # the rules that have written one prefix


def can_share_steps(setup: DecodingSetup) -> bool:
    """Whether a rule's search is plain greedy, over members that are slow enough for sharing to pay."""
    is_plain = is_plain_greedy(setup) and setup.options.temperature == 1 and not setup.options.prefix_size
    is_slow = all(member.spec.has_decoder and member.spec.traits.has_costly_steps for member in setup.members)
    return (
        is_plain
        and is_slow
        and not (
            setup.is_consensus or setup.combiner.takes_context or setup.selector or setup.lists_scores or setup.terms
        )
    )


def search_together(encoded: Encoded, setups: Sequence[DecodingSetup]) -> list[list[Tensor]]:
    """Each rule's best tokens for each sentence. All must have one set of options and one lexicon."""
    limits = [length_limits(setup, encoded.sources) for setup in setups]
    outputs = _SharedGreedySearch(encoded, setups, limits, setups[0].options.min_len).run()
    for setup, texts, most_tokens in zip(setups, outputs, limits, strict=True):
        count_cut_outputs(setup, texts, most_tokens)
    return outputs


class _SharedGreedySearch:
    """Several rules' greedy searches over one batch. `limits` has each rule's most tokens for each sentence.

    A sentence has a fixed number of rows. Rules that find no free row wait for another round, which replays what they
    have written.
    """

    def __init__(
        self, encoded: Encoded, setups: Sequence[DecodingSetup], limits: Sequence[Tensor], min_len: int
    ) -> None:
        members = sorted({position for setup in setups for position in setup.positions})
        self._encoded, self._setups, self._min_len = encoded.select(members), setups, min_len
        self._device = encoded.sources.lengths.device
        self._places = [self._tensor([members.index(member) for member in setup.positions]) for setup in setups]
        self._limits = [most_tokens.tolist() for most_tokens in limits]
        self._watches = [combiner_watch(setup.combiner.to(self._device)) for setup in setups]
        self._totals = torch.zeros(len(setups), len(encoded.sources), device=self._device)
        self._written: list[list[list[int]]] = [[[] for _ in encoded.sources.items] for _ in setups]

    @torch.no_grad()
    def run(self) -> list[list[Tensor]]:
        """Each rule's tokens for each sentence."""
        for sentence in self._encoded.sources.empty:
            for written in self._written:
                written[sentence].append(EOS)
        while waiting := self._unfinished():
            self._run_round(waiting)
        for watch in self._watches:
            watch.check()
        return [list(map(self._tensor, written)) for written in self._written]

    def _unfinished(self) -> dict[int, _Path]:
        waiting = defaultdict(list)
        for setup, written in enumerate(self._written):
            for sentence, tokens in enumerate(written):
                if tokens[-1:] != [EOS]:
                    waiting[sentence].append(setup)
        return dict(sorted(waiting.items()))

    def _run_round(self, waiting: dict[int, _Path]) -> None:
        width = min(_ROWS_PER_SENTENCE, max(map(len, waiting.values())))
        decoder = self._encoded.start(width)
        prefixes = torch.full((width * len(self._encoded.sources), 1), EOS, device=self._device)
        paths = {sentence: {width * sentence: setups} for sentence, setups in waiting.items()}  # by their rows
        while paths:
            step = prefixes.size(1) - 1
            self._write(decoder.step(prefixes), paths, step)
            following: list[tuple[int, int]] = []
            for sentence in list(paths):
                branches = self._branches(sentence, paths.pop(sentence), step)[:width]
                if branches:
                    paths[sentence] = {len(following) + place: setups for place, (_, setups) in enumerate(branches)}
                    following += [branches[place % len(branches)][0] for place in range(width)]
            if following:
                rows, tokens = self._tensor(following).unbind(1)
                prefixes = torch.cat([prefixes[rows], tokens[:, None]], dim=1)
                decoder.reorder(rows)
        decoder.finish()

    def _write(self, profile: Tensor, paths: dict[int, dict[int, _Path]], step: int) -> None:
        """Let each rule choose its token, unless it did in an earlier round."""
        choosing = defaultdict(list)
        for sentence, by_row in paths.items():
            for row, setups in by_row.items():
                for setup in setups:
                    if len(self._written[setup][sentence]) == step:
                        choosing[setup].append((sentence, row))
        for setup, places in choosing.items():
            rows = self._tensor([row for _, row in places])
            scores = self._setups[setup].combine(profile[self._places[setup][:, None], rows])
            self._watches[setup].look_at(scores[None])
            scores[:, [PAD, EOS] if step < self._min_len else PAD] = -math.inf
            # As `BeamSearch` chooses, so that ties fall the same way.
            sentences = self._tensor([sentence for sentence, _ in places])
            totals, tokens = scores.add_(self._totals[setup, sentences, None]).topk(2)
            self._totals[setup, sentences] = totals[:, 0]
            for (sentence, _), token in zip(places, tokens[:, 0].tolist(), strict=True):
                self._written[setup][sentence].append(EOS if step >= self._limits[setup][sentence] else token)

    def _branches(self, sentence: int, by_row: dict[int, _Path], step: int) -> list[tuple[tuple[int, int], _Path]]:
        """Each row and token that some rules go on with, the most shared first."""
        branches = defaultdict(list)
        for row, setups in by_row.items():
            for setup in setups:
                if (token := self._written[setup][sentence][step]) != EOS:
                    branches[row, token].append(setup)
        return sorted(branches.items(), key=lambda branch: -len(branch[1]))

    def _tensor(self, values: Sequence[object]) -> Tensor:
        return torch.tensor(values, device=self._device)
