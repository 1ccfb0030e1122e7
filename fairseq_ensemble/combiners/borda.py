"""The Borda count."""

import torch
from torch import Tensor

from .calibrated import Sharpened
from .registry import register_combiner
from .votes import tie_breaker


def rank_sums(log_probs: Tensor) -> Tensor:
    """The sum over members of each token's rank, where the best is 1."""
    order = log_probs.argsort(dim=2, descending=True, stable=True)
    ranks = torch.arange(1.0, order.size(2) + 1, device=order.device).expand_as(order)
    return torch.empty_like(log_probs).scatter_(2, order, ranks).sum(0)


@register_combiner("borda")
class Borda(Sharpened):
    """Each member ranks the tokens, and the best mean rank wins."""

    uses_order_only = True
    sharpness_per_nat = 0.7

    def points(self, log_probs: Tensor) -> Tensor:
        """The textbook count: c - 1 points for a member's best token, down to 0."""
        return len(log_probs) * log_probs.size(2) - rank_sums(log_probs)

    def scores(self, log_probs: Tensor) -> Tensor:
        return -((rank_sums(log_probs) - tie_breaker(log_probs)) / len(log_probs)).log()
