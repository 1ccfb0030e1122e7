"""Deciding disputes: the members' scores become a decision profile, the combiner votes, and the winners are chosen."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...combiners import Combiner, Context, build_combiner
from ...combiners.base import LOG_ZERO
from ..drafts import disagreement_among
from ..faults import nan_in_combiner
from ..hypothesis import weights_by_row
from ..setup import DecodingSetup
from ..words import nats_per_letter
from .network import ConfusionNetwork, Slot, reach_of

SURE_NATS = 8.0  # log-odds that leave no doubt about a proposal
_NEAR_NATS = math.log(0.01)  # a proposal that loses by less is kept as an alternative


class Vote(NamedTuple):
    """What the combiner made of one dispute."""

    log_probs: list[float]  # of each alternative
    by_member: list[list[float]]  # the probabilities that it was given
    weights: tuple[float, ...] | None


Votes = Mapping[Slot, Vote]
Choices = Mapping[Slot, int]  # the index of the alternative to write


@dataclass(frozen=True)
class DisputeScores:
    """Some disputes as the rows of one decision profile. Any combiner can decide on it without the members."""

    disputes: Sequence[Slot]
    profile: Tensor  # [members, disputes, alternatives], padded to max(2, members) alternatives
    is_allowed: Tensor  # [disputes, alternatives]: false for padding, and for an omission
    context: Context | None = None

    @classmethod
    def of(cls, disputes: Sequence[Slot], setup: DecodingSetup, context: Context | None = None) -> "DisputeScores":
        """Normalises each member's scores. One that gave none takes the others' mean, as under beam search."""
        members = len(setup.members)
        profile = torch.full((members, len(disputes), max(2, members)), LOG_ZERO)
        is_allowed = torch.zeros(profile.shape[1:], dtype=torch.bool)
        for row, slot in enumerate(disputes):
            count = len(slot.alternatives)
            scores = slot.scores or {0: (0.0, SURE_NATS)}  # only a proposal that `is_certain` is unscored
            log_probs = torch.tensor(list(scores.values())).float().log_softmax(1)
            profile[:, row, :count] = log_probs.mean(0).log_softmax(0)
            profile[list(scores), row, :count] = log_probs
            is_allowed[row, :count] = torch.tensor([not one.is_barred for one in slot.alternatives])
        return cls(disputes, profile.clamp_min(LOG_ZERO).to(setup.device), is_allowed.to(setup.device), context)

    @classmethod
    def of_drafts(cls, networks: Sequence[ConfusionNetwork], setup: DecodingSetup) -> "DisputeScores":
        """All the disputes between some networks' drafts, with how unsure each draft is and how far from the others."""
        table = np.empty((2, len(setup.members), len(networks)), np.float32)
        for row, network in enumerate(networks):
            letters = ["".join(word.key for word in draft) for draft in network.drafts.values()]
            measures = np.array([list(map(nats_per_letter, network.drafts.values())), disagreement_among(letters)])
            table[:, :, row] = measures.mean(1, keepdims=True)  # for the members with no draft
            table[:, list(network.drafts), row] = measures
        rows = torch.tensor([row for row, network in enumerate(networks) for _ in network.disputes], dtype=torch.long)
        context = Context(*torch.from_numpy(table).to(setup.device))[rows]
        return cls.of([slot for network in networks for slot in network.disputes], setup, context)


@torch.no_grad()
def decide(scores: DisputeScores, combiner: Combiner, temperature: float) -> Votes:
    """The combiner's probabilities for all the disputes at once, over only the allowed alternatives of each."""
    if not scores.disputes:
        return {}
    profile = (scores.profile / temperature).masked_fill(~scores.is_allowed, -torch.inf).log_softmax(2)
    combined = combiner.to(profile.device)(profile, scores.context)
    if combined.isnan().any():
        raise nan_in_combiner(combiner)
    log_probs = combined.clamp_min(-1e30).masked_fill(~scores.is_allowed, -torch.inf).log_softmax(1).tolist()
    by_member, weights = profile.exp().transpose(0, 1).tolist(), weights_by_row(combiner, profile, scores.context)
    return dict(zip(scores.disputes, map(Vote, log_probs, by_member, weights), strict=True))


def vote_on_proposals(slots: Sequence[Slot], setup: DecodingSetup) -> Votes:
    """Votes on each proposal. A combiner that was fitted on a vocabulary cannot, so the geometric mean then does."""
    combiner = setup.combiner
    if not setup.is_consensus and (combiner.fitted_shape or combiner.has_state_beyond_weights):
        weights = None if combiner.weights is None else combiner.weights.clamp_min(0).tolist()
        combiner = build_combiner("geometric", weights=weights)
    return decide(DisputeScores.of(slots, setup), combiner, setup.options.temperature)


def best_choices(network: ConfusionNetwork, votes: Votes, count: int) -> list[Choices]:
    """The `count` likeliest paths through the disputes between drafts."""
    paths: list[tuple[float, tuple[int, ...]]] = [(0.0, ())]
    for slot in network.disputes:
        allowed = [(index, score) for index, score in enumerate(votes[slot].log_probs) if score > -math.inf]
        longer = ((total + score, (*path, index)) for total, path in paths for index, score in allowed)
        paths = sorted(longer, key=lambda scored: -scored[0])[:count]
    return [dict(zip(network.disputes, path, strict=True)) for _, path in paths]


def choose_proposals(network: ConfusionNetwork, votes: Votes) -> Choices:
    """Takes the proposals that won, the surest and then the longest first, wherever no other has been taken.

    One that lost narrowly gets the choice 0, so that it is shown as an alternative.
    """
    choices: dict[Slot, int] = {}
    changed: set[int] = set()  # indices in the backbone
    for slot in sorted(
        network.disputes, key=lambda slot: (-fmean(slot.proposal_odds or [math.inf]), -len(reach_of(slot.part)))
    ):
        reach = set(reach_of(slot.part))
        if not all(alternative.words for alternative in slot.alternatives):  # it moves its neighbours' capital or stop
            reach |= {slot.part.start - 1, slot.part.stop}
        if votes[slot].log_probs[1] > votes[slot].log_probs[0] and changed.isdisjoint(reach):
            choices[slot] = 1
            changed |= reach
    for slot in network.disputes:
        if votes[slot].log_probs[1] >= _NEAR_NATS and changed.isdisjoint(reach_of(slot.part)):
            choices[slot] = 0
    return choices
