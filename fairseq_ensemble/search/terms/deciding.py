"""The members score each proposed term against the audio, and the combiner takes it or keeps the output."""

import math
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

import torch

from ...combiners import Combiner, build_combiner
from ...data.vocabulary import EOS, UNK
from ...members.token_set import TokenSet
from ...support.text import capitalized, split_words, words_only
from ..beam.scoring import as_hypotheses
from ..consensus.panel import convene
from ..consensus.wording import Excerpt, in_place_of, with_wording
from ..consensus.words import DraftWord, as_words, text_of
from ..drafts import drafts_of
from ..encoded import Encoded
from ..following.reader import Ending, Prefix
from ..following.spelling import speller_between
from ..hypothesis import Choice, Decision, Hypothesis, Vote, WordEvidence, verdicts_on, vote
from ..setup import DecodingSetup
from .proposing import Proposal, propose
from .term_list import TermList, sound_of

# What being on the list adds to a term's log-probability. On a long list, each is less likely. Most of it makes up
# for a member's having to spell the term out, so one that has a single token for it gives only a share.
_BONUS_NATS, _NATS_A_DOUBLING, _SHARE_IF_KNOWN = 11.5, 0.4, 1 / 3
_SURE_NATS = 8.0  # a term that one member puts this far behind, even with its bonus, is not shown to the next
_WORDS_AFTER = 2
_NEAR_NATS = math.log(0.01)  # a term that loses by less is kept as an alternative
_SHORT_WORD = 4  # letters


@dataclass(eq=False)
class _Trial:
    """One proposal for one recording, with each member's log-odds of it against the output."""

    row: int
    words: list[DraftWord]  # the output
    proposal: Proposal
    wording: Excerpt
    displaced: list[str] = field(default_factory=list)  # terms that the output has there
    is_settled: bool = False  # the term is taken, with no need to ask
    odds: dict[int, float] = field(default_factory=dict)  # by the member's place in the rule

    @property
    def is_of_case(self) -> bool:
        return words_only(" ".join(self.wording.words)) == words_only(text_of(self.words[self.proposal.part]))

    @property
    def known_odds(self) -> dict[int, float]:
        return self.odds or {0: _SURE_NATS if self.is_settled else -_SURE_NATS}

    def is_output_in(self, draft: str) -> bool:
        """Whether a draft has the output's words at and beside the proposal."""
        around = self.words[max(0, self.proposal.start - 1) : self.proposal.stop + 1]
        return _has_phrase(draft, text_of(around))

    def texts(self) -> tuple[list[str], list[str], Ending]:
        """Some spellings of the output and of the proposal, to a little past it, and what is known to follow."""
        part, stop = self.proposal.part, self.proposal.stop + _WORDS_AFTER
        by_side = [[Excerpt.of(self.words, part)], [self.wording]]
        for ways in by_side if not self.is_of_case else ():  # a member may know the word in another case
            ways += [ways[0]._replace(words=tuple(map(change, ways[0].words))) for change in (str.lower, capitalized)]
        kept, changed = (
            list(dict.fromkeys(text_of(_with(self.words[:stop], part, way)) for way in ways)) for ways in by_side
        )
        return kept, changed, Ending.TEXT if stop > len(self.words) else Ending.OPEN


@torch.no_grad()
def with_terms(encoded: Encoded, setup: DecodingSetup, terms: TermList, best: Sequence[Hypothesis]) -> list[Hypothesis]:
    """Each recording's output, with the terms that win their places."""
    outputs = [as_words(setup.token_set, found.tokens.tolist(), found.token_scores.tolist(), None) for found in best]
    drafts = _drafts(encoded, setup)
    trials = [
        trial
        for row, words in enumerate(outputs)
        for trial in _trials(setup, terms, row, words, propose(terms, words, list(drafts[row].values())))
    ]
    device = encoded.sources.lengths.device
    # A CTC head scores a text many times faster than a decoder does.
    for member in sorted(range(len(setup.members)), key=lambda place: setup.members[place].spec.has_decoder):
        trials = [trial for trial in trials if min(trial.odds.values(), default=0) > -_SURE_NATS]
        waiting = [trial for trial in trials if member in drafts[trial.row] and not trial.is_settled]
        lost = _beyond_saving(setup, terms, waiting, drafts, device)
        _score(encoded, setup, terms, member, [trial for trial in waiting if trial not in lost])
    votes = dict(zip(trials, _vote(setup, [trial.known_odds for trial in trials], device), strict=True))
    changed = [
        _write(setup, found, outputs[row], drafts[row], {trial: votes[trial] for trial in trials if trial.row == row})
        for row, found in enumerate(best)
    ]
    if setup.is_consensus:
        return changed
    new = [[] if after.tokens is before.tokens else [after.tokens] for before, after in zip(best, changed, strict=True)]
    rescored = zip(changed, as_hypotheses(encoded, setup, new), strict=True)
    return [replace(scored[0], decisions=found.decisions) if scored else found for found, scored in rescored]


