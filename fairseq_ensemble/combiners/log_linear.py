"""A geometric mean with free exponents."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..support.registry import require_at_least
from .base import Combiner, register_combiner
from .context import Context
from .fit_data import FitData, minimize

# A negative exponent would turn a token that a member rules out into a favourite.
_FLOOR = -50.0


@register_combiner("log_linear")
class LogLinear(Combiner):
    """A sum of log-probabilities with weights fitted by likelihood. Their total is its sharpness."""

    @dataclass
    class Config:
        shrinkage: float = 50.0  # the L2 penalty towards equal weights, in nats for the whole fitting set

        def __post_init__(self) -> None:
            require_at_least(self, shrinkage=0)

    exponents: Tensor

    def fit(self, data: FitData) -> None:
        """Fit the exponents by likelihood."""
        log_probs, counts, columns = data.samples.compact()
        log_probs.clamp_min_(_FLOOR)
        true_log_probs = log_probs[:, torch.arange(data.tokens), columns].mean(1)

        def loss(exponents: Tensor) -> Tensor:
            normalizers = (torch.einsum("m,mrk->rk", exponents, log_probs) + counts.log()).logsumexp(1)
            spread = (exponents - exponents.mean()).square().sum()
            penalty = self.config.shrinkage * spread + (exponents.sum() - 1).square()
            return normalizers.mean() - exponents @ true_log_probs + penalty / data.tokens

        self.remember(exponents=minimize(loss, torch.full((data.members,), 1 / data.members)))
        self.fitted_shape = (data.members, data.vocabulary_size)

    def weights_at(self, log_probs: Tensor, context: Context | None) -> Tensor:
        return self.exponents[:, None]

    def forward(self, log_probs: Tensor) -> Tensor:
        return (self.exponents[:, None, None] * log_probs.clamp_min(_FLOOR)).sum(0)
