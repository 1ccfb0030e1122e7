"""The product rule, which is optimal for independent members."""

import torch
from torch import Tensor

from .base import Combiner
from .fit_data import FitData
from .registry import register_combiner


def log_product(log_probs: Tensor, log_prior: Tensor | float) -> Tensor:
    """The log of the product rule for p members: ln (prior^-(p-1) prod_i d_i)."""
    return log_probs.sum(0) - (len(log_probs) - 1) * log_prior


@register_combiner("product")
class Product(Combiner):
    """The product of the probabilities. Priors are uniform unless fitting counts them."""

    fitting_is_optional = True

    def fit(self, data: FitData) -> None:
        """Count the true tokens for the priors. A tiny prior would favour its token, so an unseen one counts once."""
        counts = torch.bincount(data.samples.targets, minlength=data.vocabulary_size).clamp_min(1)
        self.remember(log_prior=(counts / counts.sum()).log())
        self.fitted_shape = (data.members, data.vocabulary_size)

    def forward(self, log_probs: Tensor) -> Tensor:
        return log_product(log_probs, getattr(self, "log_prior", 0.0))
