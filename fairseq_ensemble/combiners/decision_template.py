"""Decision templates (Kuncheva, Bezdek and Duin, 2001)."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from .fit_data import FitData
from .registry import register_combiner
from .templates import TemplateRule, dense_templates

# The full covariance is singular, and the diagonal is near 0 for rare tokens.
_VARIANCE_FLOOR = 1e-2


@register_combiner("decision_template")
class DecisionTemplate(TemplateRule):
    """The token whose typical profile is most like this one."""

    @dataclass
    class Config(TemplateRule.Config):
        similarity: Literal["swain_ballard", "euclidean", "mahalanobis"] = "swain_ballard"

    def default_sharpness(self, vocabulary_size: int) -> float:
        return {"swain_ballard": 4.0, "euclidean": 8.0, "mahalanobis": 0.1}[self.config.similarity]

    def learn_precisions(self, data: FitData) -> Tensor:
        if self.config.similarity != "mahalanobis":
            return super().learn_precisions(data)
        # The pooled variance within classes: the mean square, less the mean square of the class means.
        samples = data.samples
        tail = (2 * samples.tail_log_probs).exp()
        above_tail = (2 * samples.top_log_probs).exp() - tail[:, :, None]
        squares = tail.sum(1, keepdim=True).repeat(1, data.vocabulary_size)
        squares.index_add_(1, samples.top_tokens.flatten(), above_tail.flatten(1))
        for templates, counts in dense_templates(data, pseudo_count=0.0):
            squares -= torch.einsum("t,mtv->mv", counts, templates.square_())
        return 1 / (squares / data.tokens).clamp_min(_VARIANCE_FLOOR)

    def support(self, log_probs: Tensor) -> Tensor:
        """The textbook similarity. For Mahalanobis it is minus the squared distance."""
        members, _, size = log_probs.shape
        if self.config.similarity == "swain_ballard":
            return self.overlaps(log_probs.exp()) / members  # each row of a template sums to 1
        distances = self.square_distances(log_probs.exp()).sum(0)
        return 1 - distances / (members * size) if self.config.similarity == "euclidean" else -distances

    def scores(self, log_probs: Tensor) -> Tensor:
        if self.config.similarity == "swain_ballard":
            return self.support(log_probs).clamp_min(1e-10).log()
        return -self.square_distances(log_probs.exp()).mean(0)
