"""The rules that work without fitting: power means, order statistics, the product and weighting by entropy."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .base import Combiner, register_combiner
from .context import Context
from .fit_data import FitData

# Below this the power mean's formula is lost in rounding errors, and it equals the geometric mean anyway.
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
    """The harmonic mean, which is dominated by the lowest probability."""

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


def log_product(log_probs: Tensor, log_prior: Tensor | float) -> Tensor:
    """The log of the product rule for p members: ln (prior^-(p-1) prod_i d_i)."""
    return log_probs.sum(0) - (len(log_probs) - 1) * log_prior


@register_combiner("product")
class Product(Combiner):
    """The product of the probabilities. Priors are uniform unless fitting counts them."""

    fitting_is_optional = True

    def fit(self, data: FitData) -> None:
        """Count the true tokens for the priors. A tiny prior would favour its token, so an unseen one counts once."""
        counts = torch.bincount(data.samples.targets, minlength=data.vocabulary_size).clamp_min(1)
        self.remember(log_prior=(counts / counts.sum()).log())
        self.fitted_shape = (data.members, data.vocabulary_size)

    def forward(self, log_probs: Tensor) -> Tensor:
        return log_product(log_probs, getattr(self, "log_prior", 0.0))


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
