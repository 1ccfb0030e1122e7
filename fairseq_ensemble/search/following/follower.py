"""A follower in one search: its opinion of the leader's best candidates, spread over the leader's vocabulary."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ...data.vocabulary import EOS, PAD
from .reader import CrossVocabularyScorer, Ending, Prefix
from .spelling import UNWRITABLE

DEFAULT_CANDIDATES = 12
# A candidate this far behind the leader's best is not worth a follower's time.
_MARGIN_NATS = 12.0
# A language model is the costliest follower and the weakest. The search also drops hypotheses this far behind.
LANGUAGE_MODEL_MARGIN_NATS = 8.0
_LEAST_TAIL_MASS = 1e-10


@dataclass
class Candidates:
    """The leader's best next tokens, [rows, K], on the CPU."""

    tokens: Tensor
    log_probs: Tensor  # -inf for those that are not to be scored

    @classmethod
    def best_of(cls, leader: Tensor, count: int, margin: float = _MARGIN_NATS) -> "Candidates":
        """The best of the leader's scores [rows, vocabulary]. A `count` that covers the vocabulary leaves none out."""
        log_probs, tokens = leader.topk(min(count, leader.size(1)))
        if count < leader.size(1):
            log_probs = log_probs.masked_fill(log_probs < log_probs[:, :1] - margin, -math.inf)
        return cls(tokens.cpu(), log_probs.cpu().double())


@dataclass
class CandidateScores:
    """What a follower makes of each of the leader's candidates, [rows, K]."""

    steps: Tensor  # the log-probability of each candidate's text, given the prefix's
    is_heard: Tensor  # false for a candidate that was not scored, or that changes nothing for the follower
    twins: Tensor  # the first candidate of the row that means the same to the follower

    def expected_step(self, leader_log_probs: Tensor) -> tuple[Tensor, Tensor]:
        """The follower's mean probability of the heard candidates under the leader's, and the leader's for them all."""
        heard = leader_log_probs.masked_fill(~self.is_heard, -math.inf)
        mass = heard.logsumexp(1, keepdim=True)
        return ((heard + self.steps).logsumexp(1, keepdim=True) - mass).nan_to_num(nan=0.0), mass


class _Row(NamedTuple):
    prefix: Prefix
    total: float  # as of its last token that the follower heard


class Follower:
    """A member that scores text written in the leader's `pieces`. It has `beam` rows for each sentence."""

    def __init__(self, reader: CrossVocabularyScorer, pieces: Sequence[bytes], sentences: int, beam: int) -> None:
        self._reader, self._pieces = reader, pieces
        self._has_only_words = all(piece.startswith(b" ") for piece in pieces if piece)
        self._rows = [row for sentence in range(sentences) for row in [_Row(reader.start(sentence), 0.0)] * beam]
        self._scored: list[dict[int, _Row]] = [{} for _ in self._rows]

    @property
    def totals(self) -> list[float]:
        """The follower's log-probability of each row's prefix, as of the last call of `score`."""
        return [row.total for row in self._rows]

    def score(self, prefixes: Tensor, candidates: Candidates) -> CandidateScores:
        """Scores the candidates for the next token of each of the prefixes [rows, length]."""
        if prefixes.size(1) > 1:
            self._advance(prefixes[:, -1].tolist())
        tokens, is_wanted = candidates.tokens.tolist(), candidates.log_probs.isfinite()
        is_wanted[(prefixes[:, -1] == PAD).cpu()] = False  # the search has given these rows up
        places = is_wanted.nonzero().tolist()
        extended = self._extend([(self._rows[row], tokens[row][column]) for row, column in places])
        steps, twins = [[0.0] * len(choices) for choices in tokens], [list(range(len(choices))) for choices in tokens]
        is_heard = [[False] * len(choices) for choices in tokens]
        firsts: dict[Hashable, int] = {}
        self._scored = [{} for _ in self._rows]
        for (row, column), (following, meaning) in zip(places, extended, strict=True):
            self._scored[row][tokens[row][column]] = following
            if meaning is not None:
                steps[row][column], is_heard[row][column] = following.total - self._rows[row].total, True
                twins[row][column] = firsts.setdefault((row, meaning), column)
        self._reader.scorer.end_step()
        return CandidateScores(torch.tensor(steps, dtype=torch.float64), torch.tensor(is_heard), torch.tensor(twins))

    def reorder(self, rows: Tensor) -> None:
        """Continues from these rows."""
        order = rows.tolist()
        self._rows = [self._rows[row] for row in order]
        self._scored = [self._scored[row] for row in order]

    def _advance(self, tokens: list[int]) -> None:
        unscored = [row for row, token in enumerate(tokens) if token not in self._scored[row]]
        extended = self._extend([(self._rows[row], tokens[row]) for row in unscored])
        for row, (following, _) in zip(unscored, extended, strict=True):
            self._scored[row][tokens[row]] = following
        self._rows = [scored[token] for scored, token in zip(self._scored, tokens, strict=True)]

    def _extend(self, steps: list[tuple[_Row, int]]) -> list[tuple[_Row, Hashable]]:
        """Each row after its token, and what that means to the follower: None if it has no opinion."""
        longer = [Prefix(row.prefix.words, row.prefix.rest + self._pieces[token]) for row, token in steps]
        endings = [self._ending(row.prefix, token) for row, token in steps]
        readings = iter(self._reader.read([(prefix, end) for prefix, end in zip(longer, endings, strict=True) if end]))
        extended: list[tuple[_Row, Hashable]] = []
        for (row, _), prefix, ending in zip(steps, longer, endings, strict=True):
            prefix, total, meaning = next(readings) if ending else (prefix, row.total, None)
            extended.append((_Row(prefix, total), meaning))
        return extended

    def _ending(self, prefix: Prefix, token: int) -> Ending | None:
        """None for a token on which the follower has no opinion. Its text is read with the next one that it hears."""
        piece = self._pieces[token]
        if token == EOS:
            return Ending.TEXT
        if piece.isspace():
            return Ending.SPACE if prefix.rest.strip() else None
        written = len(prefix.rest.decode(errors="ignore"))
        text, speller = (prefix.rest + piece).decode(errors="ignore"), self._reader.speller
        is_whole = piece[-1:].isspace() or self._has_only_words
        has_opinion = speller.has_opinion(text[written:])
        if not has_opinion or speller.spell(text.split()[-1], False, is_whole, False) == UNWRITABLE:
            return None
        return Ending.WORD if is_whole else Ending.OPEN


