"""An average that trusts whichever member is surest at each step."""

from dataclasses import dataclass

from torch import Tensor

from .base import Combiner
from .registry import register_combiner


@register_combiner("confidence")
class Confidence(Combiner):
    """An average with weights softmax(-k * entropy), chosen anew at each step."""

    @dataclass
    class Config:
        k: float = 1.0

    def forward(self, log_probs: Tensor) -> Tensor:
        entropy = -(log_probs.exp() * log_probs).sum(2, keepdim=True)
        return ((-self.config.k * entropy).log_softmax(0) + log_probs).logsumexp(0)
