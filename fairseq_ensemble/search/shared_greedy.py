"""Greedy search for many rules at once. Rules mostly agree, so the members run once for each distinct prefix."""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from ..data.vocabulary import EOS, PAD
from .beam import count_cut_outputs, is_plain_greedy, length_limits
from .encoded import Encoded
from .faults import combiner_watch
from .rule import Rule

_ROWS_PER_SENTENCE = 4

_Path = list[int]  # the rules that have written one prefix


def can_share_steps(rule: Rule) -> bool:
    """Whether a rule's search is plain greedy, over members that are slow enough for sharing to pay."""
    is_plain = is_plain_greedy(rule) and rule.options.temperature == 1 and not rule.options.prefix_size
    is_slow = all(member.spec.has_decoder and member.spec.traits.has_costly_steps for member in rule.members)
    return (
        is_plain
        and is_slow
        and not (rule.is_consensus or rule.combiner.takes_context or rule.selector or rule.lists_scores or rule.terms)
    )


def search_together(encoded: Encoded, rules: Sequence[Rule]) -> list[list[Tensor]]:
    """Each rule's best tokens for each sentence. All must have one set of options and one lexicon."""
    limits = [length_limits(rule, encoded.sources) for rule in rules]
    outputs = _SharedGreedySearch(encoded, rules, limits, rules[0].options.min_len).run()
    for rule, texts, most_tokens in zip(rules, outputs, limits, strict=True):
        count_cut_outputs(rule, texts, most_tokens)
    return outputs


class _SharedGreedySearch:
    """Several rules' greedy searches over one batch. `limits` has each rule's most tokens for each sentence.

    A sentence has a fixed number of rows. Rules that find no free row wait for another round, which replays what they
    have written.
    """

    def __init__(self, encoded: Encoded, rules: Sequence[Rule], limits: Sequence[Tensor], min_len: int) -> None:
        members = sorted({position for rule in rules for position in rule.positions})
        self._encoded, self._rules, self._min_len = encoded.select(members), rules, min_len
        self._device = encoded.sources.lengths.device
        self._places = [self._tensor([members.index(member) for member in rule.positions]) for rule in rules]
        self._limits = [most_tokens.tolist() for most_tokens in limits]
        self._watches = [combiner_watch(rule.combiner.to(self._device)) for rule in rules]
        self._totals = torch.zeros(len(rules), len(encoded.sources), device=self._device)
        self._written: list[list[list[int]]] = [[[] for _ in encoded.sources.items] for _ in rules]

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
        for rule, written in enumerate(self._written):
            for sentence, tokens in enumerate(written):
                if tokens[-1:] != [EOS]:
                    waiting[sentence].append(rule)
        return dict(sorted(waiting.items()))

    def _run_round(self, waiting: dict[int, _Path]) -> None:
        width = min(_ROWS_PER_SENTENCE, max(map(len, waiting.values())))
        decoder = self._encoded.start(width)
        prefixes = torch.full((width * len(self._encoded.sources), 1), EOS, device=self._device)
        paths = {sentence: {width * sentence: rules} for sentence, rules in waiting.items()}  # by their rows
        while paths:
            step = prefixes.size(1) - 1
            self._write(decoder.step(prefixes), paths, step)
            following: list[tuple[int, int]] = []
            for sentence in list(paths):
                branches = self._branches(sentence, paths.pop(sentence), step)[:width]
                if branches:
                    paths[sentence] = {len(following) + place: rules for place, (_, rules) in enumerate(branches)}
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
            for row, rules in by_row.items():
                for rule in rules:
                    if len(self._written[rule][sentence]) == step:
                        choosing[rule].append((sentence, row))
        for rule, places in choosing.items():
            rows = self._tensor([row for _, row in places])
            scores = self._rules[rule].combine(profile[self._places[rule][:, None], rows])
            self._watches[rule].look_at(scores[None])
            scores[:, [PAD, EOS] if step < self._min_len else PAD] = -math.inf
            # As `BeamSearch` chooses, so that ties fall the same way.
            sentences = self._tensor([sentence for sentence, _ in places])
            totals, tokens = scores.add_(self._totals[rule, sentences, None]).topk(2)
            self._totals[rule, sentences] = totals[:, 0]
            for (sentence, _), token in zip(places, tokens[:, 0].tolist(), strict=True):
                self._written[rule][sentence].append(EOS if step >= self._limits[rule][sentence] else token)

    def _branches(self, sentence: int, by_row: dict[int, _Path], step: int) -> list[tuple[tuple[int, int], _Path]]:
        """Each row and token that some rules go on with, the most shared first."""
        branches = defaultdict(list)
        for row, rules in by_row.items():
            for rule in rules:
                if (token := self._written[rule][sentence][step]) != EOS:
                    branches[row, token].append(rule)
        return sorted(branches.items(), key=lambda branch: -len(branch[1]))

    def _tensor(self, values: Sequence[object]) -> Tensor:
        return torch.tensor(values, device=self._device)
