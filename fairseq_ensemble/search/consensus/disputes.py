"""A network's disputes as texts: for combiners that read words, for `--disputes`, and against a reference."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

from ...analysis.error_rates import count_errors
from ...combiners.context import Dispute, DisputeAlternative
from ..setup import DecodingSetup
from ..words import ScoredWord, Words, text_of
from .barring import span_between_agreed_words
from .network import Alternative, ConfusionNetwork, Slot
from .readability import most_readable
from .wording import in_leaders_style, with_wording

Choices = Mapping[Slot, int]  # the index of the alternative to write
_ORACLE_ROUNDS = 2


def styled(setup: DecodingSetup, network: ConfusionNetwork, words: Sequence[ScoredWord], opens_sentence: bool) -> Words:
    """Some of a network's words, each in its best spelling, and with the leader's case or lack of it."""
    if network.backbone_member is None:  # a search's result is in that style already
        return tuple(words)
    writer = setup.members[network.backbone_member].token_set
    if writer.is_cased and setup.token_set.is_cased:
        return most_readable(words, network.language, opens_sentence)
    return in_leaders_style(words, writer, setup.token_set, opens_sentence, network.language)


def alternative_text(setup: DecodingSetup, network: ConfusionNetwork, slot: Slot, alternative: Alternative) -> str:
    """An alternative as it would be printed."""
    assert alternative.wording is not None
    words = [word._replace(text=text) for word, text in zip(alternative.words, alternative.wording.words, strict=True)]
    return text_of(styled(setup, network, words, slot.part.start == 0))


def words_with(setup: DecodingSetup, network: ConfusionNetwork, choices: Choices) -> Words:
    """The backbone with some of the drafts' alternatives in it, as it would be printed."""
    words = network.backbone
    for slot in reversed(network.disputes):  # from the end, so that the earlier slots' parts still hold
        if slot in choices:
            alternative = slot.alternatives[choices[slot]]
            assert alternative.wording is not None
            words = with_wording(words, slot.part, alternative.wording, alternative.words)
    return styled(setup, network, words, opens_sentence=True)


def describe_disputes(setup: DecodingSetup, network: ConfusionNetwork) -> list[Dispute]:
    """Each of a scored network's disputes."""
    backbone, disputes = styled(setup, network, network.backbone, True) if network.disputes else (), []
    for slot in network.disputes:
        alternatives = tuple(
            DisputeAlternative(
                alternative_text(setup, network, slot, alternative),
                tuple(setup.writer_names[writer] for writer in alternative.writers),
                tuple(slot.scores[m][column] if m in slot.scores else None for m in range(len(setup.members))),
                slot.lm_scores[column] if slot.lm_scores else None,
                alternative.is_barred,
            )
            for column, alternative in enumerate(slot.alternatives)
        )
        before, after = text_of(backbone[: slot.part.start]), text_of(backbone[slot.part.stop :])
        start, end = _times_of(network, slot)
        disputes.append(Dispute(network.origin.name, start, end, before, after, alternatives, network.origin.channel))
    return disputes


def _times_of(network: ConfusionNetwork, slot: Slot) -> list[float]:
    """Those of its own words, or else the gap between its neighbours. If no member times its words, a rough guess."""
    if spans := [word.span for alternative in slot.alternatives for word in alternative.words if word.span]:
        span = min(start for start, _ in spans), max(end for _, end in spans)
    elif slot.draft_parts and any(word.span for draft in network.drafts.values() for word in draft):
        span = span_between_agreed_words(network, slot)
    else:
        word_seconds = network.seconds / max(1, len(network.backbone))
        span = slot.part.start * word_seconds, slot.part.stop * word_seconds
    return sorted(round(max(0.0, network.origin.start + min(float(time), network.seconds)), 3) for time in span)


def against_reference(setup: DecodingSetup, network: ConfusionNetwork, reference: str) -> tuple[list[Dispute], str]:
    """The disputes with each alternative's `errors`, and the oracle's text, which takes the best that is not barred."""
    truth, errors = setup.normalize(reference), {}
    allowed = {slot: [i for i, one in enumerate(slot.alternatives) if not one.is_barred] for slot in network.disputes}
    best = {slot: indices[0] for slot, indices in allowed.items()}
    # A choice can change the best alignment with the reference, and so what is best at an earlier dispute.
    for _, slot in product(range(_ORACLE_ROUNDS), network.disputes):
        texts = [text_of(words_with(setup, network, best | {slot: index})) for index in range(len(slot.alternatives))]
        errors[slot] = count_errors([truth] * len(texts), list(map(setup.normalize, texts))).errors.tolist()
        best[slot] = min(allowed[slot], key=errors[slot].__getitem__)
    disputes = []
    for dispute, counts in zip(describe_disputes(setup, network), errors.values(), strict=True):
        counted = (replace(one, errors=count) for one, count in zip(dispute.alternatives, counts, strict=True))
        disputes.append(replace(dispute, alternatives=tuple(counted)))
    return disputes, text_of(words_with(setup, network, best))
