"""The built-in selectors: minimum Bayes risk, rescoring and ROVER."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..analysis.rover import rover
from ..support.arguments import parse_weights
from ..support.errors import EnsembleError
from ..support.registry import require_at_least
from .base import Pool, Selector, register_selector

_L2_PENALTY = 0.5  # towards rescore's initial weights, in errors. It keeps them finite on a small fitting set


@register_selector("mbr")
class MinimumBayesRisk(Selector):
    """The text with the least expected loss against the others: word errors for speech, and chrF for text."""

    @dataclass
    class Config:
        temperature: float = 1.0  # above 1 the members' scores count for less, and agreement for more

        def __post_init__(self) -> None:
            require_at_least(self, temperature=1e-3)

    def choose(self, pool: Pool) -> str:
        scores = pool.member_scores / self.config.temperature
        likelihoods = np.exp(scores - scores.max(0))
        posterior = likelihoods / likelihoods.sum(0) @ np.array(pool.member_weights)
        risks = posterior @ np.array([pool.losses(other.text) for other in pool.hypotheses])
        return pool.hypotheses[int(risks.argmin())].text


@register_selector("rescore")
class Rescore(Selector):
    """The text with the best weighted sum of the members' scores, the language model's, and a bonus for each word."""

    @dataclass
    class Config:
        weights: str | None = None  # with colons between; by default the combiner's
        reliability: bool = False  # also weigh each member by how reliable it seems on the input, as `reliable` does

    def __init__(self, config: Config | None = None) -> None:
        super().__init__(config)
        weights = self.config.weights
        self._given_weights = None if weights is None else parse_weights(str(weights).replace(":", ","))

    @property
    def reads_trust(self) -> bool:
        return self.config.reliability

    def check_member_count(self, members: int) -> None:
        weights = self.state.get("member_weights", self._given_weights)
        if weights is not None and not (isinstance(weights, list) and len(weights) == members):
            raise EnsembleError(f"rescore needs one weight for each of {members} members, and has {weights}.")

    def choose(self, pool: Pool) -> str:
        if not np.isfinite(weights := self._weights(pool)).all():
            raise EnsembleError(f"rescore's weights must be finite numbers, not {weights.tolist()}.")
        return pool.hypotheses[int((self._features(pool) @ weights).argmax())].text

    def _weights(self, pool: Pool) -> np.ndarray:
        if not (state := self.state):
            return np.array([*(self._given_weights or pool.member_weights), pool.lm_weight, pool.word_bonus])
        try:
            weights = np.array([*state["member_weights"], state["lm_weight"], state["word_bonus"]], float)
        except (KeyError, TypeError, ValueError):
            raise EnsembleError("rescore's state needs numbers for member_weights, lm_weight and word_bonus.") from None
        if weights[-2] and pool.hypotheses[0].lm_score is None:
            raise EnsembleError("rescore was fitted with a language model. Give the same --lm-path, or refit.")
        return weights

    def fit(self, pools: Sequence[Pool], references: Sequence[str]) -> None:
        """Minimise the expected errors under a softmax, since the plain count of errors has no gradient."""
        from scipy.optimize import minimize
        from scipy.special import softmax

        self.state = {}
        start = self._weights(pools[0])
        cases = [(self._features(pool), pool.losses(text)) for pool, text in zip(pools, references, strict=True)]

        def expected_errors(weights: np.ndarray) -> tuple[float, np.ndarray]:
            total = _L2_PENALTY * np.square(weights - start).sum()
            gradient = 2 * _L2_PENALTY * (weights - start)
            for features, losses in cases:
                posterior = softmax(features @ weights)
                risk = posterior @ losses
                total += risk
                gradient += (posterior * (losses - risk)) @ features
            return total, gradient

        def errors(weights: np.ndarray) -> float:
            return sum(losses[(features @ weights).argmax()] for features, losses in cases)

        bounds = [*[(0, None)] * (len(start) - 1), (None, None)]
        # A weight far too high saturates the softmax and gets no gradient, so it also starts from smaller ones.
        optima = [minimize(expected_errors, scale * start, jac=True, bounds=bounds).x for scale in (1, 0.1)]
        *members, lm_weight, word_bonus = min([*optima, start], key=errors).tolist()
        self.state = {"member_weights": members, "lm_weight": lm_weight, "word_bonus": word_bonus}

    def _features(self, pool: Pool) -> np.ndarray:
        extras = [(hypothesis.lm_score or 0.0, len(hypothesis.text.split())) for hypothesis in pool.hypotheses]
        trust = np.array(pool.trust) * len(pool.trust) if self.reads_trust and pool.trust else 1.0
        return np.hstack([pool.member_scores * trust, extras])


@register_selector("rover")
class Rover(Selector):
    """A vote on each word, among each member's own text and the search's, which wins ties.

    With one member, its whole pool votes.
    """

    def choose(self, pool: Pool) -> str:
        voters = [0, *pool.own_best] if len(pool.own_best) > 1 else range(len(pool.hypotheses))
        return rover([pool.hypotheses[voter].text for voter in voters], lambda word: pool.normalize(word) or word)
