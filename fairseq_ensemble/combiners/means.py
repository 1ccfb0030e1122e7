"""The power means, of which the average is one."""

from dataclasses import dataclass

from torch import Tensor

from .base import Combiner
from .registry import register_combiner

# Below this the power mean's formula drowns in rounding, and it equals the geometric mean anyway.
_NEGLIGIBLE_EXPONENT = 1e-4


def log_power_mean(log_probs: Tensor, weights: Tensor, exponent: float) -> Tensor:
    """The log of the weighted power mean over the first dimension: ln (sum_i w_i d_i^a)^(1/a)."""
    if len(log_probs) == 1 and not weights.requires_grad:
        return log_probs[0]
    if abs(exponent) < _NEGLIGIBLE_EXPONENT:
        return (weights * log_probs).sum(0)
    # logsumexp, with one large temporary in place of its two
    terms = weights.log().add(log_probs, alpha=exponent)
    peak = terms.amax(0).detach()
    return (terms.sub_(peak).exp_().sum(0).log() + peak) / exponent


class Mean(Combiner):
    """A weighted power mean of the probabilities. Each subclass sets the exponent."""

    takes_weights = True
    exponent: float

    def forward(self, log_probs: Tensor) -> Tensor:
        return log_power_mean(log_probs, self.member_weights(log_probs), self.exponent)


@register_combiner("average")
class Average(Mean):
    """The arithmetic mean of the probabilities, as in stock fairseq."""

    exponent = 1


@register_combiner("geometric")
class Geometric(Mean):
    """The mean of the log-probabilities."""

    exponent = 0


@register_combiner("harmonic")
class Harmonic(Mean):
    """The harmonic mean, which follows the most doubtful member."""

    exponent = -1


@register_combiner("power_mean")
class PowerMean(Mean):
    """The mean of any exponent: 1 is `average`, 0 `geometric` and -1 `harmonic`."""

    @dataclass
    class Config:
        exponent: float = 0.5

    def __init__(self, config: Config | None = None) -> None:
        super().__init__(config)
        self.exponent = self.config.exponent
