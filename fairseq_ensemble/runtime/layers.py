"""The parts of a Transformer layer, each for all the members at once."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from .int8 import Int8Linear
from .operations import NOTHING_FUSED, Fused, Norm, linear


@dataclass
class Linear:
    weight: Tensor  # [members, outputs, inputs]
    bias: Tensor | None  # [members, 1, outputs]

    def __call__(self, x: Tensor, fused: Fused = NOTHING_FUSED) -> Tensor:
        """[members, rows, inputs] to [members, rows, outputs]"""
        return linear(x, self.weight, self.bias, fused)

    @property
    def outputs(self) -> int:
        return self.weight.size(1)


Projection = Linear | Int8Linear


@dataclass
class CrossAttention:
    norm: Norm
    query: Projection
    key_value: Projection
    output: Projection


@dataclass
class Convolution:
    norm: Norm
    gate: Projection
    kernel: Tensor  # [members, width, 1, 1, kernel size]
    bias: Tensor
    output: Projection


@dataclass
class Layer:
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
        self,
        x: Tensor,
        norm: Norm,
        first: Projection,
        between: Callable[[Tensor], Tensor],
        last: Projection,
    ) -> Tensor:
        """Two projections with something between them, inside a residual connection and its norm."""
        is_relu = between is nn.functional.relu
        hidden = first(x, Fused(norm if self.is_pre_norm else None, is_relu))
        out = last(hidden if is_relu else between(hidden), Fused(residual=x))
        return out if self.is_pre_norm else norm(out)

    def self_attention_block(self, x: Tensor, attend: Callable[[Tensor], Tensor]) -> Tensor:
        return self.block(x, self.attention_norm, self.query_key_value, attend, self.attention_output)

    def cross_attention_block(self, x: Tensor, attend: Callable[[Tensor], Tensor]) -> Tensor:
        own = self.cross_attention
        assert own is not None
        return self.block(x, own.norm, own.query, attend, own.output)

    def feed_forward_block(self, x: Tensor) -> Tensor:
        return self.block(x, self.feed_forward_norm, self.expand, self.activation, self.contract)
