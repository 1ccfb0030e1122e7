"""CTC's forward recursion for one utterance, compiled by numba.

`forward` is [2, frames + 1]: the log-probability that the frames before t spell exactly the text so far, ending in
its last token and ending in a blank. `emissions` is [vocabulary, frames], with the blank first.
"""

import math

import numpy as np
from numba import njit

from ...runtime.compiling import cached_njit

_NEGLIGIBLE_NATS = 30.0
_NEGLIGIBLE = 1e-200  # a CPU multiplies near-underflowing numbers very slowly


@njit(inline="always")
def _log_add(first: float, second: float) -> float:
    high, low = (first, second) if first > second else (second, first)
    return high + math.log1p(math.exp(low - high)) if high - low < _NEGLIGIBLE_NATS else high


@cached_njit
def advance(forward: np.ndarray, last: int, log_emissions: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Extends `forward` by some tokens. `log_emissions` has a row for the blank, and then one for each of them.

    It works in logs, so that no alignment is lost, however unlikely.
    """
    for index, token in enumerate(tokens):
        before, forward = forward, np.full(forward.shape, -np.inf)
        for t in range(log_emissions.shape[1]):
            # A repeated token needs a blank in between.
            entering = before[1, t] if token == last else _log_add(before[0, t], before[1, t])
            forward[0, t + 1] = _log_add(forward[0, t], entering) + log_emissions[1 + index, t]
            forward[1, t + 1] = _log_add(forward[0, t], forward[1, t]) + log_emissions[0, t]
        last = token
    return forward


@cached_njit
def ending_score(forward: np.ndarray, log_endings: np.ndarray) -> float:
    """The log-probability that the text ends here."""
    total = -np.inf
    for t in range(len(log_endings)):
        if log_endings[t] > -np.inf:
            total = _log_add(total, _log_add(forward[0, t], forward[1, t]) + log_endings[t])
    return total


@cached_njit
def word_start_scores(
    forward: np.ndarray, last: int, emissions: np.ndarray, sorted_tokens: np.ndarray, packed: np.ndarray, count: int
) -> np.ndarray:
    """The prefix scores of `count` queries. `packed` has, for each `WordStart`: query, start, stop, path length, path.

    A few more tokens cannot underflow, so this multiplies probabilities, which is ten times as fast as adding logs.
    """
    peak, frames = forward.max(), emissions.shape[1]
    totals = np.zeros(count)
    if peak == -np.inf:
        return totals + peak
    scaled = np.exp(forward - peak) * (forward - peak > math.log(_NEGLIGIBLE))
    offset = 0
    while offset < len(packed):
        query, start, stop, length = packed[offset : offset + 4]
        alpha, previous = scaled.copy(), last
        for token in packed[offset + 4 : offset + 4 + length]:
            in_token = in_blank = 0.0
            for t in range(frames):
                entering = alpha[1, t] + (0.0 if token == previous else alpha[0, t])
                alpha[0, t], alpha[1, t] = in_token, in_blank
                in_blank = (in_token + in_blank) * emissions[0, t]
                in_token = (in_token + entering) * emissions[token, t]
                in_token, in_blank = in_token * (in_token > _NEGLIGIBLE), in_blank * (in_blank > _NEGLIGIBLE)
            previous = token
        total = 0.0
        for token in sorted_tokens[start:stop]:
            for t in range(frames):
                total += (alpha[1, t] + (0.0 if token == previous else alpha[0, t])) * emissions[token, t]
        totals[query] += total
        offset += 4 + length
    return np.log(totals + _NEGLIGIBLE) + peak
