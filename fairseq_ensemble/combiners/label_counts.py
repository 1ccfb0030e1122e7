"""Naive Bayes and the behaviour knowledge space (BKS): rules that count true tokens by the members' top tokens.

Both keep a sparse table of counts. Its cells are one member's top token for naive Bayes, and all members' for BKS.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .base import LOG_ZERO, register_combiner
from .calibrated import Calibrated
from .fit_data import FitData
from .votes import VOTE_SHARPNESS_PER_NAT, vote_shares

_MAX_TOKENS_PER_CELL = 64
_MAX_ENTRIES = 4_000_000
_HASH_BASE = 6_364_136_223_846_793_005


def _count_by_cell(cells: Tensor, targets: Tensor, cell_count: int, vocabulary_size: int) -> tuple[Tensor, Tensor]:
    """Count each cell's commonest true tokens. Returns the tokens and their counts, [cells, K], padded with 0s."""
    pairs, counts = (cells * vocabulary_size + targets).unique(return_counts=True)
    order = ((pairs // vocabulary_size) * (counts.max() + 1) - counts).argsort(stable=True)
    pairs, counts = pairs[order], counts[order]
    pair_cells = pairs // vocabulary_size
    ranks = torch.arange(len(pairs)) - torch.searchsorted(pair_cells, pair_cells)
    width = min(int(ranks.max()) + 1, _MAX_TOKENS_PER_CELL, max(1, _MAX_ENTRIES // cell_count))
    kept = ranks < width
    tokens, table = torch.zeros(cell_count, width, dtype=torch.int32), torch.zeros(cell_count, width)
    tokens[pair_cells[kept], ranks[kept]] = (pairs[kept] % vocabulary_size).int()
    table[pair_cells[kept], ranks[kept]] = counts[kept].float()
    return tokens, table


def _look_up(tokens: Tensor, table: Tensor, cells: Tensor, vocabulary_size: int) -> Tensor:
    """Expand the counts of the given cells [...] to the whole vocabulary: [..., vocabulary]."""
    return table.new_zeros(*cells.shape, vocabulary_size).scatter_add_(-1, tokens[cells].long(), table[cells])


@register_combiner("naive_bayes")
class NaiveBayes(Calibrated):
    """Bayes' rule on the members' confusion matrices."""

    @dataclass
    class Config(Calibrated.Config):
        # Prior samples of each token, on which a member is right as often as usual. 0 gives the textbook rule.
        pseudo_count: float = 10.0

    uses_order_only = True

    confused_tokens: Tensor  # [member * vocabulary + its top token, K]
    confusions: Tensor
    token_counts: Tensor
    accuracies: Tensor

    def learn(self, data: FitData) -> None:
        size, targets = data.vocabulary_size, data.samples.targets
        cells = _confusion_cells(data.samples.labels, size).flatten()
        tokens, confusions = _count_by_cell(cells, targets.repeat(data.members), data.members * size, size)
        self.remember(
            confused_tokens=tokens,
            confusions=confusions,
            token_counts=torch.bincount(targets, minlength=size).float(),
            accuracies=data.accuracies(),
        )

    def scores(self, log_probs: Tensor) -> Tensor:
        size, pseudo = log_probs.size(2), self.config.pseudo_count
        labels, accuracies = log_probs.argmax(2), self.accuracies[:, None, None]
        counts = _look_up(self.confused_tokens, self.confusions, _confusion_cells(labels, size), size)
        per_wrong_token = (1 - accuracies) / max(size - 1, 1)
        counts += 1 / size + pseudo * per_wrong_token
        counts.scatter_add_(2, labels[:, :, None], (pseudo * (accuracies - per_wrong_token)).expand(*labels.shape, 1))
        log_prior = (self.token_counts + min(pseudo, 1)).log().clamp_min(LOG_ZERO)
        return log_prior + counts.log_().sum(0) - len(log_probs) * (self.token_counts + 1 + pseudo).log()


@register_combiner("bks")
class BehaviourKnowledgeSpace(Calibrated):
    """The token that was most often true when the members made these same choices."""

    @dataclass
    class Config(Calibrated.Config):
        # Prior samples that follow the vote. Up to 1 they only settle ties and unseen tuples, as in the textbook.
        pseudo_count: float = 2.0

    uses_order_only = True

    keys: Tensor  # sorted
    seen_tokens: Tensor
    seen_counts: Tensor

    def learn(self, data: FitData) -> None:
        keys, cells = _hash_labels(data.samples.labels).unique(return_inverse=True)
        tokens, counts = _count_by_cell(cells, data.samples.targets, len(keys), data.vocabulary_size)
        self.remember(keys=keys, seen_tokens=tokens, seen_counts=counts)

    def scores(self, log_probs: Tensor) -> Tensor:
        size, keys = log_probs.size(2), _hash_labels(log_probs.argmax(2))
        cells = torch.searchsorted(self.keys, keys).clamp_max(len(self.keys) - 1)
        counts = _look_up(self.seen_tokens, self.seen_counts, cells, size) * (self.keys[cells] == keys)[:, None]
        vote = (VOTE_SHARPNESS_PER_NAT * math.log(size) * vote_shares(log_probs)).softmax(1)
        return (counts + max(self.config.pseudo_count, 1e-2) * vote).log()


def _confusion_cells(labels: Tensor, size: int) -> Tensor:
    return labels + size * torch.arange(len(labels), device=labels.device)[:, None]


def _hash_labels(labels: Tensor) -> Tensor:
    """A polynomial hash of each row's top tokens, which wraps at 64 bits. Two collide about once in 10^19."""
    keys = torch.zeros_like(labels[0])
    for member_labels in labels:
        keys = keys * _HASH_BASE + member_labels
    return keys
