"""From a network and its choices to the words, each with its evidence and alternatives, and the record of decisions."""

import math
from collections.abc import Sequence

from ..hypothesis import Choice, Decision
from ..setup import DecodingSetup
from ..words import ScoredWord, WordAlternative, Words, as_printed, key_of, text_of, with_alternatives
from .deciding import Choices, Vote, Votes
from .network import ConfusionNetwork, Slot
from .proposals import changes_only_case
from .wording import Excerpt, in_leaders_style, with_wording


def write(
    setup: DecodingSetup, network: ConfusionNetwork, votes: Votes, choices: Choices
) -> tuple[Words, list[Decision]]:
    """The backbone with the chosen alternatives in it, in the leader's style, and a decision for each choice."""
    slots = sorted(choices, key=lambda slot: (slot.part.start, slot.part.stop))
    words = network.backbone
    for slot in reversed(slots):  # from the end, so that the earlier slots' parts still hold
        words = _with_choice(words, network, slot, choices[slot], votes[slot])
    words = _styled(setup, network, words, opens_sentence=True)
    decisions, growth = [], 0
    for slot in slots:
        start = slot.part.start + growth
        stop = start + len(slot.alternatives[choices[slot]].words)
        printed = as_printed(words[start:stop])  # as the other alternatives' texts will be split
        words, part = (*words[:start], *printed, *words[stop:]), slice(start, start + len(printed))
        growth = part.stop - slot.part.stop
        options = _options(setup, network, slot, votes[slot])
        others = (WordAlternative(one.text, one.probability, one.proposers) for one in options)
        words = with_alternatives(words, part, others)
        before, after, weights = text_of(words[:start]), text_of(words[part.stop :]), votes[slot].weights
        decisions.append(
            Decision("term" if slot.proposal else "dispute", before, after, options, choices[slot], weights)
        )
    return words, decisions


def _with_choice(words: Words, network: ConfusionNetwork, slot: Slot, choice: int, vote: Vote) -> Words:
    if slot.proposal and not choice:
        return words
    alternative, log_prob = slot.alternatives[choice], vote.log_probs[choice]
    if changes_only_case(slot):
        new = words[slot.part]
    elif slot.proposal and slot.proposal.is_certain and slot.alternatives[0].words:  # no member has scored it
        least_sure = min(slot.alternatives[0].words, key=lambda word: word.log_prob)
        new = tuple(word._replace(evidence=least_sure.evidence) for word in alternative.words)
    else:
        new = tuple(_decided(word, log_prob) for word in alternative.words)
    wording, original = alternative.wording, Excerpt.of(network.backbone, slot.part)
    assert wording is not None
    if wording.after and (wording.after == original.after or key_of(wording.after) != words[slot.part.stop].key):
        wording = wording._replace(after=None)  # a later proposal may have taken that word's place
    return with_wording(words, slot.part, wording, new)


def _decided(word: ScoredWord, log_prob: float) -> ScoredWord:
    """A proposed word has no score from a draft, so the combiner's counts twice, which lowers its confidence."""
    evidence = word.evidence._replace(
        combiner_log_prob=log_prob, draft_log_probs=word.evidence.draft_log_probs or (log_prob,)
    )
    return word._replace(evidence=evidence)


def _styled(
    setup: DecodingSetup, network: ConfusionNetwork, words: Sequence[ScoredWord], opens_sentence: bool
) -> Words:
    if network.backbone_member is None:  # a search's result is in that style already
        return tuple(words)
    return in_leaders_style(words, setup.members[network.backbone_member].token_set, setup.token_set, opens_sentence)


def _options(setup: DecodingSetup, network: ConfusionNetwork, slot: Slot, vote: Vote) -> tuple[Choice, ...]:
    """A slot's alternatives as they would be printed, each with its probabilities."""
    options = []
    for column, alternative in enumerate(slot.alternatives):
        assert alternative.wording is not None
        words = [
            word._replace(text=text) for word, text in zip(alternative.words, alternative.wording.words, strict=True)
        ]
        text = text_of(_styled(setup, network, words, opens_sentence=slot.part.start == 0))
        by_member = tuple(
            probs[column] if member in slot.scores else None for member, probs in enumerate(vote.by_member)
        )
        probability = math.exp(vote.log_probs[column])
        options.append(Choice(text, probability, by_member, alternative.members, alternative.is_barred))
    return tuple(options)
