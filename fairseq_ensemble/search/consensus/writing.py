"""From a network and its choices to the words, each with its evidence and alternatives, and the record of decisions."""

import math
from itertools import accumulate, chain

from ..hypothesis import Choice, Decision
from ..setup import DecodingSetup
from ..words import ScoredWord, WordAlternative, Words, as_printed, key_of, split_form, text_of, with_alternatives
from .deciding import Vote, Votes
from .disputes import Choices, alternative_text, styled
from .network import ConfusionNetwork, Slot
from .proposals import changes_only_case
from .wording import Excerpt, with_wording


def write(
    setup: DecodingSetup, network: ConfusionNetwork, votes: Votes, choices: Choices
) -> tuple[Words, list[Decision]]:
    """The backbone with the chosen alternatives in it, in the leader's style, and a decision for each choice."""
    slots = sorted(choices, key=lambda slot: (slot.part.start, slot.part.stop))
    words = network.backbone
    for slot in reversed(slots):  # from the end, so that the earlier slots' parts still hold
        words = _with_choice(words, network, slot, choices[slot], votes[slot])
    words = styled(setup, network, words, opens_sentence=True)
    by_word = [split_form(word) if word.readings else (word,) for word in words]
    words, offsets = tuple(chain(*by_word)), [0, *accumulate(map(len, by_word))]
    decisions, more_words, more_printed = [], 0, 0  # than the backbone has, and than `offsets` count, so far
    for slot in slots:
        first, count = slot.part.start + more_words, len(slot.alternatives[choices[slot]].words)
        start, stop = offsets[first] + more_printed, offsets[first + count] + more_printed
        printed = as_printed(words[start:stop])  # as the other alternatives' texts will be split
        words, part = (*words[:start], *printed, *words[stop:]), slice(start, start + len(printed))
        more_words, more_printed = first + count - slot.part.stop, more_printed + part.stop - stop
        options = _options(setup, network, slot, votes[slot], choices[slot], text_of(printed))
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


def _options(
    setup: DecodingSetup, network: ConfusionNetwork, slot: Slot, vote: Vote, choice: int, written: str
) -> tuple[Choice, ...]:
    """A slot's alternatives as they would be printed, each with its probabilities. The `choice` was `written` so."""
    options = []
    for column, alternative in enumerate(slot.alternatives):
        text = written if column == choice else alternative_text(setup, network, slot, alternative)
        by_member = tuple(
            probs[column] if member in slot.scores else None for member, probs in enumerate(vote.by_member)
        )
        probability = math.exp(vote.log_probs[column])
        options.append(Choice(text, probability, by_member, alternative.writers, alternative.is_barred))
    return tuple(options)
