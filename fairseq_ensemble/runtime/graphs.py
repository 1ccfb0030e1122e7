"""CUDA graphs: capturing work once to replay it, and decoder steps that run that way.

A graph needs fixed shapes at fixed addresses. So shapes are rounded up to a few buckets, and each bucket keeps its
buffers and its graph for later batches. Without a GPU the same buckets run step by step, which is how the tests check
everything but the capture itself.
"""

import copy
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from .decoder import State, run_step
from .kv_cache import KVCache
from .weights import Weights

_WARM_UP_RUNS = 2
_FIRST_CAPACITY = 32
_FEWEST_POSITIONS = 64
MOST_CAPTURES = 24


def bucket_size(count: int) -> int:
    """`count`, rounded up to a power of two."""
    return 1 << (count - 1).bit_length()


def capture(work: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """A function that replays `work` as a CUDA graph, or off a GPU `work` itself.

    `work` must read and write tensors of fixed shapes at fixed addresses. It runs in inference mode, and the capture
    around it never does: torch up to 2.10 fails if one capture is inside that mode and a later one outside.
    """
    work = torch.inference_mode()(work)
    if device.type != "cuda":
        return work
    with torch.cuda.device(device), torch.inference_mode(False):
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_RUNS):
                work()
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            output = work()

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay


def _tensors(state: State) -> list[Tensor]:
    return [*(cache.stored for cache in state.source + state.cache), state.source_mask, state.ancestry, state.step]


class _Bucket:
    """The buffers of one shape of step, and the function that runs a step on them."""

    def __init__(self, weights: Weights, like: State, source: list[KVCache], is_captured: bool) -> None:
        self.state = replace(copy.deepcopy(replace(like, source=[])), source=source)
        self.state.step.zero_()  # warming up takes a few steps, which must stay inside the cache
        self.tokens = like.step.new_zeros(like.ancestry.size(0) * like.ancestry.size(1))

        def work() -> Tensor:
            return run_step(weights, self.state, self.tokens, self.state.capacity, False)[0]

        self.run = capture(work, self.tokens.device) if is_captured else work


class Buckets:
    """The buckets of one set of weights, for one search at a time. Only the first `MOST_CAPTURES` are captured."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self._buckets: dict[tuple[torch.Size, ...], _Bucket] = {}
        self._source_buffers: list[Tensor] = []  # for the source's keys and values; all the buckets share them

    def _buffers_for(self, source: list[KVCache]) -> list[KVCache]:
        """Views of the first buffer that is large enough. Sizes double, so all take under twice the largest."""
        if not source:
            return []
        sizes = [cache.stored.numel() for cache in source]
        buffer = next((buffer for buffer in self._source_buffers if len(buffer) >= sum(sizes)), None)
        if buffer is None:
            buffer = source[0].stored.new_zeros(sum(sizes))
            self._source_buffers.append(buffer)
        parts = buffer[: sum(sizes)].split(sizes)
        return [KVCache(part.view_as(cache.stored)) for part, cache in zip(parts, source, strict=True)]

    def load(self, state: State) -> _Bucket:
        """The bucket of this shape, with `state` copied into it."""
        key = (state.source_mask.shape, state.ancestry.shape)
        if (bucket := self._buckets.get(key)) is None:
            is_captured = len(self._buckets) < MOST_CAPTURES
            bucket = _Bucket(self.weights, state, self._buffers_for(state.source), is_captured)
            if is_captured:
                self._buckets[key] = bucket
        for buffer, value in zip(_tensors(bucket.state), _tensors(state), strict=True):
            buffer.copy_(value)
        return bucket


class ReplayedSteps:
    """`ExactSteps`, in buckets. Finished sentences stay until half are, and the rest then move to a smaller one."""

    @torch.inference_mode()  # as in the steps, where an earlier search may have made the bucket
    def __init__(self, buckets: Buckets, source: list[KVCache], source_mask: Tensor, beam: int) -> None:
        self._buckets, self._beam, self._step_count = buckets, beam, 0
        extra = max(_FEWEST_POSITIONS, bucket_size(source_mask.size(2))) - source_mask.size(2)
        source = [KVCache(pad(cache.stored, (0, 0, 0, extra))) for cache in source]
        mask = pad(source_mask, (0, extra), value=-torch.inf)
        state = State.start(buckets.weights, source, mask, beam, _FIRST_CAPACITY)
        self._move(state, torch.arange(len(source_mask), device=source_mask.device))

    def _move(self, state: State, sentences: Tensor) -> None:
        """Put these sentences of `state` in a bucket, and fill it with copies of the last."""
        size = bucket_size(len(sentences))
        state.keep(torch.cat([sentences, sentences[-1:].expand(size - len(sentences))]))
        state.source = [KVCache(cache.compact()) for cache in state.source]
        state.cache = [KVCache(cache.compact()) for cache in state.cache]
        self._bucket = self._buckets.load(state)
        self._rows = torch.arange(len(sentences) * self._beam, device=sentences.device)  # where the search's rows are

    def _rebucket(self, grow: bool) -> None:
        current = self._bucket.state
        state = replace(current, source=list(current.source), cache=list(current.cache))
        if grow:
            state.double_capacity(self._buckets.weights)
        self._move(state, self._rows[:: self._beam] // self._beam)

    def advance(self, tokens: Tensor) -> tuple[Tensor, None]:
        self._step_count += 1
        if self._step_count > self._bucket.state.capacity:
            self._rebucket(grow=True)
        self._bucket.tokens.index_copy_(0, self._rows, tokens)
        return self._bucket.run().index_select(1, self._rows), None

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        ancestry = self._bucket.state.ancestry.flatten(0, 1)
        inherited = ancestry[self._rows[rows]]
        if sentences is not None:
            self._rows = self._rows.view(-1, self._beam)[sentences].flatten()
        ancestry.index_copy_(0, self._rows, inherited)
        if 2 * len(self._rows) <= len(ancestry):
            self._rebucket(grow=False)
