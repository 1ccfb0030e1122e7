"""A follower in one beam search: it scores the leader's best next tokens, which gives its row of the profile."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ...data.vocabulary import EOS, PAD
from .cross_vocabulary import CrossVocabularyScorer, Ending, Prefix, PrefixScore
from .spelling import UNWRITABLE

DEFAULT_CANDIDATES = 12
# A candidate this far behind the leader's best is not worth a follower's time.
_MARGIN_NATS = 12.0
# A language model is the slowest follower and has the least weight. The search also drops hypotheses this far behind.
LANGUAGE_MODEL_MARGIN_NATS = 8.0
_MIN_TAIL_MASS = 1e-10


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
    """A follower's scores for the leader's candidates, each [rows, K]."""

    log_probs: Tensor  # of each candidate's text, given the prefix's
    is_scored: Tensor  # false for a pruned candidate, and for one that the follower cannot write, such as punctuation
    first_equivalent: Tensor  # the column of the row's first candidate that the follower spells alike

    def mean_log_prob(self, leader_log_probs: Tensor) -> tuple[Tensor, Tensor]:
        """The log of the scored candidates' mean probability, weighted by the leader's, and of the leader's total."""
        weights = leader_log_probs.masked_fill(~self.is_scored, -math.inf)
        mass = weights.logsumexp(1, keepdim=True)
        return ((weights + self.log_probs).logsumexp(1, keepdim=True) - mass).nan_to_num(nan=0.0), mass


class Follower:
    """A member that scores text written in the leader's `pieces`. It has `beam` rows for each sentence."""

    def __init__(self, scorer: CrossVocabularyScorer, pieces: Sequence[bytes], sentences: int, beam: int) -> None:
        self._scorer, self._pieces = scorer, pieces
        self._has_only_words = all(piece.startswith(b" ") for piece in pieces if piece)
        starts = [PrefixScore(scorer.start(sentence), 0.0, None) for sentence in range(sentences)]
        self._rows = [start for start in starts for _ in range(beam)]
        self._extensions: list[dict[int, PrefixScore]] = [{} for _ in self._rows]  # of each row, by the next token

    @property
    def totals(self) -> list[float]:
        """The follower's log-probability of each row's prefix, as of the last call of `score`."""
        return [row.total for row in self._rows]

    def score(self, prefixes: Tensor, candidates: Candidates) -> CandidateScores:
        """Scores the candidates for the next token of each of the prefixes [rows, length]."""
        if prefixes.size(1) > 1:
            self._advance(prefixes[:, -1].tolist())
        tokens, is_wanted = candidates.tokens.tolist(), candidates.log_probs.isfinite()
        is_wanted[(prefixes[:, -1] == PAD).cpu()] = False  # the search has dropped these rows
        cells, width = is_wanted.nonzero().tolist(), is_wanted.size(1)
        extensions = self._extend([(self._rows[row], tokens[row][column]) for row, column in cells])
        log_probs = [[0.0] * width for _ in tokens]
        is_scored = [[False] * width for _ in tokens]
        first_equivalent = [list(range(width)) for _ in tokens]
        first_columns: dict[Hashable, int] = {}
        self._extensions = [{} for _ in self._rows]
        for (row, column), extension in zip(cells, extensions, strict=True):
            self._extensions[row][tokens[row][column]] = extension
            if extension.key is not None:
                log_probs[row][column] = extension.total - self._rows[row].total
                is_scored[row][column] = True
                first_equivalent[row][column] = first_columns.setdefault((row, extension.key), column)
        self._scorer.scorer.end_step()
        return CandidateScores(
            torch.tensor(log_probs, dtype=torch.float64), torch.tensor(is_scored), torch.tensor(first_equivalent)
        )

    def reorder(self, rows: Tensor) -> None:
        """Continues from these rows."""
        order = rows.tolist()
        self._rows = [self._rows[row] for row in order]
        self._extensions = [self._extensions[row] for row in order]

    def _advance(self, tokens: list[int]) -> None:
        """Appends the token that the search chose to each row. It need not have been a candidate."""
        missing = [row for row, token in enumerate(tokens) if token not in self._extensions[row]]
        extended = self._extend([(self._rows[row], tokens[row]) for row in missing])
        for row, extension in zip(missing, extended, strict=True):
            self._extensions[row][tokens[row]] = extension
        self._rows = [extensions[token] for extensions, token in zip(self._extensions, tokens, strict=True)]

    def _extend(self, steps: list[tuple[PrefixScore, int]]) -> list[PrefixScore]:
        """Each row after its token. A token that the follower cannot write keeps the row's total, and has no key."""
        prefixes = [Prefix(row.prefix.words, row.prefix.rest + self._pieces[token]) for row, token in steps]
        endings = [self._ending(row.prefix, token) for row, token in steps]
        scores = iter(
            self._scorer.score_prefixes([(prefix, end) for prefix, end in zip(prefixes, endings, strict=True) if end])
        )
        return [
            next(scores) if ending else PrefixScore(prefix, row.total, None)
            for (row, _), prefix, ending in zip(steps, prefixes, endings, strict=True)
        ]

    def _ending(self, prefix: Prefix, token: int) -> Ending | None:
        """None for a token that the follower cannot write. Its text is scored with the next one that it can."""
        piece, speller = self._pieces[token], self._scorer.speller
        if token == EOS:
            return Ending.TEXT
        if piece.isspace():
            return Ending.SPACE if prefix.rest.strip() else None
        text = (prefix.rest + piece).decode(errors="ignore")
        added = text[len(prefix.rest.decode(errors="ignore")) :]
        is_whole = piece[-1:].isspace() or self._has_only_words
        if not speller.affects_spelling(added) or speller.spell(text.split()[-1], False, is_whole, False) == UNWRITABLE:
            return None
        return Ending.WORD if is_whole else Ending.OPEN


