"""Stacked generalisation (Wolpert, 1992), over a few candidates so that it scales to any vocabulary."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from ..errors import EnsembleError
from .calibrated import Calibrated, fit_scales
from .fit_data import FitData
from .meta_classifiers import export_classifier, predict_log_probs, train_classifier
from .options import require_at_least
from .registry import register_combiner

_MOST_TRAINING_CANDIDATES = 150_000
_LOG_FLOOR = -12.0


def describe_candidates(log_probs: Tensor, top_k: int) -> tuple[Tensor, Tensor, Tensor]:
    """The union of the members' top tokens: their columns [rows, candidates], whether each is the first mention of
    its token, and the meta-classifier's input [rows, candidates, features]."""
    top_values, top_columns = log_probs.topk(min(top_k, log_probs.size(2)))
    columns = top_columns.transpose(0, 1).flatten(1)
    is_first = ~(columns[:, :, None] == columns[:, None]).tril(-1).any(2)
    rated = log_probs.gather(2, columns.expand(len(log_probs), -1, -1))  # [members, rows, candidates]
    ranks = 1 + (top_values[:, :, None] > rated[..., None]).sum(3)
    mean = rated.exp().mean(0, keepdim=True)
    per_member = [rated.exp(), rated.clamp_min(_LOG_FLOOR) / 4, 1 / ranks, top_values[..., :1].exp().expand_as(rated)]
    pooled = [mean, mean.logit(math.exp(_LOG_FLOOR)) / 4, mean - mean.amax(2, keepdim=True)]
    return columns, is_first, torch.cat([*per_member, *pooled]).permute(1, 2, 0)


@register_combiner("stacking")
class Stacking(Calibrated):
    """A meta-classifier judges each member's best few tokens."""

    @dataclass
    class Config(Calibrated.Config):
        model: Literal["logistic", "network", "random_forest", "gradient_boosting"] = "logistic"
        top_k: int = 3

        def __post_init__(self) -> None:
            super().__post_init__()
            require_at_least(self, top_k=1)

    def learn(self, data: FitData) -> None:
        inputs, labels = [], []
        # Members mostly agree, so a sample has only a few more candidates than top_k.
        for batch in data.sample(_MOST_TRAINING_CANDIDATES // (self.config.top_k + 1)):
            columns, is_first, features = describe_candidates(batch.top_log_probs, self.config.top_k)
            inputs.append(features[is_first])
            labels.append((batch.top_tokens.gather(1, columns) == batch.targets[:, None])[is_first])
        is_true = torch.cat(labels)
        if is_true.all() or not is_true.any():
            raise EnsembleError("Stacking needs both right and wrong candidates. Fit on more data, or raise top_k.")
        classifier = train_classifier(self.config.model, torch.cat(inputs).numpy(), is_true.numpy())
        self.remember(**export_classifier(self.config.model, classifier))

    def _terms(self, log_probs: Tensor) -> Tensor:
        """The plain average, and the same with the meta-classifier's verdict on each candidate."""
        average = log_probs.logsumexp(0) - math.log(len(log_probs))
        columns, is_first, features = describe_candidates(log_probs, self.config.top_k)
        verdicts = predict_log_probs(self.config.model, dict(self.named_buffers()), features.flatten(0, 1))
        verdicts = verdicts.view_as(columns)
        # The candidates keep their joint probability, so that no other token overtakes them.
        mass = average.gather(1, columns).masked_fill(~is_first, -math.inf).logsumexp(1, keepdim=True)
        verdicts = verdicts - verdicts.masked_fill(~is_first, -math.inf).logsumexp(1, keepdim=True) + mass
        return torch.stack([average, average.scatter(1, columns, verdicts)])

    def calibrate(self, held_out: FitData) -> None:
        """A meta-classifier that does not hold up on unseen utterances gets a small share, and the average the rest."""
        scales = fit_scales(self._terms, held_out, [0.5, 0.5])
        self.remember(sharpness=scales.sum(), meta_share=scales[1] / scales.sum())

    def scores(self, log_probs: Tensor) -> Tensor:
        average, judged = self._terms(log_probs)
        return average.lerp(judged, getattr(self, "meta_share", 1.0))
