"""The parts of a Transformer layer, each for all the members at once."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .int8 import Int8Linear
from .operations import linear


@dataclass
class Linear:
    weight: Tensor  # [members, outputs, inputs]
    bias: Tensor | None  # [members, 1, outputs]

    def __call__(self, x: Tensor) -> Tensor:
        """[members, rows, inputs] to [members, rows, outputs]"""
        return linear(x, self.weight, self.bias)

    @property
    def outputs(self) -> int:
        return self.weight.size(1)


Projection = Linear | Int8Linear


@dataclass
class Norm:
    gain: Tensor  # [members, 1, width]
    bias: Tensor
    epsilon: float

    def __call__(self, x: Tensor) -> Tensor:
        if len(x) == 1:
            return torch.layer_norm(x, x.shape[2:], self.gain[0, 0], self.bias[0, 0], self.epsilon)
        return torch.addcmul(self.bias, torch.layer_norm(x, x.shape[2:], eps=self.epsilon), self.gain)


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

    def residual(self, x: Tensor, norm: Norm, block: Callable[[Tensor], Tensor]) -> Tensor:
        return block(norm(x)).add_(x) if self.is_pre_norm else norm(block(x).add_(x))

    def feed_forward(self, x: Tensor) -> Tensor:
        hidden = self.expand(x)
        return self.contract(hidden.relu_() if self.activation is nn.functional.relu else self.activation(hidden))
