"""Minimum Bayes risk (Goel and Byrne, 2000), with the members' posteriors averaged. It compares every pair of texts."""

from dataclasses import dataclass

import numpy as np

from ..combiners.options import require_at_least
from .base import Pool, Selector
from .building import register_selector


@register_selector("mbr")
class MinimumBayesRisk(Selector):
    """The text with the least expected loss against the others: word errors for speech, and chrF for text."""

    @dataclass
    class Config:
        temperature: float = 1.0  # above 1 the members' scores count for less, and agreement for more

    def __init__(self, config: Config | None = None) -> None:
        super().__init__(config)
        require_at_least(self.config, temperature=1e-3)

    def choose(self, pool: Pool) -> str:
        scores = pool.member_scores / self.config.temperature
        odds = np.exp(scores - scores.max(0))
        posterior = odds / odds.sum(0) @ np.array(pool.member_weights)
        risks = posterior @ np.array([pool.losses(other.text) for other in pool.hypotheses])
        return pool.hypotheses[int(risks.argmin())].text
