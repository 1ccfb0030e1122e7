"""The rule for an ensemble with an adapted member."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..support.errors import EnsembleError
from ..support.registry import require_at_least
from .base import Combiner, register_combiner
from .context import Context


@register_combiner("specialist")
class Specialist(Combiner):
    """A geometric mean in which the last member, an adapted one, takes over as its original grows unsure of the input.

    An adapted member forgets some of what its original knew, and is no less sure of itself when it does. So the
    original's doubt decides. It estimates the original's mismatch q, by which Lucey et al. flatten a member.
    """

    @dataclass
    class Config:
        original: int = 1  # its position among the members, from 1
        doubt: float = 0.02  # the original's, in nats for each character, at which q is a half
        least: float = 0.17  # the share of its weight that the specialist keeps where q is 0

        def __post_init__(self) -> None:
            require_at_least(self, original=1, doubt=1e-9, least=1e-9)

    takes_weights = takes_context = True

    def forward(self, log_probs: Tensor, context: Context | None = None) -> Tensor:
        return (self.weights_at(log_probs, context)[:, :, None] * log_probs).sum(0)

    def weights_at(self, log_probs: Tensor, context: Context | None) -> Tensor:
        original, weights = self.config.original - 1, self.member_weights(log_probs)[:, :, 0]
        if context is None or original == len(log_probs) - 1:
            return weights
        mismatch = context.doubt[original] / (context.doubt[original] + self.config.doubt)
        factors = torch.ones_like(context.doubt)
        factors[original], factors[-1] = 1 - mismatch, self.config.least + (1 - self.config.least) * mismatch
        return weights * factors / (weights * factors).sum(0)

    def check_member_count(self, members: int) -> None:
        super().check_member_count(members)
        if self.config.original > members:
            raise EnsembleError(f"The option original is {self.config.original}, and there are {members} members.")

    def without_zero_weight_members(self, members: int) -> tuple[Combiner, list[int]]:
        """If either of the two is left out, the others keep their given weights."""
        smaller, active = super().without_zero_weight_members(members)
        if smaller is not self:
            has_both = {self.config.original - 1, members - 1} <= set(active)
            position = active.index(self.config.original - 1) + 1 if has_both else len(active)
            smaller.config = replace(self.config, original=position)
        return smaller, active