def _drafts(encoded: Encoded, setup: DecodingSetup) -> list[dict[int, str]]:
    """For each recording, the draft of each member that has a say on it."""
    if setup.is_consensus:
        return [{member: text_of(words) for member, words in panel.drafts.items()} for panel in convene(encoded, setup)]
    by_row: list[dict[int, str]] = [{} for _ in encoded.sources.items]
    for place, (position, member) in enumerate(zip(setup.positions, setup.members, strict=True)):
        for row, draft in enumerate(drafts_of(encoded, position)):
            if member.spec.knows(encoded.language_of(row)) and row not in encoded.sources.empty:
                by_row[row][place] = draft.text
    return by_row


def _trials(
    setup: DecodingSetup, terms: TermList, row: int, words: list[DraftWord], proposals: Sequence[Proposal]
) -> Iterator[_Trial]:
    token_set = setup.token_set
    for proposal in proposals:
        host, term = Excerpt.of(words, proposal.part), proposal.term
        spelled = term if token_set.can_write(term) else speller_between(token_set, token_set).respell(term)
        wording = in_place_of(host, (*proposal.before, *split_words(spelled), *proposal.after))
        if wording == host or sound_of(spelled) != sound_of(term) or UNK in token_set.encode(" ".join(wording.words)):
            continue
        trial = _Trial(row, words, proposal, wording)
        if trial.is_of_case:
            # Only the members can tell AIDS from aids, or Will from will.
            key = words_only(term)
            trial.is_settled = len(key) > _SHORT_WORD and not any(
                _is_one_token(key, one.token_set) for one in setup.members
            )
        elif _has_phrase(" ".join(host.words), term):
            continue  # it would only swallow the words beside it
        else:
            trial.displaced = [text for text in {" ".join(host.words), *host.words} if text in terms]
        yield trial


def _has_phrase(text: str, phrase: str) -> bool:
    return f" {words_only(phrase)} " in f" {words_only(text)} "


def _is_one_token(text: str, token_set: TokenSet) -> bool:
    words = speller_between(token_set, token_set).respell(text.strip(string.punctuation)).split()
    return sum(len(token_set.word_tokens(word, False)) for word in words) == 1


def _bonus(trial: _Trial, token_set: TokenSet, count: int) -> float:
    """That of a trial's term, less those of any that it would displace."""
    terms = (trial.proposal.term, *trial.displaced)
    own, *others = (_SHARE_IF_KNOWN if trial.is_of_case or _is_one_token(term, token_set) else 1 for term in terms)
    return (_BONUS_NATS - _NATS_A_DOUBLING * math.log2(count)) * (own - sum(others))


def _with(words: Sequence[DraftWord], part: slice, wording: Excerpt) -> list[DraftWord]:
    """The words with one part replaced. In a script without spaces, the new words are attached as the old were."""
    is_attached = any(word.attached for word in words[part.start :][:2])
    guests = [DraftWord(text, attached=is_attached and not text.isascii()) for text in wording.words]
    return with_wording(words, part, wording, guests)


def _beyond_saving(
    setup: DecodingSetup,
    terms: TermList,
    trials: Sequence[_Trial],
    drafts: Sequence[dict[int, str]],
    device: torch.device,
) -> set[_Trial]:
    """Those that lose whatever the remaining members say. One that wrote the output gives a term at most its bonus."""
    at_best = {}
    for trial in (trial for trial in trials if max(trial.odds.values(), default=0) < 0 and not trial.is_of_case):
        left = [member for member in drafts[trial.row] if member not in trial.odds]
        if all(trial.is_output_in(drafts[trial.row][member]) for member in left):
            at_best[trial] = trial.odds | {at: _bonus(trial, setup.members[at].token_set, len(terms)) for at in left}
    outcomes = zip(at_best, _vote(setup, list(at_best.values()), device), strict=True)
    return {trial for trial, outcome in outcomes if outcome.log_probs[1] <= outcome.log_probs[0]}


