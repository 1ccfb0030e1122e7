"""A product that listens to each member only as far as it seems reliable on this input."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..support.registry import require_at_least
from .base import Combiner, Context, register_combiner
from .fit_data import FitData
from .optimize import minimize

_LEAST_DOUBT = 0.01  # below this, members count as equally sure
_DISPUTE = 10.0  # how much faster the weights part as the members' texts differ
_OUTVOTED = 5.0  # how much more it counts to differ from the others than to be unsure. Two members differ alike
_STEP_ENTROPY_PER_DOUBT = 10.0
_STEEPNESS = 0.5


def log_trust(context: Context, steepness: float | Tensor = _STEEPNESS) -> Tensor:
    """The log of each member's share, [members, rows]. The more they disagree, the more goes to the surest."""
    exponent = steepness * (1 + _DISPUTE * context.disagreement.mean(0))
    suspicion = (context.doubt + _LEAST_DOUBT).log() + _OUTVOTED * context.disagreement
    return (-exponent * suspicion).log_softmax(0)


@register_combiner("reliable")
class Reliable(Combiner):
    """A geometric mean, weighted by how sure each member is of the whole input, in which no member can veto."""

    @dataclass
    class Config:
        steepness: float = _STEEPNESS  # 0 keeps the given weights
        bound: float = 6.0  # the most nats by which a member may rate a token below the weighted average

    takes_weights = takes_context = fitting_is_optional = True

    def __init__(self, config: Config | None = None) -> None:
        super().__init__(config)
        require_at_least(self.config, steepness=0, bound=0)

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

        def loss(change: Tensor) -> Tensor:
            trust = log_trust(context, self.config.steepness * change[-1].exp())
            scores = self._pool(log_probs, change[:-1, None] + trust)
            surprise = (scores + counts.log()).logsumexp(1) - scores.gather(1, columns[:, None])[:, 0]
            return surprise.mean() + change.square().sum() / data.tokens

        found = minimize(loss, torch.zeros(data.members + 1))
        self.weights = found[:-1].softmax(0)
        self.remember(fitted_steepness=self.config.steepness * found[-1].exp())


def _context_of_one_step(log_probs: Tensor, counts: Tensor | float = 1.0) -> Context:
    entropy = -(counts * log_probs.exp() * log_probs).sum(2)
    return Context(entropy / _STEP_ENTROPY_PER_DOUBT, torch.zeros_like(entropy))
