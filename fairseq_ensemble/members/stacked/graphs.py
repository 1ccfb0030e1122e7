"""Decoder steps replayed as CUDA graphs, which needs fixed shapes at fixed addresses.

Shapes are rounded up to a few buckets, and each bucket keeps its buffers and its graph for later batches. Without a
GPU the same buckets run step by step, which is how the tests check everything but the capture itself.
"""

import copy
from collections import OrderedDict
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..capture import bucket_size, capture
from ..member import GroupDecoder
from .decoder import State, run_step
from .weights import Weights

_FIRST_CAPACITY = 32
_POSITIONS_MULTIPLE = 64
_MOST_BUCKETS = 12


def _tensors(state: State) -> list[Tensor]:
    return [*state.source, *state.cache, state.source_mask, state.ancestry, state.step]


class _Bucket:
    def __init__(self, weights: Weights, like: State) -> None:
        self.state = copy.deepcopy(like)
        self.state.step.zero_()  # warming up takes a few steps, which must stay inside the cache
        self.tokens = like.step.new_zeros(like.ancestry.size(0) * like.ancestry.size(1))
        steps = like.capacity
        self.run = capture(lambda: run_step(weights, self.state, self.tokens, steps, False)[0], self.tokens.device)


class Buckets:
    """The most recently used buckets of one set of weights. They serve one search at a time."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self._buckets: OrderedDict[tuple[torch.Size, ...], _Bucket] = OrderedDict()

    def holding(self, state: State) -> _Bucket:
        key = (state.source_mask.shape, state.ancestry.shape)
        if key not in self._buckets:
            self._buckets[key] = _Bucket(self.weights, state)
        self._buckets.move_to_end(key)
        bucket = self._buckets[key]
        if len(self._buckets) > _MOST_BUCKETS:
            self._buckets.popitem(last=False)
        for buffer, value in zip(_tensors(bucket.state), _tensors(state), strict=True):
            buffer.copy_(value)
        return bucket


class ReplayedDecoder(GroupDecoder):
    """A finished sentence keeps its place until half have finished. Then the rest move to a smaller bucket."""

    def __init__(self, buckets: Buckets, source: list[Tensor], source_mask: Tensor, beam: int) -> None:
        self._buckets, self._beam = buckets, beam
        extra = -source_mask.size(2) % _POSITIONS_MULTIPLE
        source = [pad(own, (0, 0, 0, extra)) for own in source]
        state = State.start(
            buckets.weights, source, pad(source_mask, (0, extra), value=-torch.inf), beam, _FIRST_CAPACITY
        )
        self._move(state, torch.arange(len(source_mask), device=source_mask.device))

    def _move(self, state: State, sentences: Tensor) -> None:
        """Put these sentences of `state` in a bucket, and fill it with copies of the last."""
        size = bucket_size(len(sentences))
        state.keep(torch.cat([sentences, sentences[-1:].expand(size - len(sentences))]))
        self._bucket = self._buckets.holding(state)
        self._rows = torch.arange(len(sentences) * self._beam, device=sentences.device)  # where the search's rows are

    def _rebucket(self, grow: bool) -> None:
        held = self._bucket.state
        state = replace(held, source=list(held.source), cache=list(held.cache))
        if grow:
            state.double_capacity(self._buckets.weights)
        self._move(state, self._rows[:: self._beam] // self._beam)

    def step(self, tokens: Tensor) -> tuple[Tensor, None]:
        if tokens.size(1) > self._bucket.state.capacity:
            self._rebucket(grow=True)
        self._bucket.tokens.index_copy_(0, self._rows, tokens[:, -1])
        return self._bucket.run().index_select(1, self._rows), None

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        ancestry = self._bucket.state.ancestry.flatten(0, 1)
        inherited = ancestry[self._rows[rows]]
        if sentences is not None:
            self._rows = self._rows.view(-1, self._beam)[sentences].flatten()
        ancestry.index_copy_(0, self._rows, inherited)
        if 2 * len(self._rows) <= len(ancestry):
            self._rebucket(grow=False)
