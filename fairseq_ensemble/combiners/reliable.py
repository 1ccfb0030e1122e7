"""A product of experts in which each member is weighted by how reliable it seems on this input."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..support.registry import require_at_least
from .base import Combiner, register_combiner
from .context import Context
from .fit_data import FitData, compact_cross_entropy, minimize

_ENTROPY_FLOOR = 0.01  # in nats for each character. Below it, members count as equally sure
_STEEPNESS_PER_DISAGREEMENT = 10.0  # the weights spread further as the members' texts differ more
_DISAGREEMENT_PENALTY = 5.0  # against the log of the entropy. It cancels out if there are only two members
_STEP_ENTROPY_SCALE = 10.0  # from one step's entropy to the range of `Context.doubt`
_STEEPNESS = 0.5


def log_trust(context: Context, steepness: float | Tensor = _STEEPNESS) -> Tensor:
    """Each member's log-weight, [members, rows]. The more they disagree, the more the most confident one gets."""
    exponent = steepness * (1 + _STEEPNESS_PER_DISAGREEMENT * context.disagreement.mean(0))
    penalty = (context.doubt + _ENTROPY_FLOOR).log() + _DISAGREEMENT_PENALTY * context.disagreement
    return (-exponent * penalty).log_softmax(0)


@register_combiner("reliable")
class Reliable(Combiner):
    """A geometric mean, weighted by how sure each member is of the whole input, in which no member can veto."""

    @dataclass
    class Config:
        steepness: float = _STEEPNESS  # 0 keeps the given weights
        bound: float = 6.0  # the most nats by which a member may rate a token below the weighted average

        def __post_init__(self) -> None:
            require_at_least(self, steepness=0, bound=0)

    takes_weights = takes_context = fitting_is_optional = True

    def forward(self, log_probs: Tensor, context: Context | None = None) -> Tensor:
        return self._pool(log_probs, self._log_weights(log_probs, context))

    def weights_at(self, log_probs: Tensor, context: Context | None) -> Tensor:
        return self._log_weights(log_probs, context).softmax(0)

    def _log_weights(self, log_probs: Tensor, context: Context | None) -> Tensor:
        steepness = getattr(self, "fitted_steepness", self.config.steepness)
        trust = log_trust(context or _context_of_one_step(log_probs), steepness)
        return self.member_weights(log_probs)[:, 0].log() + trust

    def _pool(self, log_probs: Tensor, log_weights: Tensor) -> Tensor:
        weights = log_weights.softmax(0)[:, :, None]
        floor = (weights * log_probs.exp()).sum(0).clamp_min(1e-30).log() - self.config.bound
        return (weights * torch.maximum(log_probs, floor)).sum(0)

    def fit(self, data: FitData) -> None:
        """Fit the weights and the steepness by likelihood."""
        self.cpu()
        log_probs, counts, columns = data.samples.compact()
        context = data.samples.context or _context_of_one_step(log_probs, counts)

        def loss(parameters: Tensor) -> Tensor:  # a logit for each member, then the log of a factor on the steepness
            trust = log_trust(context, self.config.steepness * parameters[-1].exp())
            scores = self._pool(log_probs, parameters[:-1, None] + trust)
            return compact_cross_entropy(scores, counts, columns) + parameters.square().sum() / data.tokens

        fitted = minimize(loss, torch.zeros(data.members + 1))
        self.weights = fitted[:-1].softmax(0)
        self.remember(fitted_steepness=self.config.steepness * fitted[-1].exp())


def _context_of_one_step(log_probs: Tensor, counts: Tensor | float = 1.0) -> Context:
    entropy = -(counts * log_probs.exp() * log_probs).sum(2)
    return Context(entropy / _STEP_ENTROPY_SCALE, torch.zeros_like(entropy))
