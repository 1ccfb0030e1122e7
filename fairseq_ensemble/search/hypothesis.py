"""What a search produces: hypotheses, and a record of each choice for explanations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from ..combiners import Combiner, Context
from ..combiners.base import LOG_ZERO
from ..members.views import View
from ..selection import ScoredText
from ..support.text import words_only
from .words import Words


@dataclass(frozen=True)
class Choice:
    """One thing that could have been written. Members are known by their indices in the setup."""

    text: str
    probability: float  # the combiner's
    by_member: tuple[float | None, ...] = ()  # each member's probability of it; None for one that did not vote
    proposers: tuple[int, ...] = ()  # the members that wrote it, or at a step put it first
    is_barred: bool = False  # it leaves out speech, so it could not be chosen
    is_right: bool | None = None  # by a reference: whether no other choice would have made fewer errors


@dataclass(frozen=True)
class Decision:
    """The choices between the text `before` and the text `after`, and which of them was taken."""

    kind: Literal["token", "dispute", "term", "text"]
    before: str
    after: str
    choices: tuple[Choice, ...]
    chosen: int
    weights: tuple[float, ...] | None = None  # that the combiner gave the members here, if it weighs them

    @property
    def is_contested(self) -> bool:
        """Whether the members, or they and the result, differ on what is best."""
        return any(choice.proposers for index, choice in enumerate(self.choices) if index != self.chosen) or (
            self.kind == "term" and self.chosen > 0
        )

    def text_with(self, choice: Choice) -> str:
        """The whole text, had this been chosen. After a token, it is only the text so far."""
        if self.kind == "token":
            return self.before + choice.text
        return " ".join(filter(None, (self.before, choice.text, self.after)))


def weights_by_row(combiner: Combiner, profile: Tensor, context: Context | None) -> list[tuple[float, ...] | None]:
    """The weights that a combiner gives the members in each row of a profile."""
    weights = combiner.weights_at(profile.clamp_min(LOG_ZERO), context)
    return (
        [None] * profile.size(1) if weights is None else list(map(tuple, weights.expand(profile.shape[:2]).T.tolist()))
    )


# Every draft starts with these, so that a member which hears nothing does not seem sure.
_PRIOR_NATS, _PRIOR_LETTERS = 0.2, 2


class Draft(NamedTuple):
    """What one member writes alone."""

    tokens: list[int]  # in the member's token set, without </s>
    text: str
    entropy: float  # of its choices between words, and not of case or punctuation
    is_cut: bool = False  # it reached the limit of drafts
    log_probs: Sequence[float] = ()  # of each token

    @property
    def letters(self) -> str:
        """The text without case, punctuation or spaces."""
        return words_only(self.text).replace(" ", "")

    @property
    def entropy_per_character(self) -> float:
        """The entropy over the text's length. Spaces count, or short words would seem as unsure as long nonsense."""
        return (self.entropy + _PRIOR_NATS) / (len(words_only(self.text)) + _PRIOR_LETTERS)


@dataclass
class Hypothesis:
    """One finished output of a search."""

    tokens: Tensor  # ending in </s>
    score: float  # their natural log-probability, after the length penalty
    token_scores: Tensor
    attention: Tensor | None = None  # [source, tokens]
    alignment: Sequence[object] | None = None  # as fairseq prints it
    scored: ScoredText | None = None  # with each member's score, if that was asked for
    words: Words | None = None  # consensus search's output, which `tokens` spell only as well as the leader can
    decisions: Sequence[Decision] = ()  # on disputes and on terms


Hypotheses = list[list[Hypothesis]]  # for each sentence, the best first


def spread_over_source(attention: Tensor, source_length: int, view: View | None = None) -> Tensor:
    """Share attention over subsampled positions [..., positions] among the input frames that each one covers."""
    if view is not None and view.key:
        heard = [int(100 * view.heard_seconds(frame / 100)) for frame in range(source_length + 1)]
        return spread_over_source(attention, heard[-1] + 1)[..., heard[:-1]] / view.speed
    positions = attention.size(-1)
    if positions == source_length:
        return attention
    frames = torch.arange(source_length, device=attention.device)
    stride = next((2**power for power in range(8) if -(-source_length // 2**power) == positions), None)
    if stride is None:
        return attention[..., frames * positions // source_length] * (positions / source_length)
    return attention[..., frames // stride] / stride