def _score(encoded: Encoded, setup: DecodingSetup, terms: TermList, member: int, trials: Sequence[_Trial]) -> None:
    if not trials:
        return
    position = setup.positions[member]
    source, rows = encoded.later[position] if position in setup.on_demand else (encoded, range(len(encoded.sources)))
    reader, texts = source.reader(position, setup.token_set), [trial.texts() for trial in trials]
    starts = {row: reader.start(rows.index(row)).words for row in {trial.row for trial in trials}}
    asked = [
        (Prefix(starts[trial.row], text.encode()), ending)
        for trial, (kept, changed, ending) in zip(trials, texts, strict=True)
        for text in (*kept, *changed)
    ]
    readings = iter(reader.read(asked, frees_memory=True))
    for trial, (*sides, _) in zip(trials, texts, strict=True):
        kept, changed = (max([next(readings).total for _ in side]) for side in sides)
        trial.odds[member] = changed - kept + _bonus(trial, setup.members[member].token_set, len(terms))


def _vote(setup: DecodingSetup, odds: Sequence[dict[int, float]], device: torch.device) -> list[Vote]:
    """On each trial's odds by member. The first column keeps the output, and the second takes the term."""
    if not odds:
        return []
    members, width = len(setup.members), max(2, len(setup.members))  # as wide as a dispute's
    profile, is_allowed = torch.zeros(members, len(odds), width), torch.arange(width) < 2
    for index, by_member in enumerate(odds):
        usual = fmean(by_member.values())
        profile[:, index, 1] = torch.tensor([by_member.get(member, usual) for member in range(members)])
    return vote(_combiner_of(setup), (profile / setup.options.temperature).to(device), is_allowed.to(device), None)


def _combiner_of(setup: DecodingSetup) -> Combiner:
    """A rule that was fitted on tokens cannot read two columns, so the geometric mean stands in for it."""
    if setup.is_consensus or not (setup.combiner.fitted_shape or set(setup.combiner.state_dict()) - {"weights"}):
        return setup.combiner
    weights = setup.combiner.weights
    return build_combiner("geometric", weights=None if weights is None else weights.clamp_min(0).tolist())


def _write(
    setup: DecodingSetup, found: Hypothesis, words: list[DraftWord], drafts: dict[int, str], votes: dict[_Trial, Vote]
) -> Hypothesis:
    """Takes the winning terms, the surest first, wherever no other has been taken."""
    taken: list[_Trial] = []
    for trial in sorted(votes, key=lambda trial: -fmean(trial.odds.values() or [math.inf])):
        is_free = not any(set(trial.proposal.reach) & set(other.proposal.reach) for other in taken)
        if is_free and votes[trial].log_probs[1] > votes[trial].log_probs[0]:
            taken.append(trial)
    verdicts = verdicts_on([word.text for word in words], found) if found.verdicts else []
    written = words
    for trial in sorted(taken, key=lambda trial: -trial.proposal.start):
        written = _with(written, trial.proposal.part, trial.wording)
        if not trial.is_of_case:
            log_prob, heard = votes[trial].log_probs[1], [words_only(draft).split() for draft in drafts.values()]
            keys = map(words_only, trial.wording.words)
            new = (WordEvidence(key, log_prob, (log_prob,), fmean(key in draft for draft in heard)) for key in keys)
            verdicts[trial.proposal.part] = new
    tokens = setup.token_set.encode(text_of(written)) if taken else []
    if len(tokens) > setup.most_tokens and not setup.is_consensus:
        taken = []
    beaten = {place for trial in taken for place in trial.proposal.reach}
    near = (
        trial for trial in votes if votes[trial].log_probs[1] >= _NEAR_NATS and beaten.isdisjoint(trial.proposal.reach)
    )
    shown = sorted([*taken, *near], key=lambda trial: trial.proposal.start)
    decisions = [*found.decisions, *(_as_decision(trial, votes[trial], trial in taken, drafts) for trial in shown)]
    if not taken:
        return replace(found, decisions=decisions)
    ended = found.tokens.new_tensor([*tokens, EOS])
    return Hypothesis(
        ended, found.score, torch.full((len(ended),), found.score), verdicts=verdicts, decisions=decisions
    )


def _as_decision(trial: _Trial, outcome: Vote, is_taken: bool, drafts: dict[int, str]) -> Decision:
    words, part, voters = trial.words, trial.proposal.part, list(trial.odds)
    texts = text_of(words[part]), text_of(_with(words, part, trial.wording)[part.start :][: len(trial.wording.words)])
    choices = []
    for column, text in enumerate(texts):
        writers = tuple(member for member, draft in drafts.items() if _has_phrase(draft, text))
        choices.append(Choice(text, math.exp(outcome.log_probs[column]), outcome.of_members(column, voters), writers))
    before, after = text_of(words[: part.start]), text_of(words[part.stop :])
    return Decision("term", before, after, tuple(choices), int(is_taken), outcome.weights)
