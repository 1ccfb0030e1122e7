"""A mixture of frozen experts (Jacobs et al., 1991), and its router, which `corrected_product` also uses."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from .base import Context, register_combiner
from .calibrated import Calibrated
from .fit_data import FitData, ProfileBatch
from .optimize import train_with_early_stopping

_HIDDEN_UNITS = 16
_FLOOR = 1e-6


def describe_members(log_probs: Tensor, counts: Tensor | None = None) -> Tensor:
    """The router's input, [members, rows, cues]. `counts` is the number of tokens that each column stands for."""
    probs = log_probs.exp()
    mass = probs if counts is None else probs * counts
    others = (probs.sum(0) - probs).clamp_min(0) / max(len(probs) - 1, 1)
    top, top_tokens = probs.topk(2)
    others_top, others_choice = others.max(2, keepdim=True)
    overlap = (mass * others).sum(2)
    cues = [
        -(mass * log_probs).sum(2) / 2,  # entropy
        top[..., 0],
        top[..., 0] - top[..., 1],
        overlap,
        _log(overlap),
        _log(others.gather(2, top_tokens[..., :1])[..., 0]),  # what the others make of this member's choice
        _log(probs.gather(2, others_choice)[..., 0]),  # and the reverse
        others_top[..., 0],
    ]
    stacked = torch.stack(cues, dim=2)
    return torch.cat([stacked, stacked - stacked.mean(0)], dim=2)


def _log(probs: Tensor) -> Tensor:
    return probs.clamp_min(_FLOOR).log() / 4


def new_router(members: int, cues: int, bias: float = 0.0) -> dict[str, Tensor]:
    """Make an untrained router. Its output is `bias` for every member, so that it gives the plain rule."""
    random = torch.Generator().manual_seed(0)
    return {
        "router_input": torch.randn(cues, _HIDDEN_UNITS, generator=random) / cues**0.5,
        "router_hidden_bias": torch.zeros(members, 1, _HIDDEN_UNITS),
        "router_output": torch.zeros(_HIDDEN_UNITS),
        "router_output_bias": torch.full((members, 1), bias),
    }


def route(router: dict[str, Tensor], cues: Tensor) -> Tensor:
    """Run the router on cues [members, rows, cues], for one logit for each member and row."""
    hidden = (cues @ router["router_input"] + router["router_hidden_bias"]).tanh()
    return hidden @ router["router_output"] + router["router_output_bias"]


def router_samples(data: FitData, with_corrupted: bool) -> tuple[ProfileBatch, Tensor, Tensor]:
    """The samples to train on, their cues, and which of them to hold out for early stopping."""
    sources = [data, data.corrupted()] if with_corrupted else [data]
    samples = ProfileBatch.join([source.samples for source in sources])
    cues = torch.cat([describe_members(*batch.compact()[:2]) for batch in FitData(samples)], dim=1)
    return samples, cues, torch.isin(samples.utterances, data.split()[1].samples.utterances)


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
        return (self._log_weights(log_probs)[:, :, None] + log_probs).logsumexp(0)

    def weights_at(self, log_probs: Tensor, context: Context | None) -> Tensor:
        return self._log_weights(log_probs).exp()

    def _log_weights(self, log_probs: Tensor) -> Tensor:
        return route(dict(self.named_buffers()), describe_members(log_probs)).log_softmax(0)


def mixture_loss(kind: str, log_weights: Tensor, true_log_probs: Tensor, products: Tensor) -> Tensor:
    """The router's mean loss. The squared errors are expanded, so that they need only the members' inner products."""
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
