"""The combiner's decision on each dispute, and the texts that follow from it."""

import math
from collections.abc import Iterator
from statistics import fmean

import torch

from ...data.vocabulary import EOS
from ..following.spelling import speller_between
from ..hypothesis import Choice, Decision, Hypotheses, Hypothesis, Vote, WordEvidence, vote
from ..setup import DecodingSetup
from .alignment import Stretch, match_words
from .ballot import DisputeScores
from .panel import Panel
from .wording import with_wording
from .words import DraftWord, text_of, word_of_each_token

Votes = dict[Stretch, Vote]  # on each dispute


@torch.no_grad()
def decide(ballot: DisputeScores, setup: DecodingSetup) -> Hypotheses:
    """Each recording's best text, and then as many others as `--nbest` asks for."""
    profile, disputes = ballot.profile / setup.options.temperature, [dispute for _, dispute in ballot.disputes]
    outcomes = vote(setup.combiner, profile, ballot.is_allowed, ballot.context) if disputes else []
    votes = dict(zip(disputes, outcomes, strict=True))
    return [
        [
            _write(setup, panel, votes, way, profile.device)
            for way in _best_choices(panel, votes, setup.options.nbest or 1)
        ]
        for panel in ballot.panels
    ]


def _best_choices(panel: Panel, votes: Votes, count: int) -> Iterator[dict[Stretch, int]]:
    ways: list[tuple[float, tuple[int, ...]]] = [(0.0, ())]
    for dispute in panel.disputes:
        options = [(place, score) for place, score in enumerate(votes[dispute].log_probs) if score > -math.inf]
        longer = ((total + score, (*way, place)) for total, way in ways for place, score in options)
        ways = sorted(longer, key=lambda way: -way[0])[:count]
    return (dict(zip(panel.disputes, way, strict=True)) for _, way in ways)


def _write(
    setup: DecodingSetup, panel: Panel, votes: Votes, choices: dict[Stretch, int], device: torch.device
) -> Hypothesis:
    """The first member's draft with the chosen alternatives in it."""
    host = next(iter(panel.drafts))
    words, verdicts = panel.drafts[host], list[WordEvidence]()
    from_the_end: dict[Stretch, tuple[int, int]] = {}  # the words after each dispute, and those from its start on
    for stretch in reversed(panel.stretches):  # from the end, so that the slices still hold
        choice = choices.get(stretch, 0)
        writer = stretch.alternatives[choice][0]
        written = panel.words(stretch, writer)
        if writer != host:
            words = with_wording(words, stretch.slices[host], panel.scores[stretch][host][choice][1], written)
        from_the_end[stretch] = len(verdicts), len(verdicts) + len(written)
        verdicts[:0] = _verdicts(panel, stretch, choice, votes[stretch].log_probs[choice] if stretch in votes else None)
    words, decisions = _in_leaders_spelling(setup, host, words), []
    for dispute, choice in choices.items():
        stop, start = (len(words) - count for count in from_the_end[dispute])
        before, after, outcome = text_of(words[:start]), text_of(words[stop:]), votes[dispute]
        decisions.append(
            Decision("dispute", before, after, _choices(setup, panel, dispute, outcome), choice, outcome.weights)
        )
    tokens = setup.token_set.encode(text_of([word for word in words if word.text]))
    return _as_hypothesis(setup, tokens, verdicts, decisions, device)


def _choices(setup: DecodingSetup, panel: Panel, dispute: Stretch, outcome: Vote) -> tuple[Choice, ...]:
    """Each alternative, in the first member's style."""
    choices, wordings = [], panel.scores[dispute][host := next(iter(panel.drafts))]
    for column, (writers, (_, wording)) in enumerate(zip(dispute.alternatives, wordings, strict=True)):
        styled = zip(panel.words(dispute, writers[0]), wording.words, strict=True)
        text = text_of(_in_leaders_spelling(setup, host, [word._replace(text=text) for word, text in styled]))
        log_prob = outcome.log_probs[column]
        by_member = outcome.of_members(column, list(panel.drafts))
        choices.append(Choice(text, math.exp(log_prob), by_member, tuple(writers), log_prob == -math.inf))
    return tuple(choices)


def _in_leaders_spelling(setup: DecodingSetup, host: int, words: list[DraftWord]) -> list[DraftWord]:
    if (token_set := setup.members[host].token_set) is not setup.token_set or not all(
        setup.token_set.can_write(w.text) for w in words
    ):
        respell = speller_between(token_set, setup.token_set).respell
        is_kept = token_set.is_cased and setup.token_set.is_cased
        words = [
            word if is_kept and setup.token_set.can_write(word.text) else word._replace(text=respell(word.text))
            for word in words
        ]
    return words


def _verdicts(panel: Panel, stretch: Stretch, choice: int, log_prob: float | None) -> list[WordEvidence]:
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
        verdicts.append(WordEvidence(word.key, log_prob, tuple(having.values()) or (word.log_prob,), agreement))
    return verdicts


def _as_hypothesis(
    setup: DecodingSetup,
    tokens: list[int],
    verdicts: list[WordEvidence],
    decisions: list[Decision],
    device: torch.device,
) -> Hypothesis:
    """Each word's log-probability is shared among its tokens, so that the score reads as a search's does."""
    places = [min(place, len(verdicts) - 1) for place in word_of_each_token(setup.token_set, tokens)]
    scores = [*(verdicts[place].log_prob / places.count(place) for place in places), 0.0]
    ended = torch.tensor([*tokens, EOS], device=device)
    return Hypothesis(ended, fmean(scores), torch.tensor(scores), verdicts=verdicts, decisions=decisions)
