"""The combiner's decision on each dispute, and the texts that follow from it."""

import math
from collections.abc import Iterator
from statistics import fmean

import torch

from ...data.vocabulary import EOS
from ..faults import nan_in_combiner
from ..following.spelling import speller_between
from ..hypothesis import Hypotheses, Hypothesis, Verdict
from ..rule import Rule
from .alignment import Stretch, match_words
from .ballot import Ballot
from .panel import Panel
from .wording import with_wording
from .words import DraftWord, text_of, word_of_each_token

Decisions = dict[Stretch, list[float]]  # the log-probability of each alternative of each dispute


@torch.no_grad()
def decide(ballot: Ballot, rule: Rule) -> Hypotheses:
    """Each recording's best text, and then as many others as `--nbest` asks for."""
    decisions, device = _combine(ballot, rule) if ballot.disputes else {}, ballot.profile.device
    return [
        [
            _as_hypothesis(rule, *_write(rule, panel, decisions, choices), device)
            for choices in _best_choices(panel, decisions, rule.options.nbest or 1)
        ]
        for panel in ballot.panels
    ]


def _combine(ballot: Ballot, rule: Rule) -> Decisions:
    """Runs the combiner once, on all of a batch's disputes."""
    profile = (ballot.profile / rule.options.temperature).masked_fill(~ballot.is_allowed, -math.inf).log_softmax(2)
    combined = rule.combiner.to(profile.device)(profile, ballot.context)
    if combined.isnan().any():
        raise nan_in_combiner(rule.combiner)
    log_probs = combined.clamp_min(-1e30).masked_fill(~ballot.is_allowed, -math.inf).log_softmax(1).tolist()
    return {dispute: some for (_, dispute), some in zip(ballot.disputes, log_probs, strict=True)}


def _best_choices(panel: Panel, decisions: Decisions, count: int) -> Iterator[dict[Stretch, int]]:
    ways: list[tuple[float, tuple[int, ...]]] = [(0.0, ())]
    for dispute in panel.disputes:
        options = [(place, score) for place, score in enumerate(decisions[dispute]) if score > -math.inf]
        longer = ((total + score, (*way, place)) for total, way in ways for place, score in options)
        ways = sorted(longer, key=lambda way: -way[0])[:count]
    return (dict(zip(panel.disputes, way, strict=True)) for _, way in ways)


def _write(
    rule: Rule, panel: Panel, decisions: Decisions, choices: dict[Stretch, int]
) -> tuple[list[DraftWord], list[Verdict]]:
    """The first member's draft with the chosen alternatives in it, and the verdict on each word."""
    host = next(iter(panel.drafts))
    words, verdicts = panel.drafts[host], list[Verdict]()
    for stretch in reversed(panel.stretches):  # from the end, so that the slices still hold
        choice = choices.get(stretch, 0)
        writer = stretch.alternatives[choice][0]
        written = panel.words(stretch, writer)
        if writer != host:
            words = with_wording(words, stretch.slices[host], panel.scores[stretch][host][choice][1], written)
        verdicts[:0] = _verdicts(panel, stretch, choice, decisions[stretch][choice] if stretch.is_dispute else None)
    if (lexicon := rule.members[host].lexicon) is not rule.lexicon or not all(
        rule.lexicon.can_write(w.text) for w in words
    ):
        respell = speller_between(lexicon, rule.lexicon).respell
        is_kept = lexicon.is_cased and rule.lexicon.is_cased
        words = [
            word if is_kept and rule.lexicon.can_write(word.text) else word._replace(text=respell(word.text))
            for word in words
        ]
    return words, verdicts


def _verdicts(panel: Panel, stretch: Stretch, choice: int, log_prob: float | None) -> list[Verdict]:
    writers = stretch.alternatives[choice]
    written = panel.words(stretch, writers[0])
    by_member = {member: panel.words(stretch, member) for member in panel.drafts}
    places = {member: match_words(written, words) for member, words in by_member.items()} if len(by_member) > 1 else {}
    verdicts = []
    for place, word in enumerate(written):
        having = {
            member: by_member[member][found[place]].log_prob for member, found in places.items() if place in found
        }
        agreement = len({*having, *writers}) / (len(panel.drafts) + len(panel.set_aside))
        verdicts.append(Verdict(word.key, log_prob, tuple(having.values()) or (word.log_prob,), agreement))
    return verdicts


def _as_hypothesis(rule: Rule, words: list[DraftWord], verdicts: list[Verdict], device: torch.device) -> Hypothesis:
    """Each word's log-probability is shared among its tokens, so that the score reads as a search's does."""
    tokens = rule.lexicon.encode(text_of([word for word in words if word.text]))
    places = [min(place, len(verdicts) - 1) for place in word_of_each_token(rule.lexicon, tokens)]
    scores = [*(verdicts[place].log_prob / places.count(place) for place in places), 0.0]
    return Hypothesis(
        torch.tensor([*tokens, EOS], device=device), fmean(scores), torch.tensor(scores), verdicts=verdicts
    )
