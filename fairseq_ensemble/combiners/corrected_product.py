"""The product rule with the mismatch correction of Lucey, Sridharan and Chandran."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ..support.arguments import parse_weights
from ..support.errors import EnsembleError
from .base import register_combiner
from .calibrated import Sharpened
from .context import Context
from .fit_data import FitData, compact_cross_entropy
from .fixed_rules import log_product
from .mixture_of_experts import new_router, route, router_features, router_samples, train_with_early_stopping

_INITIAL_MISMATCH_LOGIT = -3.0


def mismatch(log_probs: Tensor, true_log_probs: Tensor) -> Tensor:
    """Measure the paper's q, [members, rows]. It is an oracle: it needs the true posterior in the test conditions."""
    return (1 - torch.minimum(log_probs, true_log_probs).exp().sum(-1)).clamp(0, 1)


def corrected_product(log_probs: Tensor, q: Tensor, log_prior: Tensor | None = None) -> Tensor:
    """Move each member a share `q` [members, rows] of the way to the prior, then multiply. Not normalised."""
    prior = log_probs.new_full((), -math.log(log_probs.size(2))) if log_prior is None else log_prior
    return _correct(log_probs, q.log(), (-q).log1p(), prior)


def _correct(log_probs: Tensor, log_q: Tensor, log_one_minus_q: Tensor, log_prior: Tensor) -> Tensor:
    return log_product(torch.logaddexp(log_one_minus_q[..., None] + log_probs, log_q[..., None] + log_prior), log_prior)


@register_combiner("corrected_product")
class CorrectedProduct(Sharpened):
    """The product, after flattening each member by an estimate of its mismatch."""

    @dataclass
    class Config(Sharpened.Config):
        q: str | None = None  # a fixed mismatch for each member, as in 0.9:0:0.2, in place of the estimator

    def __init__(self, config: Config | None = None) -> None:
        super().__init__(config)
        if self.config.q is not None:
            given = parse_weights(str(self.config.q).replace(":", ","))
            if not all(0 <= share <= 1 for share in given):
                raise EnsembleError(f"Each mismatch in the option q is a share from 0 to 1. Got {self.config.q}.")
            self.remember(given_q=torch.tensor(given)[:, None])

    def runs_unfitted(self) -> bool:
        return self.config.q is not None

    def check_member_count(self, members: int) -> None:
        if self.config.q is not None and len(given := self.get_buffer("given_q")) != members:
            raise EnsembleError(f"The option q has {len(given)} values for {members} members. Give one for each.")

    def fit(self, data: FitData) -> None:
        """Train the estimator of mismatch, on clean and corrupted input, together with the sharpness."""
        if self.config.q is not None:
            raise EnsembleError("With the option q there is nothing to fit. Leave it out to fit the estimator.")
        samples, features, is_held_out = router_samples(data, with_corrupted=True)
        start = new_router(data.members, features.size(2), _INITIAL_MISMATCH_LOGIT)
        # Members are far from independent, so their plain product is about `members` times too sharp.
        start["log_sharpness"] = torch.tensor(-math.log(data.members))

        def loss(parameters: dict[str, Tensor], rows: Tensor) -> Tensor:
            log_probs, counts, columns = samples[rows].compact()
            scores = _estimate_and_correct(parameters, features[:, rows], log_probs, data.vocabulary_size)
            return compact_cross_entropy(parameters["log_sharpness"].exp() * scores, counts, columns)

        router = train_with_early_stopping(loss, start, is_held_out)
        sharpness = router.pop("log_sharpness").exp()
        self.remember(**router)
        self.fitted_shape = (data.members, data.vocabulary_size)
        if self.config.sharpness is None:
            self.remember(sharpness=sharpness)

    def weights_at(self, log_probs: Tensor, context: Context | None) -> Tensor:
        """The share of its distribution that each member keeps, which is 1 - q."""
        if self.config.q is not None:
            return 1 - self.get_buffer("given_q")
        return route(dict(self.named_buffers()), router_features(log_probs)).neg().sigmoid()

    def scores(self, log_probs: Tensor) -> Tensor:
        if self.config.q is not None:
            return corrected_product(log_probs, self.get_buffer("given_q"))
        router = dict(self.named_buffers())
        return _estimate_and_correct(router, router_features(log_probs), log_probs, log_probs.size(2))


def _estimate_and_correct(
    router: dict[str, Tensor], features: Tensor, log_probs: Tensor, vocabulary_size: int
) -> Tensor:
    # The prior is uniform: a member's posterior already holds the context, which token frequencies know nothing of.
    logits = route(router, features)
    log_prior = log_probs.new_full((), -math.log(vocabulary_size))
    return _correct(log_probs, logsigmoid(logits), logsigmoid(-logits), log_prior)
