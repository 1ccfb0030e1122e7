"""Turning a rule's support into probabilities that a beam can compare.

A rule gives each token a score `s`, and returns `log_softmax(sharpness * s)`. The sharpness is an inverse temperature.
Greedy decoding ignores it, but a beam stops early if the distribution is too flat, and explores nothing if too sharp.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..support.errors import EnsembleError
from .base import Combiner
from .fit_data import FitData, minimize

_CALIBRATION_ELEMENTS = 20_000_000


def fit_scales(terms: Callable[[Tensor], Tensor], data: FitData, start: list[float]) -> Tensor:
    """Fit the positive factors that make `log_softmax(sum of factor * term)` most likely, regularised towards `start`.

    `terms` maps a profile to [terms, rows, vocabulary].
    """
    data = data.sample(max(1, _CALIBRATION_ELEMENTS // (len(start) * data.vocabulary_size)))
    with torch.no_grad():
        scores = torch.cat([terms(batch.log_probs) for batch in data], dim=1)
        scores -= scores.amax(2, keepdim=True)

    def loss(log_ratios: Tensor) -> Tensor:
        logits = torch.einsum("t,trv->rv", torch.tensor(start) * log_ratios.exp(), scores)
        return torch.nn.functional.cross_entropy(logits, data.samples.targets) + log_ratios.square().sum() / data.tokens

    return torch.tensor(start) * minimize(loss, torch.zeros(len(start))).exp()


class Sharpened(Combiner):
    """A rule that defines `scores`, to be multiplied by a sharpness."""

    @dataclass
    class Config:
        sharpness: float | None = None  # None: fitted, or the rule's default

        def __post_init__(self) -> None:
            if self.sharpness is not None and self.sharpness <= 0:
                raise EnsembleError(f"The option sharpness must be above 0, not {self.sharpness}.")
            for name, value in vars(self).items():
                if isinstance(value, int | float) and value < 0:
                    raise EnsembleError(f"The option {name} cannot be negative, but is {value}.")

    # The default sharpness is this times ln(vocabulary size), for scores on a scale that does not grow with it.
    sharpness_per_nat: float | None = None

    def scores(self, log_probs: Tensor) -> Tensor:
        """The rule's support for each token, [rows, vocabulary]."""
        raise NotImplementedError

    def default_sharpness(self, vocabulary_size: int) -> float:
        """The sharpness to use where none is given or fitted."""
        return max(1.0, (self.sharpness_per_nat or 0) * math.log(vocabulary_size))

    def forward(self, log_probs: Tensor) -> Tensor:
        fallback = self.config.sharpness or self.default_sharpness(log_probs.size(2))
        return getattr(self, "sharpness", fallback) * self.scores(log_probs)


class Calibrated(Sharpened):
    """A rule that also defines `learn`. Its sharpness is fitted on utterances that `learn` has not seen."""

    # True for a rule with so few parameters that it cannot overfit, and needs no second round of learning.
    calibrates_in_sample = False

    def learn(self, data: FitData) -> None:
        """Learn everything that `scores` needs."""
        raise NotImplementedError

    def calibrate(self, held_out: FitData) -> None:
        """Fit the sharpness by likelihood."""
        start = self.default_sharpness(held_out.vocabulary_size)
        self.remember(sharpness=fit_scales(lambda profile: self.scores(profile)[None], held_out, [start])[0])

    def fit(self, data: FitData) -> None:
        """Learn the rule, and calibrate it unless the sharpness is given."""
        self.cpu()
        self.fitted_shape = (data.members, data.vocabulary_size)
        if self.config.sharpness is None and not self.calibrates_in_sample:
            first, held_out = data.split()
            self.learn(first)
            self.calibrate(held_out)
        self.learn(data)
        if self.config.sharpness is None and self.calibrates_in_sample:
            self.calibrate(data)
