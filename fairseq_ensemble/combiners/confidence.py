"""An average that trusts whichever member is surest at each step."""

from dataclasses import dataclass

from torch import Tensor

from .base import Combiner, Context
from .registry import register_combiner


@register_combiner("confidence")
class Confidence(Combiner):
    """An average with weights softmax(-k * entropy), chosen anew at each step."""

    @dataclass
    class Config:
        k: float = 1.0

    def forward(self, log_probs: Tensor) -> Tensor:
        return (self._log_weights(log_probs)[:, :, None] + log_probs).logsumexp(0)

    def weights_at(self, log_probs: Tensor, context: Context | None) -> Tensor:
        return self._log_weights(log_probs).exp()

    def _log_weights(self, log_probs: Tensor) -> Tensor:
        entropy = -(log_probs.exp() * log_probs).sum(2)
        return (-self.config.k * entropy).log_softmax(0)
