"""CTC prefix probabilities for joint decoding (Watanabe et al., 2017), with no loop over frames or members."""

import math

import torch
from torch import Tensor

from ..data.vocabulary import BLANK

# A token that CTC rules out keeps this probability, so that forced prefixes and constraints can still pass.
FLOOR = 1e-30


class CtcPrefixScorer:
    """Scores every next token of each hypothesis by CTC's prefix probability.

    For each frame t it tracks the log-probability that the frames before t spell exactly the hypothesis, ending in a
    token (`_token`) or in a blank (`_blank`). Both are [members, sentences, beam, frames], and float64 because their
    recursions are solved as differences of long cumulative sums.
    """

    def __init__(self, probs: Tensor, lengths: Tensor, beam: int, eos: int, word_break: int | None = None) -> None:
        """`probs` is [members, sentences, frames, vocabulary]. A `word_break` after the last word counts as the end."""
        self._word_break = word_break
        self._breaks = None if word_break is None else _split_breaks(probs, lengths, word_break)
        self._eos = eos
        self._beam = beam
        self._probs = probs
        self._padding = (torch.arange(probs.size(2), device=lengths.device) >= lengths[:, None])[:, None]
        self._blanks_before = _sum_before(_log(probs[:, :, None, :, BLANK]))
        self._blank = self._blanks_before.repeat(1, 1, beam, 1).masked_fill(self._padding, -math.inf)
        self._token = torch.full_like(self._blank, -math.inf)
        self._last = lengths.new_full((len(lengths), beam), BLANK)

    def next_log_probs(self) -> Tensor:
        """Each next token's prefix probability, normalised: [members, rows, vocabulary]."""
        either = torch.logaddexp(self._token, self._blank)
        peak = either.amax(-1, keepdim=True)
        exhausted = peak == -math.inf  # the hypothesis has used every frame
        peak = peak.masked_fill(exhausted, 0)
        prefix_probs = _exp(either - peak)
        scores = prefix_probs @ self._probs
        if self._breaks is not None and self._word_break is not None:
            between_words, closing = (prefix_probs @ self._breaks).unbind(-1)
            scores[..., self._word_break] = between_words
            scores[..., self._eos] = (scores[..., self._eos] + closing).masked_fill(self._last == self._word_break, 0)
        # A repeated token needs a blank in between.
        repeat = (_exp(self._blank - peak) * self._probs_of(self._last)).sum(-1, keepdim=True)
        scores.scatter_(-1, self._last[None, :, :, None].expand_as(repeat), repeat)
        scores[..., BLANK] = 0
        scores[..., self._eos] += exhausted[..., 0]
        scores /= scores.sum(-1, keepdim=True).clamp_min(FLOOR)
        return scores.clamp_min_(FLOOR).log_().flatten(1, 2)

    def extend(self, tokens: Tensor) -> None:
        """Appends one token to each row."""
        tokens = tokens.reshape(-1, self._beam)
        repeats = (tokens == self._last)[:, :, None]
        start = torch.logaddexp(self._blank, self._token.masked_fill(repeats, -math.inf))
        emitted_before = _sum_before(_log(self._probs_of(tokens)))
        self._token = self._solve_forward(start, emitted_before)
        self._blank = self._solve_forward(self._token, self._blanks_before)
        self._last = tokens.clone()

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        """Continues from these rows. `sentences` are those that remain, if any have finished."""
        self._token = self._token.flatten(1, 2).index_select(1, rows).unflatten(1, (-1, self._beam))
        self._blank = self._blank.flatten(1, 2).index_select(1, rows).unflatten(1, (-1, self._beam))
        self._last = self._last.flatten()[rows].view(-1, self._beam)
        if sentences is not None:
            self._probs = self._probs[:, sentences]
            self._blanks_before = self._blanks_before[:, sentences]
            self._padding = self._padding[sentences]
            self._breaks = None if self._breaks is None else self._breaks[:, sentences]

    def _probs_of(self, tokens: Tensor) -> Tensor:
        members, _, frames, _ = self._probs.shape
        return self._probs.gather(3, tokens[None, :, None].expand(members, -1, frames, -1)).transpose(2, 3)

    def _solve_forward(self, entering: Tensor, emitted_before: Tensor) -> Tensor:
        """Solves r[t+1] = (r[t] + entering[t]) * emitted[t], with r[0] = 0, in logs."""
        entered = (entering - emitted_before)[..., :-1].logcumsumexp(-1)
        forward = torch.nn.functional.pad(entered, (1, 0), value=-math.inf) + emitted_before
        return forward.masked_fill_(self._padding, -math.inf)


def _split_breaks(probs: Tensor, lengths: Tensor, word_break: int) -> Tensor:
    """The probability that a word break starts in each frame: if more tokens follow it, and if only blanks follow.

    Returns [members, sentences, frames, 2]. Each sentence's last frame is the one that holds </s>.
    """
    is_past = torch.arange(probs.size(2), device=lengths.device) >= lengths[:, None] - 1
    breaks, blanks = (_log(probs[..., token]).masked_fill(is_past, 0).cumsum(-1) for token in (word_break, BLANK))
    # The break may last until any later frame.
    lasting = (breaks + blanks[..., -1:] - blanks).masked_fill(is_past, -math.inf)
    closing = (lasting.flip(-1).logcumsumexp(-1).flip(-1) - breaks).clamp_max(0)
    return (probs[..., word_break, None] * torch.stack([-closing.expm1(), closing.exp()], dim=-1)).float()


def _sum_before(values: Tensor) -> Tensor:
    return values.cumsum(-1) - values


def _exp(log_values: Tensor) -> Tensor:
    """Negligible values become 0, because a CPU multiplies near-underflowing numbers very slowly."""
    log_values = log_values.float()
    return log_values.clamp_min(-40).exp_().masked_fill_(log_values < -40, 0)


def _log(probs: Tensor) -> Tensor:
    return probs.clamp_min(FLOOR).double().log()