def as_profile_row(opinions: CandidateScores, candidates: Candidates, leader: Tensor) -> Tensor:
    """The follower's distribution over the leader's vocabulary, [rows, vocabulary], where `leader` is the leader's.

    Where it has no opinion it takes the leader's: between candidates that it spells alike, and on one that it does not
    hear, which gains on the rest only as much as the leader's average word does.
    """
    leading, is_heard = candidates.log_probs, opinions.is_heard
    of_twins = torch.zeros_like(leading).scatter_add_(1, opinions.twins, leading.exp()).gather(1, opinions.twins).log()
    heard = (opinions.steps + leading - of_twins).masked_fill(~is_heard, -math.inf)
    expected, heard_mass = opinions.expected_step(leading)
    scores = torch.where(is_heard, heard, leading + expected - heard_mass)
    # The tokens that were not scored share what is left, but none may beat one that was.
    is_scored = leading.isfinite()
    others = (leader.size(1) - is_scored.sum(1, keepdim=True)).double().log()
    left = (1 - heard.exp().sum(1, keepdim=True)).clamp_min(_LEAST_TAIL_MASS).log()
    tail = torch.minimum(left - others, heard.masked_fill(~is_heard, math.inf).amin(1, keepdim=True))
    total = torch.logaddexp(scores.logsumexp(1, keepdim=True), tail + others)
    row = _spread(torch.where(is_scored, scores, tail) - total, tail - total, candidates, leader)
    no_candidate_scored = ~is_heard.any(1).to(leader.device)
    row[no_candidate_scored] = leader[no_candidate_scored]
    return row


class FollowingLanguageModel:
    """A language model with other tokens, whose steps add up to its log-probability of a hypothesis's whole text.

    A token that it did not score is charged an estimate, and the next step makes up the difference.
    """

    def __init__(self, follower: Follower, count: int) -> None:
        self._follower, self._count = follower, count
        self._charged = torch.zeros(len(follower.totals), dtype=torch.float64)
        self._offered = torch.empty(0)

    def step(self, tokens: Tensor, leader: Tensor) -> Tensor:
        """Its scores [rows, vocabulary] after the prefixes `tokens`, worked out for the best of the `leader`'s."""
        if tokens.size(1) > 1:
            self._charged = self._charged + self._offered.gather(1, tokens[:, -1:])[:, 0].cpu()
        candidates = Candidates.best_of(leader, self._count, LANGUAGE_MODEL_MARGIN_NATS)
        opinions = self._follower.score(tokens, candidates)
        steps = torch.where(opinions.is_heard, opinions.steps, opinions.expected_step(candidates.log_probs)[0])
        tail = steps.amin(1, keepdim=True)
        owed = (torch.tensor(self._follower.totals, dtype=torch.float64) - self._charged)[:, None]
        steps = torch.where(candidates.log_probs.isfinite(), steps, tail)
        self._offered = _spread(steps + owed, tail + owed, candidates, leader)
        return self._offered

    def reorder(self, rows: Tensor) -> None:
        """Continues from these rows."""
        self._follower.reorder(rows)
        self._charged, self._offered = self._charged[rows.cpu()], self._offered[rows]


def _spread(scores: Tensor, tail: Tensor, candidates: Candidates, like: Tensor) -> Tensor:
    return tail.to(like).repeat(1, like.size(1)).scatter_(1, candidates.tokens.to(like.device), scores.to(like))
