"""The behaviour knowledge space (Huang and Suen, 1995)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .calibrated import Calibrated
from .counts import count_by_cell, look_up
from .fit_data import FitData
from .registry import register_combiner
from .votes import VOTE_SHARPNESS_PER_NAT, vote_shares

# Tuples are keyed by a polynomial that wraps at 64 bits. Two of them collide about once in 10^19.
_KEY_BASE = 6_364_136_223_846_793_005


@register_combiner("bks")
class BehaviourKnowledgeSpace(Calibrated):
    """The token that was most often true when the members made these same choices."""

    @dataclass
    class Config(Calibrated.Config):
        # Imaginary samples that follow the vote. Up to 1 they only settle ties and unseen tuples, as in the textbook.
        pseudo_count: float = 2.0

    uses_order_only = True

    keys: Tensor  # sorted
    seen_tokens: Tensor
    seen_counts: Tensor

    def learn(self, data: FitData) -> None:
        keys, cells = _keys(data.samples.labels).unique(return_inverse=True)
        tokens, counts = count_by_cell(cells, data.samples.targets, len(keys), data.vocabulary_size)
        self.remember(keys=keys, seen_tokens=tokens, seen_counts=counts)

    def scores(self, log_probs: Tensor) -> Tensor:
        size, keys = log_probs.size(2), _keys(log_probs.argmax(2))
        cells = torch.searchsorted(self.keys, keys).clamp_max(len(self.keys) - 1)
        counts = look_up(self.seen_tokens, self.seen_counts, cells, size) * (self.keys[cells] == keys)[:, None]
        vote = (VOTE_SHARPNESS_PER_NAT * math.log(size) * vote_shares(log_probs)).softmax(1)
        return (counts + max(self.config.pseudo_count, 1e-2) * vote).log()


def _keys(labels: Tensor) -> Tensor:
    keys = torch.zeros_like(labels[0])
    for member_labels in labels:
        keys = keys * _KEY_BASE + member_labels
    return keys
