"""Splitting a long recording where it is quietest."""

from collections.abc import Iterable, Iterator
from itertools import chain

import torch
from torch import Tensor

from ..features import Audio

_PAUSE_SECONDS = 0.2
_SHORTEST_LAST_PIECE_SECONDS = 0.1


def split_at_pauses(first: Audio, rest: Iterable[Audio], limit_seconds: float, piece_seconds: float) -> Iterator[Audio]:
    """Yield the whole recording if it is within the limit, and otherwise pieces of at most `piece_seconds`."""
    rate = first.sample_rate
    limit, longest = int(limit_seconds * rate), int(piece_seconds * rate)
    held = torch.empty(0)
    for block in chain([first], rest):
        held = torch.cat([held, block.samples])
        while len(held) > limit:
            limit = longest
            cut = _quietest_point(held[: longest - int(_SHORTEST_LAST_PIECE_SECONDS * rate)], rate)
            yield Audio(held[:cut], rate)
            held = held[cut:]
    yield Audio(held, rate)


def _quietest_point(samples: Tensor, rate: int) -> int:
    """The middle of the quietest stretch, after the first quarter so that no piece is tiny."""
    start, hop = len(samples) // 4, rate // 100
    window = min(int(_PAUSE_SECONDS * rate), len(samples) - start)
    energy = torch.nn.functional.avg_pool1d(samples[None, start:].square(), window, hop)[0]
    return start + int(energy.argmin()) * hop + window // 2
