"""Each member's log-probability of each alternative of each dispute."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import torch

from ...members.token_set import TokenSet
from ...support.errors import EnsembleError
from ...support.text import capitalized
from ..encoded import Encoded
from ..following.cross_vocabulary import Ending, Prefix, build_text_scorer
from ..setup import DecodingSetup
from ..words import ScoredWord, Words, has_phrase, text_of
from .deciding import SURE_NATS, vote_on_proposals
from .disputes import words_with
from .drafting import Encoding, NetworkBatch
from .network import Alternative, ConfusionNetwork, Slot
from .proposals import changes_only_case
from .wording import Excerpt, in_place_of, normalized_variants, with_wording, wordings

_WORDS_AFTER = 2  # that are scored with an alternative, so that it has to account for the whole dispute
_WORDS_AFTER_FOR_LANGUAGE_MODEL = 4


class _Variant(NamedTuple):
    """One way in which a member might write an alternative."""

    words: Words
    wording: Excerpt


@torch.no_grad()
def score_disputes(encoded: Encoded, batch: NetworkBatch, setup: DecodingSetup) -> NetworkBatch:
    """The networks with their disputes scored. A proposal that one member firmly rejects is dropped."""
    networks = batch.networks
    # A CTC head scores a text many times faster than a decoder does, and may spare it some proposals.
    for member in sorted(range(len(setup.members)), key=lambda member: not setup.members[member].is_ctc_only):
        networks = [replace(network, slots=tuple(filter(_is_not_rejected, network.slots))) for network in networks]
        asked = [
            (row, slot)
            for row, network in enumerate(networks)
            if member in network.drafts
            for slot in network.disputes
            if not (slot.proposal and slot.proposal.is_certain)
        ]
        asked = prune_by_upper_bound(setup, networks, asked)
        scored = _score(setup, member, batch.encoding_of(member, encoded), networks, asked) if asked else {}
        networks = [network.with_disputes(scored.get(slot, slot) for slot in network.disputes) for network in networks]
    return batch._replace(networks=networks)


@torch.no_grad()
def score_with_language_model(encoded: Encoded, batch: NetworkBatch, setup: DecodingSetup) -> NetworkBatch:
    """The networks with the language model's score of each alternative within the backbone, if it has the language."""
    if setup.language_model is None:
        return batch
    if not setup.language_model.members:
        raise EnsembleError("Consensus search needs the language model's tokenizer. Name it as --lm-path.")
    (model,), questions = setup.language_model.members, {}
    output = setup.language_model.run([], encoded.sources.lengths)
    scorer = build_text_scorer(model, output, None, setup.token_set, encoded.languages)
    for row, network in enumerate(batch.networks):
        start = scorer.start(row).words
        for slot in network.disputes if model.spec.knows(encoded.language_of(row)) else ():
            for index, alternative in enumerate(slot.alternatives):
                words = words_with(setup, network, {slot: index})
                stop = slot.part.start + len(alternative.words) + _WORDS_AFTER_FOR_LANGUAGE_MODEL
                ending = Ending.TEXT if stop > len(words) else Ending.OPEN
                questions[slot, index] = Prefix(start, text_of(words[:stop]).encode()), ending
    scores: dict[Slot, list[float]] = defaultdict(list)
    for (slot, _), score in zip(questions, scorer.score_prefixes(list(questions.values()), True), strict=True):
        scores[slot].append(score.total)
    networks = [
        network.with_disputes(replace(slot, lm_scores=tuple(scores[slot])) for slot in network.disputes)
        for network in batch.networks
    ]
    return batch._replace(networks=networks)


def _is_not_rejected(slot: Slot) -> bool:
    return slot.proposal is None or min(slot.proposal_odds, default=0) > -SURE_NATS


def prune_by_upper_bound(
    setup: DecodingSetup, networks: Sequence[ConfusionNetwork], disputes: Sequence[tuple[int, Slot]]
) -> list[tuple[int, Slot]]:
    """The disputes, each after its row, less the proposals that lose whatever the remaining members say.

    A member whose own draft has the backbone's words there favours a proposal by at most its bonus.
    """
    at_best = {}
    for row, slot in disputes:
        if slot.proposal is None or max(slot.proposal_odds, default=0) >= 0 or changes_only_case(slot):
            continue
        network = networks[row]
        remaining = [member for member in network.drafts if member not in slot.scores]
        in_context = text_of(network.backbone[max(0, slot.part.start - 1) : slot.part.stop + 1])
        if all(has_phrase(text_of(network.drafts[member]), in_context) for member in remaining):
            bounds = {member: (0.0, slot.proposal.bonuses.get(member, 0.0)) for member in remaining}
            at_best[slot] = replace(slot, scores={**slot.scores, **bounds})
    bounded_networks = [replace(one, slots=tuple(filter(None, map(at_best.get, one.slots)))) for one in networks]
    votes = vote_on_proposals(bounded_networks, setup) if at_best else {}
    lost = {slot for slot, bounded in at_best.items() if votes[bounded].log_probs[1] <= votes[bounded].log_probs[0]}
    return [(row, slot) for row, slot in disputes if slot not in lost]


