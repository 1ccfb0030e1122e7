"""CTC prefix probabilities for joint decoding (Watanabe et al., 2017), with no loop over frames or members."""

import math

import torch
from torch import Tensor

BLANK = 0
# A token that CTC rules out keeps this probability, so that forced prefixes and constraints can still pass.
_FLOOR = 1e-30


class CtcPrefixScorer:
    """Tracks, for each hypothesis and frame t, the log-probability that the frames before t spell exactly that
    hypothesis: once ending in a token (`_token`), and once in a blank (`_blank`).

    Both are [members, sentences, beam, frames]. They are float64, because their recursions are solved as differences
    of long cumulative sums.
    """

    def __init__(self, probs: Tensor, lengths: Tensor, beam: int, eos: int) -> None:
        """`probs` is [members, sentences, frames, vocabulary]."""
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
        scores = _exp(either - peak) @ self._probs
        # Saying the last token again takes a blank in between.
        repeat = (_exp(self._blank - peak) * self._probs_of(self._last)).sum(-1, keepdim=True)
        scores.scatter_(-1, self._last[None, :, :, None].expand_as(repeat), repeat)
        scores[..., BLANK] = 0
        scores[..., self._eos] += exhausted[..., 0]
        scores /= scores.sum(-1, keepdim=True).clamp_min(_FLOOR)
        return scores.clamp_min_(_FLOOR).log_().flatten(1, 2)

    def extend(self, tokens: Tensor) -> None:
        """Append one token to each row."""
        tokens = tokens.reshape(-1, self._beam)
        repeats = (tokens == self._last)[:, :, None]
        start = torch.logaddexp(self._blank, self._token.masked_fill(repeats, -math.inf))
        emitted_before = _sum_before(_log(self._probs_of(tokens)))
        self._token = self._carry(start, emitted_before)
        self._blank = self._carry(self._token, self._blanks_before)
        self._last = tokens.clone()

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        self._token, self._blank = (
            state.flatten(1, 2).index_select(1, rows).unflatten(1, (-1, self._beam))
            for state in (self._token, self._blank)
        )
        self._last = self._last.flatten()[rows].view(-1, self._beam)
        if sentences is not None:
            self._probs, self._blanks_before = self._probs[:, sentences], self._blanks_before[:, sentences]
            self._padding = self._padding[sentences]

    def _probs_of(self, tokens: Tensor) -> Tensor:
        members, _, frames, _ = self._probs.shape
        return self._probs.gather(3, tokens[None, :, None].expand(members, -1, frames, -1)).transpose(2, 3)

    def _carry(self, entering: Tensor, emitted_before: Tensor) -> Tensor:
        """Solve r[t+1] = (r[t] + entering[t]) * emitted[t], with r[0] = 0, in logs."""
        entered = (entering - emitted_before)[..., :-1].logcumsumexp(-1)
        carried = torch.nn.functional.pad(entered, (1, 0), value=-math.inf) + emitted_before
        return carried.masked_fill_(self._padding, -math.inf)


def _sum_before(values: Tensor) -> Tensor:
    return values.cumsum(-1) - values


def _exp(log_values: Tensor) -> Tensor:
    """Negligible values become 0, because a CPU multiplies near-underflowing numbers very slowly."""
    log_values = log_values.float()
    return log_values.clamp_min(-40).exp_().masked_fill_(log_values < -40, 0)


def _log(probs: Tensor) -> Tensor:
    return probs.clamp_min(_FLOOR).double().log()
