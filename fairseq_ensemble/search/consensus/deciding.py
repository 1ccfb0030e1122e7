"""Deciding disputes: the members' scores become a decision profile, the combiner votes, and the winners are chosen."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...combiners import Combiner, Context, build_combiner
from ...combiners.base import LOG_ZERO
from ...options import Options
from ...support.text import split_words
from ..drafts import disagreement_among
from ..faults import nan_in_combiner
from ..hypothesis import weights_by_row
from ..setup import DecodingSetup
from ..words import nats_per_letter, text_of
from .disputes import Choices, describe_disputes
from .network import ConfusionNetwork, Slot, reach_of

SURE_NATS = 8.0  # log-odds that leave no doubt about a proposal
_NEAR_NATS = math.log(0.01)  # a proposal that loses by less is kept as an alternative


class Vote(NamedTuple):
    """What the combiner made of one dispute."""

    log_probs: list[float]  # of each alternative
    by_member: list[list[float]]  # the probabilities that it was given
    weights: tuple[float, ...] | None


Votes = Mapping[Slot, Vote]


@dataclass(frozen=True)
class DisputeScores:
    """Some networks' disputes as the rows of one decision profile. A combiner can decide on it without the members."""

    networks: Sequence[ConfusionNetwork]
    profile: Tensor  # [members, disputes, alternatives], padded to the setup's `most_alternatives`
    is_allowed: Tensor  # [disputes, alternatives]: false for padding, and for one that is barred
    context: Context

    @property
    def disputes(self) -> list[Slot]:
        return [slot for network in self.networks for slot in network.disputes]

    @classmethod
    def of(cls, networks: Sequence[ConfusionNetwork], setup: DecodingSetup) -> "DisputeScores":
        """Normalises each member's scores. One that gave none takes the others' mean, as under beam search."""
        width = setup.most_alternatives
        networks = [one.with_disputes(_likeliest(slot, width) for slot in one.disputes) for one in networks]
        disputes = [slot for network in networks for slot in network.disputes]
        profile = torch.full((len(setup.members), len(disputes), width), LOG_ZERO)
        is_allowed = torch.zeros(profile.shape[1:], dtype=torch.bool)
        for row, slot in enumerate(disputes):
            count = len(slot.alternatives)
            scores = slot.scores or {0: (0.0, SURE_NATS)}  # only a proposal that `is_certain` is unscored
            log_probs = torch.tensor(list(scores.values())).float().log_softmax(1)
            profile[:, row, :count] = log_probs.mean(0).log_softmax(0)
            profile[list(scores), row, :count] = log_probs
            is_allowed[row, :count] = torch.tensor([not one.is_barred for one in slot.alternatives])
        profile, is_allowed = profile.clamp_min(LOG_ZERO).to(setup.device), is_allowed.to(setup.device)
        return cls(networks, profile, is_allowed, _context_of(networks, setup))


def _likeliest(slot: Slot, count: int) -> Slot:
    """A dispute cut to as many alternatives as a combiner was fitted on: the backbone's, and the best of the others."""
    if len(slot.alternatives) <= count:
        return slot
    totals = np.sum(list(slot.scores.values()), 0)
    others = sorted(range(1, len(totals)), key=lambda index: (slot.alternatives[index].is_barred, -totals[index]))
    take = itemgetter(0, *sorted(others[: count - 1]))
    scores = {member: take(row) for member, row in slot.scores.items()}
    return replace(
        slot, alternatives=take(slot.alternatives), scores=scores, lm_scores=slot.lm_scores and take(slot.lm_scores)
    )


def _context_of(networks: Sequence[ConfusionNetwork], setup: DecodingSetup) -> Context:
    """The disputes as texts, with how unsure each draft is and how far from the others."""
    networks = [network for network in networks if network.disputes]
    table = np.empty((2, len(setup.members), len(networks)), np.float32)
    for row, network in enumerate(networks):
        letters = ["".join(word.key for word in draft) for draft in network.drafts.values()]
        disagreements = disagreement_among(letters, [setup.models[member] for member in network.drafts])
        measures = np.array([list(map(nats_per_letter, network.drafts.values())), disagreements])
        table[:, :, row] = measures.mean(1, keepdims=True)  # for the members with no draft
        table[:, list(network.drafts), row] = measures
    doubt, disagreement = torch.from_numpy(table.repeat([len(one.disputes) for one in networks], 2)).to(setup.device)
    return Context(doubt, disagreement, [one for network in networks for one in describe_disputes(setup, network)])


@torch.no_grad()
def decide(scores: DisputeScores, combiner: Combiner, options: Options) -> Votes:
    """The probabilities at all the disputes at once, over only the allowed alternatives of each.

    As under beam search, the language model and the word bonus are added after the combiner.
    """
    if not (disputes := scores.disputes):
        return {}
    profile = (scores.profile / options.temperature).masked_fill(~scores.is_allowed, -torch.inf).log_softmax(2)
    combined = combiner.to(profile.device)(profile, scores.context)
    if combined.isnan().any():
        raise nan_in_combiner(combiner)
    added = torch.zeros(combined.shape)
    for row, slot in enumerate(disputes):
        added[row, : len(slot.alternatives)] = torch.tensor(_added_scores(slot, options))
    combined = combined.clamp_min(-1e30) + added.to(combined.device)
    log_probs = combined.masked_fill(~scores.is_allowed, -torch.inf).log_softmax(1).tolist()
    by_member, weights = profile.exp().transpose(0, 1).tolist(), weights_by_row(combiner, profile, scores.context)
    return dict(zip(disputes, map(Vote, log_probs, by_member, weights), strict=True))


def _added_scores(slot: Slot, options: Options) -> np.ndarray:
    """A term gets none, since it is there for being rare. Nor does a language that the language model lacks."""
    if slot.proposal or (options.lm_weight and not slot.lm_scores):
        return np.zeros(len(slot.alternatives))
    word_counts = np.array([len(split_words(text_of(one.words))) for one in slot.alternatives])
    return options.word_bonus * word_counts + options.lm_weight * np.array(slot.lm_scores or 0.0)


def vote_on_proposals(networks: Sequence[ConfusionNetwork], setup: DecodingSetup) -> Votes:
    """Votes on each proposal. A combiner that was fitted on a vocabulary cannot, so the geometric mean then does."""
    combiner = setup.combiner
    if not setup.is_consensus and (combiner.fitted_shape or combiner.has_state_beyond_weights):
        weights = None if combiner.weights is None else combiner.weights.clamp_min(0).tolist()
        combiner = build_combiner("geometric", weights=weights)
    return decide(DisputeScores.of(networks, setup), combiner, setup.options)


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