def _score(
    setup: DecodingSetup,
    member: int,
    encoding: Encoding,
    networks: Sequence[ConfusionNetwork],
    disputes: Sequence[tuple[int, Slot]],
) -> dict[Slot, Slot]:
    """Has one member score some disputes of one kind in one pass, and returns each with those scores added.

    A draft's alternative is scored within the member's own draft, and a proposal within the backbone.
    """
    are_proposals = disputes[0][1].proposal is not None
    style = setup.token_set if are_proposals else setup.members[member].token_set
    scorer = encoding.encoded.text_scorer(setup.positions[member], style)
    starts = {row: scorer.start(encoding.rows.index(row)).words for row in {row for row, _ in disputes}}
    variants, questions = {}, []
    for row, slot in disputes:
        if are_proposals:
            context, part, margin = networks[row].backbone, slot.part, 0
            variants[slot] = _proposal_variants(slot, setup.members[member].token_set)
        else:
            context, part = networks[row].drafts[member], slot.draft_parts[member]
            # With less, a text without a repeat would be the start of the text with it, and could never lose.
            margin = max(other.stop - other.start for other in slot.draft_parts.values())
            margin = max(margin, *(len(alternative.words) for alternative in slot.alternatives))
            variants[slot] = [list(_variants(setup, networks[row], slot, one, member)) for one in slot.alternatives]
        stop = part.stop + _WORDS_AFTER + margin
        for words, wording in chain(*variants[slot]):
            text = text_of(with_wording(context[:stop], part, wording, words))
            questions.append((Prefix(starts[row], text.encode()), Ending.TEXT if stop > len(context) else Ending.OPEN))
    totals = (reading.total for reading in scorer.score_prefixes(questions, frees_memory=True))
    scored = {}
    for row, slot in disputes:
        by_alternative = [[next(totals) for _ in options] for options in variants[slot]]
        scores, alternatives = list(map(max, by_alternative)), slot.alternatives
        if slot.proposal is not None:
            scores[1] += slot.proposal.bonuses.get(member, 0.0)
        elif member == networks[row].backbone_member:
            alternatives = tuple(map(_in_best_wording, alternatives, variants[slot], by_alternative))
        scored[slot] = replace(slot, alternatives=alternatives, scores={**slot.scores, member: tuple(scores)})
    return scored


def _in_best_wording(alternative: Alternative, variants: Sequence[_Variant], totals: Sequence[float]) -> Alternative:
    """A variant without fillers or with digits may give the score, but the words that were written are kept."""
    as_written = (index for index, variant in enumerate(variants) if variant.words is variants[0].words)
    return alternative._replace(wording=variants[max(as_written, key=totals.__getitem__)].wording)


def _variants(
    setup: DecodingSetup, network: ConfusionNetwork, slot: Slot, alternative: Alternative, member: int
) -> Iterator[_Variant]:
    """A draft's alternative in each wording that a member might give it, first as written and then normalised."""
    own = Excerpt.of(network.drafts[member], slot.draft_parts[member])
    if member in alternative.writers:
        yield _Variant(network.drafts[member][slot.draft_parts[member]], own)
        return
    if (writer := next((one for one in alternative.writers if one in network.drafts), None)) is not None:
        theirs = Excerpt.of(network.drafts[writer], slot.draft_parts[writer])
        is_cased = setup.members[writer].token_set.is_cased
    else:  # an outside system's words, which may be names if they have no capital
        theirs, is_cased = own, not text_of(alternative.words).islower()
    others = normalized_variants(alternative.words, " ".join(own.words), setup.normalize, network.language)
    for words in (alternative.words, *others):
        excerpt = theirs._replace(words=tuple(word.text for word in words))
        for wording in wordings(own, excerpt, is_cased):
            yield _Variant(words, wording)


def _proposal_variants(slot: Slot, token_set: TokenSet) -> list[list[_Variant]]:
    """The backbone's side and the proposal's. A member would skip a symbol that it lacks, so it scores that aloud."""
    (old, new), proposal = slot.alternatives, slot.proposal
    assert proposal is not None and old.wording is not None and new.wording is not None
    proposed = [_Variant((ScoredWord(text),), in_place_of(old.wording, (text,))) for text in proposal.spoken]
    if not proposed or token_set.can_write("".join(proposal.words)):
        proposed.append(_Variant(new.words, new.wording))
    if changes_only_case(slot):
        return [[_Variant(old.words, old.wording)], proposed]
    in_any_case = [case for variant in proposed for case in _case_variants(variant)]
    return [_case_variants(_Variant(old.words, old.wording)), proposed if proposal.keeps_case else in_any_case]


def _case_variants(variant: _Variant) -> list[_Variant]:
    """A member may know a word only in another case."""
    words, wording = variant
    cases = [wording._replace(words=tuple(map(change, wording.words))) for change in (str, str.lower, capitalized)]
    return [_Variant(words, case) for case in dict.fromkeys(cases)]
