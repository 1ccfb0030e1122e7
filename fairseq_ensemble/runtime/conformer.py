"""Conformer layers (Gulati et al., 2020), over several recordings whose frames are concatenated.

The linear layers read their weights once for all the recordings, and see no padding. Attention and the convolution
keep each recording to itself, so its output does not depend on the others.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from types import ModuleType

import torch
from torch import Tensor
from torch.nn import functional

from .layers import Convolution, Projection, pre_norm_block
from .operations import Fused, Norm, checked_for_kernel

_CPU_QUERIES_AT_ONCE = 64  # fewer queries need fewer distances, but a product of few rows is slow
_silu = partial(functional.silu, inplace=True)


@dataclass
class FeedForward:
    """A feed-forward network with SiLU. The Conformer's factor of one half is part of `contract`."""

    norm: Norm
    expand: Projection
    contract: Projection

    def __call__(self, x: Tensor) -> Tensor:
        return pre_norm_block(x, self.norm, self.expand, _silu, self.contract)


@dataclass
class RelativeAttention:
    """Self-attention whose scores have a term for the distance from key to query (Shaw et al.; Transformer-XL)."""

    norm: Norm
    query_key_value: Projection
    output: Projection
    heads: int
    # For n frames, a key for each distance from n - 1 down to 1 - n, as [heads or 1, 2n - 1, head width].
    distance_keys: Callable[[int], Tensor]
    biases: Tensor | None = None  # [2, heads, 1, head width], added to a query for the content and for the distance
    window: int | None = None  # frames attend only within blocks of this many
    kernels: ModuleType | None = None  # `conformer_kernels`, if they suit this layer

    def __call__(self, x: Tensor, lengths: Sequence[int]) -> Tensor:
        return pre_norm_block(x, self.norm, self.query_key_value, partial(self._attend, lengths), self.output)

    def _attend(self, lengths: Sequence[int], projected: Tensor) -> Tensor:
        by_head = projected[0].unflatten(1, (3, self.heads, -1))
        window = self.window or max(1, *lengths)
        blocks = [min(length - start, window) for length in lengths for start in range(0, length, window)]
        mixed = torch.empty_like(by_head[:, 0])
        if self.kernels and blocks:
            self._attend_in_kernel(self.kernels, by_head, blocks, mixed)
        else:
            for block, out in zip(by_head.split(blocks), mixed.split(blocks), strict=True):
                self._attend_within(block.permute(1, 2, 0, 3), out.transpose(0, 1))
        return mixed.flatten(1)[None]

    def _attend_in_kernel(self, kernels: ModuleType, by_head: Tensor, blocks: list[int], out: Tensor) -> None:
        (rows, heads, width), longest = out.shape, max(blocks)
        if width % kernels.BLOCK:
            raise ValueError(f"The kernel cannot take heads of width {width}.")
        spans, keys = torch.tensor(list(pairwise(accumulate(blocks, initial=0)))), self.distance_keys(longest)
        keys = checked_for_kernel(keys.bfloat16(), (min(len(keys), heads), 2 * longest - 1, width), torch.bfloat16)
        distances = functional.pad(keys.mT, (kernels.ROWS - 1, kernels.BLOCK)).contiguous()
        biases = out.new_zeros(2, heads, 1, width) if self.biases is None else self.biases
        projected = checked_for_kernel(by_head, (sum(blocks), 3, heads, width))
        tensors = projected, spans, checked_for_kernel(biases, (2, heads, 1, width)), distances, out
        kernels.launch(kernels.attention, (rows, heads, width, len(blocks), longest, len(keys)), *tensors)

    def _attend_within(self, query_key_value: Tensor, out: Tensor) -> None:
        queries, keys, values = query_key_value
        heads, frames, width = queries.shape
        for_content, for_distance = (queries, queries) if self.biases is None else queries + self.biases
        distances, scale = self.distance_keys(frames).expand(heads, -1, -1), width**-0.5
        at_once = _CPU_QUERIES_AT_ONCE if queries.is_cpu else frames
        for start in range(0, frames, at_once):
            stop = min(frames, start + at_once)
            by_distance = for_distance[:, start:stop] @ distances[:, frames - stop : 2 * frames - 1 - start].mT
            _, rows, columns = by_distance.shape
            # Each query's distances to the keys start one column before those of the query above it.
            by_key = by_distance.as_strided((heads, rows, frames), (rows * columns, columns - 1, 1), rows - 1)
            scores = torch.baddbmm(by_key, for_content[:, start:stop], keys.mT, beta=scale, alpha=scale)
            out[:, start:stop] = scores.softmax(2) @ values


@dataclass
class ConformerLayer:
    """One layer. With `subsamples`, its convolution has a stride of 2, and the residual is averaged to match."""

    first: FeedForward
    attention: RelativeAttention
    convolution: Convolution  # with its batch norm folded in
    second: FeedForward
    norm: Norm
    subsamples: bool = False
    kernels: ModuleType | None = None  # as in `RelativeAttention`

    def __call__(self, x: Tensor, lengths: list[int]) -> tuple[Tensor, list[int]]:
        """Runs on [1, rows, width], where the recordings have these lengths. Returns the output and its lengths."""
        x, conv = self.attention(self.first(x), lengths), self.convolution
        windows = _windows(tuple(lengths), 2 if self.subsamples else 1, x.device)
        mixed = self._convolve(lengths, windows, conv.gate(x, Fused(conv.norm)))
        if self.subsamples:
            x, lengths = (x[:, windows[:, 0]] + x[:, windows[:, 0] + 1]) / 2, [length // 2 for length in lengths]
        return self.norm(self.second(conv.output(mixed, Fused(residual=x)))), lengths

    def _convolve(self, lengths: Sequence[int], windows: Tensor, projected: Tensor) -> Tensor:
        kernel, bias = self.convolution.kernel[0], self.convolution.bias[0]
        if self.kernels:
            out, taps = projected.new_empty(1, len(windows), len(kernel)), kernel.flatten(1).T.contiguous()
            sizes = sum(lengths), len(kernel), len(taps), len(windows)
            projected = checked_for_kernel(projected, (1, sum(lengths), 2 * len(kernel)))
            self.kernels.launch(self.kernels.convolution, sizes, projected, windows, taps, bias, out)
            return out
        padding = kernel.size(3) // 2
        gap, recordings = projected.new_zeros(padding, len(kernel)), functional.glu(projected[0]).split(list(lengths))
        spaced = torch.cat([gap, *(part for recording in recordings for part in (recording, gap))])
        image = spaced[None, None].permute(0, 3, 1, 2)  # channels last, with a height of 1
        mixed = functional.conv2d(image, kernel, bias, groups=len(kernel))[0, :, 0].T
        spans = zip(accumulate((length + padding for length in lengths), initial=0), lengths, strict=False)
        mixed = torch.cat([mixed[start : start + length] for start, length in spans])
        return _silu(mixed[windows[:, 0]] if self.subsamples else mixed)[None]


@lru_cache(1)  # most layers of a pass have the same
def _windows(lengths: tuple[int, ...], stride: int, device: torch.device) -> Tensor:
    """For each output of a convolution: its middle row, and its recording's first row and the one after its last."""
    bounds = pairwise(accumulate(lengths, initial=0))
    rows = [(row, start, stop) for start, stop in bounds for row in range(start, stop - stride + 1, stride)]
    return torch.tensor(rows, dtype=torch.long, device=device).view(-1, 3)
