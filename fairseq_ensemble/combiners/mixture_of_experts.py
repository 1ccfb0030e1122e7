"""A mixture of frozen experts (Jacobs et al., 1991)."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from .calibrated import Calibrated
from .fit_data import FitData
from .optimize import train_with_early_stopping
from .registry import register_combiner
from .router import describe_members, new_router, route, router_samples


@register_combiner("mixture_of_experts")
class MixtureOfExperts(Calibrated):
    """An average whose weights a small router chooses at each step."""

    @dataclass
    class Config(Calibrated.Config):
        loss: Literal["likelihood", "cooperative", "competitive"] = "likelihood"
        corrupted: bool = True  # also learn from a pass in which one member's input is damaged

    calibrates_in_sample = True  # early stopping already holds utterances out

    def learn(self, data: FitData) -> None:
        samples, cues, is_held_out = router_samples(data, self.config.corrupted)
        true_log_probs = samples.target_log_probs
        products = torch.cat([_inner_products(*batch.compact()[:2]) for batch in FitData(samples)], dim=2)

        def loss(router: dict[str, Tensor], rows: Tensor) -> Tensor:
            log_weights = route(router, cues[:, rows]).log_softmax(0)
            return mixture_loss(self.config.loss, log_weights, true_log_probs[:, rows], products[:, :, rows])

        self.remember(**train_with_early_stopping(loss, new_router(data.members, cues.size(2)), is_held_out))

    def scores(self, log_probs: Tensor) -> Tensor:
        log_weights = route(dict(self.named_buffers()), describe_members(log_probs)).log_softmax(0)
        return (log_weights[:, :, None] + log_probs).logsumexp(0)


def mixture_loss(kind: str, log_weights: Tensor, true_log_probs: Tensor, products: Tensor) -> Tensor:
    """The mean loss. The squared errors are expanded, so that they need only the members' inner products."""
    log_pooled = (log_weights + true_log_probs).logsumexp(0)
    if kind == "likelihood":
        return -log_pooled.mean()
    weights = log_weights.exp()
    if kind == "cooperative":  # |y - sum w d|^2
        square = (weights * weights[:, None] * products).sum((0, 1))
    else:  # sum w |y - d|^2
        square = (weights * products.diagonal().T).sum(0)
    return (1 - 2 * log_pooled.exp() + square).mean()


def _inner_products(log_probs: Tensor, counts: Tensor) -> Tensor:
    probs = log_probs.exp()
    return torch.einsum("irk,jrk->ijr", probs * counts, probs)
