"""Rules that see only each member's ranking: votes and the Borda count."""

import torch
from torch import Tensor

from .base import register_combiner
from .calibrated import Calibrated, Sharpened
from .fit_data import FitData
from .weighted import log_odds_weights

VOTE_SHARPNESS_PER_NAT = 1.8
_MAX_MEMBERS_TO_ENUMERATE = 10


def tie_breaker(log_probs: Tensor) -> Tensor:
    """A term that orders tokens by mean probability, but is too small to outweigh a whole vote or point."""
    return log_probs.exp().mean(0) / 4


def count_votes(log_probs: Tensor, weights: Tensor | None = None) -> Tensor:
    """Count the members that put each token first, or add up their weights: [rows, vocabulary]."""
    labels = log_probs.argmax(2).T
    votes = log_probs.new_ones(()) if weights is None else weights
    return torch.zeros_like(log_probs[0]).scatter_add_(1, labels, votes.expand_as(labels))


def vote_shares(log_probs: Tensor) -> Tensor:
    """Each token's share of the votes, with ties broken: [rows, vocabulary]."""
    return (count_votes(log_probs) + tie_breaker(log_probs)) / len(log_probs)


@register_combiner("vote")
class Vote(Sharpened):
    """The token that most members put first."""

    uses_order_only = True
    sharpness_per_nat = VOTE_SHARPNESS_PER_NAT

    def scores(self, log_probs: Tensor) -> Tensor:
        return vote_shares(log_probs)


@register_combiner("weighted_vote")
class WeightedVote(Calibrated):
    """Votes weighted by the log-odds of each member's token accuracy."""

    takes_weights = True
    uses_order_only = True
    calibrates_in_sample = True
    sharpness_per_nat = VOTE_SHARPNESS_PER_NAT

    def learn(self, data: FitData) -> None:
        self.weights = log_odds_weights(1 - data.accuracies())

    def scores(self, log_probs: Tensor) -> Tensor:
        weights = self.member_weights(log_probs).flatten()
        return count_votes(log_probs, weights) + _smallest_margin(weights) * tie_breaker(log_probs)


def _smallest_margin(weights: Tensor) -> Tensor:
    """The least by which one set of members can outvote another."""
    totals = weights.new_zeros(1)
    for weight in weights[:_MAX_MEMBERS_TO_ENUMERATE]:
        totals = torch.cat([totals, totals + weight])
    gaps = totals.sort().values.diff()
    smallest = gaps.masked_fill(gaps < 1e-6, 1).min()
    return smallest if len(weights) <= _MAX_MEMBERS_TO_ENUMERATE else smallest.clamp_max(1e-3)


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

    def scores(self, log_probs: Tensor) -> Tensor:
        return -((rank_sums(log_probs) - tie_breaker(log_probs)) / len(log_probs)).log()
