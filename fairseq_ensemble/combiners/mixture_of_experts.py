"""A mixture of frozen experts (Jacobs et al., 1991), and its router, which `corrected_product` also uses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from .base import register_combiner
from .calibrated import Calibrated
from .context import Context
from .fit_data import FitData, ProfileBatch

_HIDDEN_UNITS = 16
_FLOOR = 1e-6
_STEPS, _STEPS_PER_VALIDATION = 1200, 50
_BATCH_ROWS, _VALIDATION_ROWS = 512, 8192


def router_features(log_probs: Tensor, counts: Tensor | None = None) -> Tensor:
    """The router's input, [members, rows, features]. `counts` is the number of tokens that each column stands for."""
    probs = log_probs.exp()
    mass = probs if counts is None else probs * counts
    others = (probs.sum(0) - probs).clamp_min(0) / max(len(probs) - 1, 1)
    top, top_tokens = probs.topk(2)
    others_top, others_choice = others.max(2, keepdim=True)
    overlap = (mass * others).sum(2)
    features = [
        -(mass * log_probs).sum(2) / 2,  # entropy
        top[..., 0],
        top[..., 0] - top[..., 1],
        overlap,
        _log(overlap),
        _log(others.gather(2, top_tokens[..., :1])[..., 0]),  # the others' probability of this member's top token
        _log(probs.gather(2, others_choice)[..., 0]),  # and the reverse
        others_top[..., 0],
    ]
    stacked = torch.stack(features, dim=2)
    return torch.cat([stacked, stacked - stacked.mean(0)], dim=2)


def _log(probs: Tensor) -> Tensor:
    return probs.clamp_min(_FLOOR).log() / 4


def new_router(members: int, feature_count: int, bias: float = 0.0) -> dict[str, Tensor]:
    """Make an untrained router. Its output is `bias` for every member, so that it gives the plain rule."""
    random = torch.Generator().manual_seed(0)
    return {
        "router_input": torch.randn(feature_count, _HIDDEN_UNITS, generator=random) / feature_count**0.5,
        "router_hidden_bias": torch.zeros(members, 1, _HIDDEN_UNITS),
        "router_output": torch.zeros(_HIDDEN_UNITS),
        "router_output_bias": torch.full((members, 1), bias),
    }


def route(router: dict[str, Tensor], features: Tensor) -> Tensor:
    """Run the router on features [members, rows, features], for one logit for each member and row."""
    hidden = (features @ router["router_input"] + router["router_hidden_bias"]).tanh()
    return hidden @ router["router_output"] + router["router_output_bias"]


def router_samples(data: FitData, with_corrupted: bool) -> tuple[ProfileBatch, Tensor, Tensor]:
    """The samples to train on, their features, and which of them to hold out for early stopping."""
    sources = [data, data.corrupted()] if with_corrupted else [data]
    samples = ProfileBatch.join([source.samples for source in sources])
    features = torch.cat([router_features(*batch.compact()[:2]) for batch in FitData(samples)], dim=1)
    return samples, features, torch.isin(samples.utterances, data.split()[1].samples.utterances)


@torch.enable_grad()
def train_with_early_stopping(
    loss: Callable[[dict[str, Tensor], Tensor], Tensor], start: dict[str, Tensor], is_held_out: Tensor
) -> dict[str, Tensor]:
    """Run Adam on `loss(parameters, rows)`. Returns what did best on the held-out rows, which may be `start` itself."""
    random = torch.Generator().manual_seed(0)
    held_out, training = is_held_out.nonzero()[:, 0], (~is_held_out).nonzero()[:, 0]
    held_out = held_out[torch.randperm(len(held_out), generator=random)[:_VALIDATION_ROWS]]
    parameters = {name: value.clone().requires_grad_() for name, value in start.items()}
    optimizer = torch.optim.Adam(parameters.values(), lr=0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _STEPS)
    best, best_loss = start, float(loss(start, held_out))
    # A small set needs no more than about a hundred passes.
    steps = min(_STEPS, 100 + len(training) // 4) if len(training) else 0
    for step in range(1, steps + 1):
        optimizer.zero_grad()
        loss(parameters, training[torch.randint(len(training), (_BATCH_ROWS,), generator=random)]).backward()
        optimizer.step()
        schedule.step()
        if step % _STEPS_PER_VALIDATION == 0:
            snapshot = {name: value.detach().clone() for name, value in parameters.items()}
            if (held_out_loss := float(loss(snapshot, held_out))) < best_loss:
                best, best_loss = snapshot, held_out_loss
    return best


@register_combiner("mixture_of_experts")
class MixtureOfExperts(Calibrated):
    """An average whose weights a small router chooses at each step."""

    @dataclass
    class Config(Calibrated.Config):
        loss: Literal["likelihood", "cooperative", "competitive"] = "likelihood"
        corrupted: bool = True  # also learn from a pass in which one member's input is damaged

    calibrates_in_sample = True  # early stopping already holds utterances out

    def learn(self, data: FitData) -> None:
        samples, features, is_held_out = router_samples(data, self.config.corrupted)
        true_log_probs = samples.target_log_probs
        products = torch.cat([_inner_products(*batch.compact()[:2]) for batch in FitData(samples)], dim=2)

        def loss(router: dict[str, Tensor], rows: Tensor) -> Tensor:
            log_weights = route(router, features[:, rows]).log_softmax(0)
            return mixture_loss(self.config.loss, log_weights, true_log_probs[:, rows], products[:, :, rows])

        self.remember(**train_with_early_stopping(loss, new_router(data.members, features.size(2)), is_held_out))

    def scores(self, log_probs: Tensor) -> Tensor:
        return (self._log_weights(log_probs)[:, :, None] + log_probs).logsumexp(0)

    def weights_at(self, log_probs: Tensor, context: Context | None) -> Tensor:
        return self._log_weights(log_probs).exp()

    def _log_weights(self, log_probs: Tensor) -> Tensor:
        return route(dict(self.named_buffers()), router_features(log_probs)).log_softmax(0)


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
