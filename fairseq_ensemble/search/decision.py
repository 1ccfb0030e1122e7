"""A record of one choice that a search made. Explanations and a word's alternatives are both read from these."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from ..combiners import Combiner, Context
from ..combiners.base import LOG_ZERO
from .faults import nan_in_combiner


@dataclass(frozen=True)
class Choice:
    """One thing that could have been written. Members are known by their places in the rule."""

    text: str
    probability: float  # the combiner's
    by_member: tuple[float | None, ...] = ()  # each member's probability of it; None for one that had no say
    proposers: tuple[int, ...] = ()  # the members that wrote it, or at a step put it first
    is_barred: bool = False  # it leaves out speech, so it was not up for the vote
    is_right: bool | None = None  # by a reference: whether no other choice would have made fewer errors


@dataclass(frozen=True)
class Decision:
    """The choices between the text `before` and the text `after`, and which of them was taken."""

    kind: Literal["token", "dispute", "term", "text"]
    before: str
    after: str
    choices: tuple[Choice, ...]
    chosen: int
    weights: tuple[float, ...] | None = None  # that the rule gave the members here, if it weighs them

    @property
    def is_contested(self) -> bool:
        """Whether the members, or they and the result, differ on what is best."""
        return any(choice.proposers for place, choice in enumerate(self.choices) if place != self.chosen) or (
            self.kind == "term" and self.chosen > 0
        )

    def text_with(self, choice: Choice) -> str:
        """The whole text, had this been chosen. After a token, it is only the text so far."""
        if self.kind == "token":
            return self.before + choice.text
        return " ".join(filter(None, (self.before, choice.text, self.after)))


class Vote(NamedTuple):
    """What a combiner made of one row of a profile."""

    log_probs: list[float]  # of each column
    by_member: list[list[float]]  # the probabilities that it was given
    weights: tuple[float, ...] | None

    def of_members(self, column: int, having_a_say: Sequence[int]) -> tuple[float | None, ...]:
        """Each member's probability of one column."""
        return tuple(probs[column] if at in having_a_say else None for at, probs in enumerate(self.by_member))


def vote(combiner: Combiner, profile: Tensor, is_allowed: Tensor, context: Context | None) -> list[Vote]:
    """Runs a combiner once on all the rows of a narrow profile, over only the allowed columns of each."""
    profile = profile.masked_fill(~is_allowed, -torch.inf).log_softmax(2)
    combined = combiner.to(profile.device)(profile, context)
    if combined.isnan().any():
        raise nan_in_combiner(combiner)
    log_probs = combined.clamp_min(-1e30).masked_fill(~is_allowed, -torch.inf).log_softmax(1).tolist()
    return list(
        map(Vote, log_probs, profile.exp().transpose(0, 1).tolist(), weights_by_row(combiner, profile, context))
    )


def weights_by_row(combiner: Combiner, profile: Tensor, context: Context | None) -> list[tuple[float, ...] | None]:
    """The weights that a combiner gives the members in each row of a profile."""
    weights = combiner.weights_at(profile.clamp_min(LOG_ZERO), context)
    return (
        [None] * profile.size(1) if weights is None else list(map(tuple, weights.expand(profile.shape[:2]).T.tolist()))
    )
