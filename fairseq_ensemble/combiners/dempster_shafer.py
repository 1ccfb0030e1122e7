"""Dempster-Shafer combination over decision templates (Rogova, 1994)."""

from torch import Tensor

from .registry import register_combiner
from .templates import TemplateRule


@register_combiner("dempster_shafer")
class DempsterShafer(TemplateRule):
    """The product of each member's belief, from its proximity to each token's template."""

    def scores(self, log_probs: Tensor) -> Tensor:
        closeness = 1 / (1 + self.square_distances(log_probs.exp()))
        proximity = closeness / closeness.sum(2, keepdim=True)
        log_against = (-proximity).log1p()
        log_no_other = log_against.sum(2, keepdim=True) - log_against  # ln Q
        return (proximity.log() + log_no_other - (proximity * log_no_other.expm1()).log1p()).sum(0)
