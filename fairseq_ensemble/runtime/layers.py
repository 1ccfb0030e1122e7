"""The parts of a Transformer layer, each for all the members at once."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from .int8 import Int8Linear
from .operations import NOTHING_FUSED, Fused, Norm, linear
from .threads import adapt_threads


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


Projection = Linear | Int8Linear


def pre_norm_block(
    x: Tensor, norm: Norm | None, first: Projection, between: Callable[[Tensor], Tensor], last: Projection
) -> Tensor:
    """Run a norm and two projections with something between them, inside a residual connection."""
    adapt_threads()
    is_relu = between is nn.functional.relu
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
        """Run two projections with something between them, inside a residual connection and its norm."""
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
