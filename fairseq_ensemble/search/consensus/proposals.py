"""Proposers add alternatives that no member wrote. The members score them, so a proposer has no row in the profile."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from ...members.token_set import TokenSet
from ..words import ScoredWord, WordEvidence, has_phrase, key_of, text_of, words_in
from .barring import deletes_phrase
from .network import Alternative, ConfusionNetwork, Proposal, Proposer, Slot
from .wording import Excerpt, in_leaders_style, in_place_of


def add_proposals(network: ConfusionNetwork, proposers: Iterable[Proposer], leader: TokenSet) -> ConfusionNetwork:
    """The network with a slot for each proposal, unless that would change nothing or delete a whole phrase."""
    if not network.drafts:  # no member could score one
        return network
    proposals = (proposal for proposer in proposers for proposal in proposer.propose(network))
    drafts = {member: text_of(words) for member, words in network.drafts.items()}
    slots = (_slot_for(proposal, network, drafts, leader) for proposal in proposals)
    changing = (slot for slot in slots if len({one.wording for one in slot.alternatives}) > 1)
    kept = (slot for slot in changing if not deletes_phrase(*(one.words for one in slot.alternatives)))
    return replace(network, slots=(*network.slots, *kept))


def _slot_for(proposal: Proposal, network: ConfusionNetwork, drafts: Mapping[int, str], leader: TokenSet) -> Slot:
    part = slice(proposal.start, proposal.stop)
    old, old_wording = network.backbone[part], Excerpt.of(network.backbone, part)
    styled = in_leaders_style(words_in(" ".join(proposal.words)), leader, leader)
    new_wording = in_place_of(old_wording, tuple(word.text for word in styled))
    # In a script without spaces, the new words are attached as the old were.
    is_attached = any(word.attached for word in network.backbone[part.start :][:2])
    new = tuple(
        ScoredWord(
            text,
            attached=is_attached and not text.isascii(),
            evidence=WordEvidence(agreement=fmean(has_phrase(draft, text) for draft in drafts.values())),
        )
        for text in new_wording.words
    )
    if len(new) == len(old):  # what the drafts had there can still be offered
        new = tuple(map(_with_alternatives_of, new, old))

    def writers_of(words: Sequence[ScoredWord]) -> tuple[int, ...]:
        return tuple(member for member, draft in drafts.items() if has_phrase(draft, text_of(words)))

    alternatives = Alternative(old, writers_of(old), old_wording), Alternative(new, writers_of(new), new_wording)
    return Slot(part, alternatives, proposal=proposal)


def _with_alternatives_of(word: ScoredWord, replaced: ScoredWord) -> ScoredWord:
    return word._replace(alternatives=tuple(other for other in replaced.alternatives if key_of(other.text) != word.key))


def changes_only_case(slot: Slot) -> bool:
    """Whether a slot is a proposal of the same words in other capitals or punctuation."""
    return slot.proposal is not None and len({tuple(word.key for word in one.words) for one in slot.alternatives}) == 1
