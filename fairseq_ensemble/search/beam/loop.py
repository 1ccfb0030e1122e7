"""Greedy and plain beam search that gives fairseq's results without waiting on the device at each step.

Each step only notes which candidates ended. The host reads those notes every few steps, and drops the finished
sentences then; whatever they produced in between is ignored.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from ...data.vocabulary import EOS, PAD, UNK
from ...options import Options
from ..encoded import StepScorer
from ..hypothesis import Hypotheses, Hypothesis


@dataclass
class LoopExtras:
    """What only a program that calls fairseq's own functions can ask for."""

    allowed_tokens: object = None  # its `prefix_allowed_tokens_fn`
    generator_options: dict[str, object] = field(default_factory=dict)
    call_options: dict[str, object] = field(default_factory=dict)  # of `generate`, such as `constraints`
    ids: Tensor | None = None

    def __bool__(self) -> bool:
        return bool(self.allowed_tokens or self.generator_options or self.call_options)


class _Path(NamedTuple):
    text: bytes
    key: str
    totals_by_key: dict[str, float]  # each key that it has had, with its total on reaching that


class HypothesisRecombiner:
    """Hypothesis recombination: of those in a beam that say the same words, only the likeliest goes on.

    Punctuation adds a token, so scores are compared at equal word positions.
    `key_of` is asked at every step, and must be quick. `normalize` is asked only of finished texts.
    """

    def __init__(
        self, pieces: Sequence[bytes], rows: int, key_of: Callable[[str], str], normalize: Callable[[str], str]
    ) -> None:
        self._pieces, self._key_of, self._normalize = pieces, key_of, normalize
        self._paths = [_Path(b"", "", {"": 0.0})] * rows

    def merge(self, scores: Tensor, parents: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each sentence's candidates, [sentences, candidates] and best first, with the repeats last and at -inf."""
        beaten = list(map(self._beaten, scores.tolist(), parents.tolist(), tokens.tolist()))
        is_beaten = torch.tensor(beaten, device=scores.device)
        scores, order = scores.masked_fill(is_beaten, -math.inf).sort(dim=1, descending=True, stable=True)
        return scores, parents.gather(1, order), tokens.gather(1, order)

    def advance(self, scores: Tensor, parents: Tensor, tokens: Tensor) -> None:
        """Go on with these candidates as the new rows."""
        self._paths = list(map(self._extended, *(table.flatten().tolist() for table in (scores, parents, tokens))))

    def final_key(self, tokens: Tensor) -> str:
        """What tells a finished hypothesis from the others."""
        text = b"".join(self._pieces[token] for token in tokens.tolist()).decode(errors="ignore")
        return self._normalize(" ".join(text.split()))

    def _extended(self, score: float, parent: int, token: int) -> _Path:
        path = self._paths[parent]
        text = path.text + self._pieces[token]
        key = self._key_of(text.decode(errors="backslashreplace"))
        return _Path(text, key, path.totals_by_key if key in path.totals_by_key else path.totals_by_key | {key: score})

    def _beaten(self, scores: list[float], parents: list[int], tokens: list[int]) -> list[bool]:
        live = [index for index, score in enumerate(scores) if score > -math.inf]
        paths = {index: self._extended(scores[index], parents[index], tokens[index]) for index in live}
        beaten = [False] * len(scores)
        for index, path in paths.items():
            is_new = path.totals_by_key is not self._paths[parents[index]].totals_by_key
            for other, rival in paths.items():
                must_compete = is_new and other != index and not (beaten[index] or beaten[other])
                if must_compete and path.key in rival.totals_by_key:
                    beaten[other if scores[index] >= rival.totals_by_key[path.key] else index] = True
        return beaten


GPU_STEPS_PER_READ = 4
_CANDIDATES_PER_ROW_TO_MERGE = 4
# An end that the length limit forces must keep a probability that sampling can draw.
FORCED_END_FLOOR = -80.0


def force_endings(log_probs: Tensor, at_limit: Tensor) -> None:
    """Leave `</s>` as the only choice in the rows `at_limit`."""
    ending = torch.where(at_limit, log_probs[:, EOS].clamp_min(FORCED_END_FLOOR), log_probs[:, EOS])
    log_probs.masked_fill_(at_limit[:, None], -math.inf)[:, EOS] = ending


def block_repeats(log_probs: Tensor, prefixes: Tensor, size: int) -> None:
    """Rules out each token that would end an n-gram of this size that its row has already."""
    if prefixes.size(1) > size:
        ngrams = prefixes[:, 1:].unfold(1, size, 1)  # after the </s> that starts every prefix
        would_repeat = (ngrams[:, :, :-1] == ngrams[:, -1:, 1:]).all(2)
        log_probs.scatter_(1, ngrams[:, :, -1].masked_fill(~would_repeat, PAD), -math.inf)  # <pad> is never taken


@dataclass
class _Step:
    """The hypotheses before one step, and its best `beam` candidates."""

    prefixes: Tensor  # [rows, step + 1]
    totals: Tensor  # [rows, step + 1], the score after each token
    parents: Tensor  # [sentences, beam], rows
    scores: Tensor  # [sentences, beam]
    ends: Tensor  # [sentences, beam]
    best_live: Tensor  # [sentences], the best total among the candidates that go on


class BeamSearch:
    """Beam search over one batch. `limits` is each sentence's most tokens, and `forced` [sentences, length] its start.

    `stop` says when a sentence is finished. "stock": once `beam` hypotheses have ended. "leading": once, besides, no
    live one is ahead of the best that ended. "exact": once none could overtake it before the limit. With a `margin`, a
    candidate that many nats behind the best of its step is dropped.
    """

    def __init__(
        self,
        options: Options,
        decoder: StepScorer,
        limits: Tensor,
        steps_per_read: int,
        stop: str = "stock",
        forced: Tensor | None = None,
        recombiner: HypothesisRecombiner | None = None,
        margin: float | None = None,
    ) -> None:
        self._recombiner, self._margin = recombiner, margin
        self._options, self._decoder, self._steps_per_read = options, decoder, steps_per_read
        self._beam = options.beam
        self._stop = stop if options.beam > 1 else "stock"  # beam 1 is greedy
        self._forced = (limits.new_empty(len(limits), 0) if forced is None else forced).repeat_interleave(self._beam, 0)
        self._limits = limits.tolist()
        self._row_limits = limits.repeat_interleave(self._beam)
        self._live = list(range(len(limits)))
        self._found: Hypotheses = [[] for _ in self._live]
        self._endings = [0] * len(limits)  # with those that were merged

    def run(self) -> Hypotheses:
        """Searches until every sentence has finished, and returns each one's best hypotheses."""
        prefixes = torch.full_like(self._row_limits, EOS)[:, None]
        totals = torch.zeros(prefixes.shape, device=prefixes.device)
        totals.view(-1, self._beam)[:, 1:] = -math.inf  # the beams start alike, so only the first counts
        unread: list[_Step] = []
        for step in range(max(self._limits) + 1):
            scores, parents, tokens = self._candidates(step, prefixes, totals[:, -1:])
            if self._recombiner is not None:
                scores, parents, tokens = self._recombiner.merge(scores, parents, tokens)
            if self._margin is not None:
                is_pruned = scores < scores[:, :1] - self._margin
                scores = scores.masked_fill(is_pruned, -math.inf)
                tokens = tokens.masked_fill(is_pruned, PAD)
            ends = (tokens == EOS) & (scores > -math.inf)
            continuing = ends.byte().argsort(dim=1, stable=True)[:, : self._beam]
            best = slice(self._beam)
            best_live = scores.gather(1, continuing)[:, 0]
            unread.append(_Step(prefixes, totals, parents[:, best], scores[:, best], ends[:, best], best_live))
            scores, parents, tokens = (table.gather(1, continuing) for table in (scores, parents, tokens))

            if len(unread) == self._steps_per_read or step == max(self._limits):
                unfinished = self._read(unread)
                unread.clear()
                if not unfinished:
                    break
                if len(unfinished) < len(scores):
                    scores, parents, tokens = (table[unfinished] for table in (scores, parents, tokens))
                    self._row_limits = self._row_limits[parents.flatten()]
                    self._forced = self._forced[parents.flatten()]
            if self._recombiner is not None:
                self._recombiner.advance(scores, parents, tokens)
            rows = parents.flatten()
            prefixes = torch.cat([prefixes[rows], tokens.view(-1, 1)], dim=1)
            totals = torch.cat([totals[rows], scores.view(-1, 1)], dim=1)
            self._decoder.reorder(rows)
        return [sorted(found, key=lambda hypothesis: -hypothesis.score)[: self._beam] for found in self._found]

    def _candidates(self, step: int, prefixes: Tensor, totals: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Enough of each sentence's best continuations that `beam` remain if every beam also ends."""
        log_probs = self._decoder.step(prefixes).nan_to_num_(nan=-math.inf, neginf=-math.inf)
        log_probs[:, PAD] = -math.inf
        if self._options.unkpen:
            log_probs[:, UNK] -= self._options.unkpen
        if step < self._forced.size(1):
            token = self._forced[:, step, None]
            is_other = torch.arange(log_probs.size(1), device=token.device) != token
            log_probs.masked_fill_(is_other & (token != PAD), -math.inf)
        else:
            if step < self._options.min_len:
                log_probs[:, EOS] = -math.inf
            if self._options.no_repeat_ngram_size:
                block_repeats(log_probs, prefixes, self._options.no_repeat_ngram_size)
        if step >= min(self._limits):
            force_endings(log_probs, self._row_limits <= step)
        size = log_probs.size(1)
        count = min(2 if self._recombiner is None else _CANDIDATES_PER_ROW_TO_MERGE, size) * self._beam
        scores, indices = log_probs.add_(totals).view(-1, self._beam * size).topk(count)
        first_rows = torch.arange(0, len(prefixes), self._beam, device=prefixes.device)[:, None]
        return scores, first_rows + indices // size, indices % size

    def _read(self, steps: list[_Step]) -> list[int]:
        """Collects the hypotheses that ended, and returns the indices of the live sentences that go on."""
        unfinished = dict(enumerate(self._live))
        for step in steps:
            live_indices, ranks = step.ends.nonzero().unbind(1)
            for live_index, hypothesis in zip(
                live_indices.tolist(), self._hypotheses(step, live_indices, ranks), strict=True
            ):
                found = self._found[self._live[live_index]]
                if live_index in unfinished and (len(found) < self._beam or self._stop != "stock"):
                    found.append(hypothesis)
                    self._endings[self._live[live_index]] += 1
                    self._drop_repeats(found)
            best_live, length = step.best_live.tolist(), step.prefixes.size(1)
            unfinished = {at: index for at, index in unfinished.items() if self._goes_on(index, length, best_live[at])}
        self._live = list(unfinished.values())
        return list(unfinished)

    def _drop_repeats(self, found: list[Hypothesis]) -> None:
        if self._recombiner is not None:
            worst_first = sorted(found, key=lambda hypothesis: hypothesis.score)
            found[:] = {
                self._recombiner.final_key(hypothesis.tokens): hypothesis for hypothesis in worst_first
            }.values()

    def _goes_on(self, sentence: int, length: int, best_live: float) -> bool:
        """`length` and `best_live` are the tokens and the best total of the hypotheses that have not ended."""
        found, limit = self._found[sentence], self._limits[sentence]
        if length > limit or best_live == -math.inf:
            return False
        is_short = self._endings[sentence] < self._beam or len(found) < min(self._options.nbest or 1, self._beam)
        if is_short or self._stop == "stock":
            return is_short
        # At best its remaining tokens cost nothing.
        endings = (length + 1, limit + 1) if self._stop == "exact" else (length + 1,)
        upper_bound = max(best_live / self._options.length_penalty(ending) for ending in endings)
        return upper_bound > max(hypothesis.score for hypothesis in found)

    def _hypotheses(self, step: _Step, live_indices: Tensor, ranks: Tensor) -> list[Hypothesis]:
        if not len(live_indices):
            return []
        rows, totals = step.parents[live_indices, ranks], step.scores[live_indices, ranks]
        tokens = step.prefixes[rows].roll(-1, dims=1)  # the leading </s> becomes the last token
        scores = (totals / self._options.length_penalty(tokens.size(1))).tolist()
        token_scores = step.totals[rows].diff(append=totals[:, None])
        return list(map(Hypothesis, tokens, scores, token_scores))
