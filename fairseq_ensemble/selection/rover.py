"""ROVER as a selector."""

from ..analysis.rover import rover
from .base import Pool, Selector
from .building import register_selector


@register_selector("rover")
class Rover(Selector):
    """A vote on each word, among each member's own text and the search's, which wins ties.

    With one member, its whole pool votes.
    """

    def choose(self, pool: Pool) -> str:
        voters = [0, *pool.own_best] if len(pool.own_best) > 1 else range(len(pool.hypotheses))
        return rover([pool.hypotheses[voter].text for voter in voters], lambda word: pool.normalize(word) or word)
