"""Naive Bayes over the members' top tokens (Xu, Krzyzak and Suen, 1992)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .base import LOG_ZERO
from .calibrated import Calibrated
from .counts import count_by_cell, look_up
from .fit_data import FitData
from .registry import register_combiner


@register_combiner("naive_bayes")
class NaiveBayes(Calibrated):
    """Bayes' rule on the members' confusion matrices."""

    @dataclass
    class Config(Calibrated.Config):
        # Imaginary samples of each token, on which a member is right as often as usual. 0 gives the textbook rule.
        pseudo_count: float = 10.0

    uses_order_only = True

    confused_tokens: Tensor  # [member * vocabulary + its top token, K]
    confusions: Tensor
    token_counts: Tensor
    accuracies: Tensor

    def learn(self, data: FitData) -> None:
        size, targets = data.vocabulary_size, data.samples.targets
        cells = _cells(data.samples.labels, size).flatten()
        tokens, confusions = count_by_cell(cells, targets.repeat(data.members), data.members * size, size)
        self.remember(
            confused_tokens=tokens,
            confusions=confusions,
            token_counts=torch.bincount(targets, minlength=size).float(),
            accuracies=data.accuracies(),
        )

    def scores(self, log_probs: Tensor) -> Tensor:
        size, pseudo = log_probs.size(2), self.config.pseudo_count
        labels, accuracies = log_probs.argmax(2), self.accuracies[:, None, None]
        counts = look_up(self.confused_tokens, self.confusions, _cells(labels, size), size)
        elsewhere = (1 - accuracies) / max(size - 1, 1)
        counts += 1 / size + pseudo * elsewhere
        counts.scatter_add_(2, labels[:, :, None], (pseudo * (accuracies - elsewhere)).expand(*labels.shape, 1))
        log_prior = (self.token_counts + min(pseudo, 1)).log().clamp_min(LOG_ZERO)
        return log_prior + counts.log_().sum(0) - len(log_probs) * (self.token_counts + 1 + pseudo).log()


def _cells(labels: Tensor, size: int) -> Tensor:
    return labels + size * torch.arange(len(labels), device=labels.device)[:, None]
