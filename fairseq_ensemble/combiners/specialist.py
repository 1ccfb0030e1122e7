"""The rule for an ensemble with an adapted member."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from ..support.registry import require_at_least
from .base import Combiner, register_combiner
from .context import Context


@register_combiner("specialist")
class Specialist(Combiner):
    """A geometric mean in which an adapted member takes over as its original grows unsure of the input.

    An adapted member forgets some of what its original knew, and is no less sure of itself when it does. So the
    original's doubt decides. It estimates the original's mismatch q, by which Lucey et al. flatten a member.
    """

    @dataclass
    class Config:
        halfway_doubt: float = 0.02  # the original's, in nats for each character, at which q is a half
        least_share: float = 0.17  # of its weight, that the adapted member keeps where q is 0

        def __post_init__(self) -> None:
            require_at_least(self, halfway_doubt=1e-9, least_share=1e-9)

    takes_weights = takes_context = True
    _originals: Mapping[int, int] = {}

    def for_members(self, originals: Mapping[int, int]) -> "Specialist":
        """The rule for an ensemble in which each of these adapted members has that original. Both are indices."""
        rule = copy.deepcopy(self)
        rule._originals = originals
        return rule

    def forward(self, log_probs: Tensor, context: Context | None = None) -> Tensor:
        return (self.weights_at(log_probs, context)[:, :, None] * log_probs).sum(0)

    def weights_at(self, log_probs: Tensor, context: Context | None) -> Tensor:
        weights, least = self.member_weights(log_probs)[:, :, 0], self.config.least_share
        if context is None:
            return weights
        factors, mismatch = torch.ones_like(context.doubt), context.doubt / (context.doubt + self.config.halfway_doubt)
        for adapted, original in self._originals.items():
            factors[original], factors[adapted] = 1 - mismatch[original], least + (1 - least) * mismatch[original]
        return weights * factors / (weights * factors).sum(0)
