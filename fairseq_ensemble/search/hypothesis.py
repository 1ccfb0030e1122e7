"""What a search produces: hypotheses, and a record of each choice for explanations."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from statistics import fmean
from typing import Literal, NamedTuple

import torch
from fairseq import utils
from torch import Tensor

from ..combiners import Combiner, Context
from ..combiners.base import LOG_ZERO
from ..data.vocabulary import EOS, PAD, UNK
from ..selection import ScoredText
from ..support.text import words_only
from .faults import nan_in_combiner
from .sources import Sources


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


# Every draft starts with these, so that a member which hears nothing does not seem sure.
_PRIOR_NATS, _PRIOR_LETTERS = 0.2, 2


class Draft(NamedTuple):
    """What one member writes alone."""

    tokens: list[int]  # in the member's lexicon, without </s>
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


class WordEvidence(NamedTuple):
    """How consensus search came to one word."""

    key: str  # the word without case or punctuation
    decision: float | None  # the combiner's log-probability of its alternative; None if it was not in dispute
    draft_log_probs: tuple[float, ...]  # in each draft that has it
    agreement: float  # the share of the drafts that do

    @property
    def log_prob(self) -> float:
        return (self.decision or 0.0) + fmean(self.draft_log_probs)


@dataclass
class Hypothesis:
    """One finished output of a search."""

    tokens: Tensor  # ending in </s>
    score: float  # their natural log-probability, after the length penalty
    token_scores: Tensor
    attention: Tensor | None = None  # [source, tokens]
    alignment: Sequence[object] | None = None  # as fairseq prints it
    scored: ScoredText | None = None  # with each member's score, if that was asked for
    verdicts: Sequence[WordEvidence] | None = None  # on each word, from consensus search
    decisions: Sequence[Decision] = ()  # on disputes and on terms


Hypotheses = list[list[Hypothesis]]  # for each sentence, the best first


def verdicts_on(words: Sequence[str], found: Hypothesis) -> list[WordEvidence]:
    """The verdict on each word as it is printed. One that was respelled takes that on the word in its place."""
    known, verdicts = found.verdicts or (), []
    matcher = SequenceMatcher(None, list(map(words_only, words)), [verdict.key for verdict in known], autojunk=False)
    for _, start, end, first, last in matcher.get_opcodes():
        verdicts += [known[max(0, min(first + offset, last - 1))] for offset in range(end - start)]
    return verdicts


def spread_over_source(attention: Tensor, source_length: int) -> Tensor:
    """Share attention over subsampled positions [..., positions] among the input frames that each one covers."""
    positions = attention.size(-1)
    if positions == source_length:
        return attention
    frames = torch.arange(source_length, device=attention.device)
    stride = next(
        (
            2**subsampling_layers
            for subsampling_layers in range(8)
            if -(-source_length // 2**subsampling_layers) == positions
        ),
        None,
    )
    if stride is None:
        return attention[..., frames * positions // source_length] * (positions / source_length)
    return attention[..., frames // stride] / stride


def align(hypothesis: Hypothesis, sources: Sources, row: int, style: str) -> Sequence[object]:
    """What fairseq prints on an `A-` line. Speech is aligned to 10 ms frames."""
    assert hypothesis.attention is not None
    attention, length = hypothesis.attention.T.cpu(), int(sources.lengths[row])
    if sources.tokens is not None:
        source = sources.tokens[row].cpu()
    else:
        attention = attention[:, :length] / attention[:, :length].sum(1, keepdim=True).clamp_min(1e-10)
        source = torch.full((length,), UNK)
    extract = utils.extract_soft_alignment if style == "soft" else utils.extract_hard_alignment
    return extract(attention, source, hypothesis.tokens.cpu(), PAD, EOS)
