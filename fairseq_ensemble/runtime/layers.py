"""Transformer layers and the encoder. Every tensor has the stacked members along its first dimension."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from .int8 import Int8Linear
from .lora import ACTIVE_LORA, Lora
from .machine import adapt_threads
from .operations import NOTHING_FUSED, Fused, Norm, attend_once, linear


@dataclass
class Linear:
    """The members' linear layers, in floating point."""

    weight: Tensor  # [members, outputs, inputs]
    bias: Tensor | None  # [members, 1, outputs]

    def __call__(self, x: Tensor, fused: Fused = NOTHING_FUSED) -> Tensor:
        """[members, rows, inputs] to [members, rows, outputs]"""
        return linear(x, self.weight, self.bias, fused)

    @property
    def outputs(self) -> int:
        return self.weight.size(1)

    def scaled(self, factor: float) -> "Linear":
        """The layers with their outputs multiplied by a factor."""
        return Linear(self.weight * factor, None if self.bias is None else self.bias * factor)


@dataclass
class AdaptableLinear:
    """A projection that adds the active LoRA's updates. It may be several `layers` of one size, side by side."""

    base: Linear | Int8Linear
    layers: tuple[str, ...]
    factor: float = 1.0

    def __call__(self, x: Tensor, fused: Fused = NOTHING_FUSED) -> Tensor:
        lora = ACTIVE_LORA.get()
        return self.base(x, fused) if lora is None else fused.around(partial(self._with_updates, lora), x)

    def _with_updates(self, lora: Lora, x: Tensor) -> Tensor:
        (out,) = self.base(x)  # an adapted member runs alone
        for layer, columns in zip(self.layers, out.chunk(len(self.layers), 1), strict=True):
            lora.add_update(layer, x[0], columns, self.factor)
        return out[None]

    @property
    def outputs(self) -> int:
        return self.base.outputs

    def scaled(self, factor: float) -> "AdaptableLinear":
        """The layers with their outputs multiplied by a factor."""
        return replace(self, base=self.base.scaled(factor), factor=self.factor * factor)


Projection = Linear | Int8Linear | AdaptableLinear


def pre_norm_block(
    x: Tensor, norm: Norm | None, first: Projection, between: Callable[[Tensor], Tensor], last: Projection
) -> Tensor:
    """Returns `x + last(between(first(norm(x))))`, with the norm, a ReLU and the sum fused into the projections."""
    adapt_threads()
    is_relu = between is functional.relu
    hidden = first(x, Fused(norm, is_relu))
    return last(hidden if is_relu else between(hidden), Fused(residual=x))


@dataclass
class CrossAttention:
    """The weights with which a decoder layer reads the source."""

    norm: Norm
    query: Projection
    key_value: Projection
    output: Projection


@dataclass
class Convolution:
    """The weights of an encoder layer's gated depthwise convolution."""

    norm: Norm
    gate: Projection
    kernel: Tensor  # [members, width, 1, 1, kernel size]
    bias: Tensor
    output: Projection


@dataclass
class Layer:
    """An encoder or decoder layer. Its blocks take and return [members, rows, width]."""

    heads: int
    is_pre_norm: bool
    activation: Callable[[Tensor], Tensor]
    attention_norm: Norm
    query_key_value: Projection
    attention_output: Projection
    feed_forward_norm: Norm
    expand: Projection
    contract: Projection
    cross_attention: CrossAttention | None
    convolution: Convolution | None = None

    def block(
        self, x: Tensor, norm: Norm, first: Projection, between: Callable[[Tensor], Tensor], last: Projection
    ) -> Tensor:
        """Run `pre_norm_block`. In a post-norm layer, the norm comes after it instead."""
        out = pre_norm_block(x, norm if self.is_pre_norm else None, first, between, last)
        return out if self.is_pre_norm else norm(out)

    def self_attention_block(self, x: Tensor, attend: Callable[[Tensor], Tensor]) -> Tensor:
        """Run self-attention. `attend` takes the queries, keys and values side by side."""
        return self.block(x, self.attention_norm, self.query_key_value, attend, self.attention_output)

    def cross_attention_block(self, x: Tensor, attend: Callable[[Tensor], Tensor]) -> Tensor:
        """Run attention to the source. `attend` takes the queries."""
        cross = self.cross_attention
        assert cross is not None
        return self.block(x, cross.norm, cross.query, attend, cross.output)

    def feed_forward_block(self, x: Tensor) -> Tensor:
        """Run the feed-forward network."""
        return self.block(x, self.feed_forward_norm, self.expand, self.activation, self.contract)


def as_attention_mask(padding: Tensor, dtype: torch.dtype) -> Tensor:
    """Turn `padding`, [sentences, positions], into a mask to add to attention scores, [sentences, 1, positions]."""
    return torch.zeros_like(padding, dtype=dtype).masked_fill_(padding, -torch.inf)[:, None]


def run_layers(layers: list[Layer], norm: Norm | None, x: Tensor, mask: Tensor | None = None) -> Tensor:
    """Encode [members, sentences, positions, width]. `mask`, [sentences, 1, positions], is added to the scores."""
    shape, x = x.shape, x.flatten(1, 2)
    for layer in layers:
        x = layer.self_attention_block(x, partial(self_attention, layer.heads, shape[1], mask))
        if (conv := layer.convolution) is not None:
            x = layer.block(x, conv.norm, conv.gate, partial(_convolve, conv, shape[2], mask), conv.output)
        x = layer.feed_forward_block(x)
    return (x if norm is None else norm(x)).view(shape)


def self_attention(heads: int, sentences: int, mask: Tensor | None, projected: Tensor) -> Tensor:
    """Attend within each sentence. `projected` is [members, sentences * positions, queries + keys + values]."""
    members, rows, _ = projected.shape
    fused = projected.view(members, sentences, rows // sentences, 3, heads, -1)
    query, key, value = fused.flatten(0, 1).permute(2, 0, 3, 1, 4)
    mixed = attend_once(query, key, value, None if mask is None else mask.repeat(members, 1, 1)[:, None])
    return mixed.transpose(1, 2).reshape(members, rows, -1)


def _convolve(convolution: Convolution, positions: int, mask: Tensor | None, projected: Tensor) -> Tensor:
    members, width = len(projected), projected.size(2) // 2
    gated = functional.glu(projected).view(members, -1, positions, width)
    if mask is not None:
        gated.masked_fill_(mask.mT.isinf(), 0)
    # The members' channels side by side, in one channels-last image of height 1.
    image = gated.permute(1, 2, 0, 3).flatten(2)[:, None].permute(0, 3, 1, 2)
    kernel, bias = convolution.kernel.flatten(0, 1), convolution.bias.flatten()
    mixed = functional.conv2d(image, kernel, bias, padding=(0, kernel.size(3) // 2), groups=len(kernel))
    mixed = mixed[:, :, 0].unflatten(1, (members, width)).permute(1, 0, 3, 2).reshape(members, -1, width)
    return functional.silu(mixed)
