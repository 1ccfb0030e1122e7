"""A small network that rates each member at each step, from its confidence and its agreement with the others."""

import torch
from torch import Tensor

from .fit_data import FitData, ProfileBatch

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
    own = torch.stack(cues, dim=2)
    return torch.cat([own, own - own.mean(0)], dim=2)


def new_router(members: int, cues: int, bias: float = 0.0) -> dict[str, Tensor]:
    """Its output starts at `bias` for every member, so that an untrained router gives the plain rule."""
    random = torch.Generator().manual_seed(0)
    return {
        "router_input": torch.randn(cues, _HIDDEN_UNITS, generator=random) / cues**0.5,
        "router_hidden_bias": torch.zeros(members, 1, _HIDDEN_UNITS),
        "router_output": torch.zeros(_HIDDEN_UNITS),
        "router_output_bias": torch.full((members, 1), bias),
    }


def route(router: dict[str, Tensor], cues: Tensor) -> Tensor:
    """One logit for each member and row."""
    hidden = (cues @ router["router_input"] + router["router_hidden_bias"]).tanh()
    return hidden @ router["router_output"] + router["router_output_bias"]


def router_samples(data: FitData, with_corrupted: bool) -> tuple[ProfileBatch, Tensor, Tensor]:
    """The samples to train on, their cues, and which of them to hold out for early stopping."""
    sources = [data, data.corrupted()] if with_corrupted else [data]
    samples = ProfileBatch.join([source.samples for source in sources])
    cues = torch.cat([describe_members(*batch.compact()[:2]) for batch in FitData(samples)], dim=1)
    return samples, cues, torch.isin(samples.utterances, data.split()[1].samples.utterances)


def _log(probs: Tensor) -> Tensor:
    return probs.clamp_min(_FLOOR).log() / 4
