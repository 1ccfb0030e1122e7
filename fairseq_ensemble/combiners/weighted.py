"""The weighted average, the thesis's best rule."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from ..support.errors import EnsembleError
from .base import register_combiner
from .calibrated import Calibrated
from .fit_data import FitData, minimize
from .fixed_rules import log_power_mean

_ERROR_RATE_MARGIN = 1e-4
_POOL_FLOOR = 1e-10


def log_odds_weights(error_rates: Tensor, signed: bool = False) -> Tensor:
    """Weigh members by ln((1 - e) / e), scaled to sum to 1. Over 50% errors gives 0, or less if `signed`."""
    odds = -error_rates.double().logit(_ERROR_RATE_MARGIN)
    odds = odds if signed else odds.clamp_min(0)
    if odds.sum() <= 0:
        raise EnsembleError(
            f"The members' error rates ({', '.join(f'{rate:.1%}' for rate in error_rates.tolist())}) are too high "
            "for log-odds weights. Use --combiner weighted --combiner-options method=likelihood."
        )
    return (odds / odds.sum()).float()


@register_combiner("weighted")
class Weighted(Calibrated):
    """An average weighted by each member's held-out error rate, or by likelihood."""

    @dataclass
    class Config(Calibrated.Config):
        # auto: error_rate for speech, and likelihood for translation, whose word error rates often pass 50%.
        method: Literal["auto", "error_rate", "likelihood"] = "auto"
        signed: bool = False
        pseudo_count: float = 10.0  # likelihood: the strength, in tokens, of a prior on equal weights

    takes_weights = True
    calibrates_in_sample = True

    def learn(self, data: FitData) -> None:
        if self.config.method == "error_rate" or (self.config.method == "auto" and not data.is_translation):
            self.weights = log_odds_weights(data.error_rates(), self.config.signed)
            return
        if self.config.signed:
            raise EnsembleError("Weights fitted by likelihood are never negative. Use signed with method=error_rate.")
        true_log_probs = data.samples.target_log_probs

        def loss(logits: Tensor) -> Tensor:
            log_weights = logits.log_softmax(0)
            likelihood = (log_weights[:, None] + true_log_probs).logsumexp(0).mean()
            return -likelihood - self.config.pseudo_count * log_weights.mean() / data.tokens

        self.weights = minimize(loss, torch.zeros(data.members)).softmax(0)

    def scores(self, log_probs: Tensor) -> Tensor:
        weights = self.member_weights(log_probs)
        if self.config.signed:  # the pool can fall below 0
            return (weights * log_probs.exp()).sum(0).clamp_min(_POOL_FLOOR).log()
        return log_power_mean(log_probs, weights, exponent=1)
