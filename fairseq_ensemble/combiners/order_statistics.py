"""The largest, smallest and middle probability that the members give each token."""

import torch
from torch import Tensor

from .base import Combiner
from .registry import register_combiner


@register_combiner("max")
class Max(Combiner):
    """The most confident member's probability."""

    def forward(self, log_probs: Tensor) -> Tensor:
        return log_probs.amax(0)


@register_combiner("min")
class Min(Combiner):
    """The least confident member's probability."""

    def forward(self, log_probs: Tensor) -> Tensor:
        return log_probs.amin(0)


@register_combiner("median")
class Median(Combiner):
    """The middle probability, or the mean of the middle two."""

    def forward(self, log_probs: Tensor) -> Tensor:
        ordered = log_probs.sort(0).values
        return torch.logaddexp(ordered[len(ordered) // 2], ordered[(len(ordered) - 1) // 2])