def as_profile_row(scores: CandidateScores, candidates: Candidates, leader: Tensor) -> Tensor:
    """The follower's distribution over the leader's vocabulary, [rows, vocabulary], where `leader` is the leader's."""
    prior, is_scored, equivalent = candidates.log_probs, scores.is_scored, scores.first_equivalent
    # Candidates that the follower spells alike share its probability, in the leader's proportions.
    shared_prior = torch.zeros_like(prior).scatter_add_(1, equivalent, prior.exp()).gather(1, equivalent).log()
    scored = (scores.log_probs + prior - shared_prior).masked_fill(~is_scored, -math.inf)
    # One that it cannot write keeps the leader's odds against the scored ones, taken at their mean probability.
    mean, scored_prior = scores.mean_log_prob(prior)
    log_probs = torch.where(is_scored, scored, prior + mean - scored_prior)
    # The rest of the vocabulary shares what is left, but no token of it may beat one that was scored.
    is_candidate = prior.isfinite()
    log_tail_size = (leader.size(1) - is_candidate.sum(1, keepdim=True)).double().log()
    tail_mass = (1 - scored.exp().sum(1, keepdim=True)).clamp_min(_MIN_TAIL_MASS).log()
    tail = torch.minimum(tail_mass - log_tail_size, scored.masked_fill(~is_scored, math.inf).amin(1, keepdim=True))
    total = torch.logaddexp(log_probs.logsumexp(1, keepdim=True), tail + log_tail_size)
    row = _over_vocabulary(torch.where(is_candidate, log_probs, tail) - total, tail - total, candidates, leader)
    no_candidate_scored = ~is_scored.any(1).to(leader.device)
    row[no_candidate_scored] = leader[no_candidate_scored]
    return row


class FollowingLanguageModel:
    """A language model with other tokens, whose steps add up to its log-probability of a hypothesis's whole text.

    A token that it did not score gets an estimate, and the next step corrects the error.
    """

    def __init__(self, follower: Follower, count: int) -> None:
        self._follower, self._count = follower, count
        self._totals_so_far = torch.zeros(len(follower.totals), dtype=torch.float64)  # estimates included
        self._last_scores = torch.empty(0)

    def step(self, tokens: Tensor, leader: Tensor) -> Tensor:
        """Its scores [rows, vocabulary] after the prefixes `tokens`, computed for the best of the `leader`'s."""
        if tokens.size(1) > 1:
            self._totals_so_far = self._totals_so_far + self._last_scores.gather(1, tokens[:, -1:])[:, 0].cpu()
        candidates = Candidates.best_of(leader, self._count, LANGUAGE_MODEL_MARGIN_NATS)
        scores = self._follower.score(tokens, candidates)
        mean, _ = scores.mean_log_prob(candidates.log_probs)
        log_probs = torch.where(scores.is_scored, scores.log_probs, mean)
        tail = log_probs.amin(1, keepdim=True)
        log_probs = torch.where(candidates.log_probs.isfinite(), log_probs, tail)
        correction = (torch.tensor(self._follower.totals, dtype=torch.float64) - self._totals_so_far)[:, None]
        self._last_scores = _over_vocabulary(log_probs + correction, tail + correction, candidates, leader)
        return self._last_scores

    def reorder(self, rows: Tensor) -> None:
        """Continues from these rows."""
        self._follower.reorder(rows)
        self._totals_so_far, self._last_scores = self._totals_so_far[rows.cpu()], self._last_scores[rows]


def _over_vocabulary(scores: Tensor, tail: Tensor, candidates: Candidates, like: Tensor) -> Tensor:
    """A tensor shaped `like` [rows, vocabulary], with `scores` at the candidates and each row's `tail` elsewhere."""
    return tail.to(like).repeat(1, like.size(1)).scatter_(1, candidates.tokens.to(like.device), scores.to(like))
