"""The light work on either side of a matrix product, which a CPU kernel does while it has the numbers at hand."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


@dataclass
class Norm:
    gain: Tensor  # [members, 1, width]
    bias: Tensor
    epsilon: float

    def __call__(self, x: Tensor) -> Tensor:
        if len(x) == 1:
            return torch.layer_norm(x, x.shape[2:], self.gain[0, 0], self.bias[0, 0], self.epsilon)
        return torch.addcmul(self.bias, torch.layer_norm(x, x.shape[2:], eps=self.epsilon), self.gain)


class Fused(NamedTuple):
    norm: Norm | None = None  # of the input
    relu: bool = False
    residual: Tensor | None = None  # added last

    def around(self, product: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """By torch, one operation at a time."""
        out = product(x if self.norm is None else self.norm(x))
        out = out.relu_() if self.relu else out
        return out if self.residual is None else out.add_(self.residual)

    def for_kernel(self, x: Tensor, out: Tensor) -> tuple[tuple[int, ...], tuple[Tensor | None, ...]]:
        """The sizes and tensors that `fused_kernels` reads."""
        norm, residual, gain, bias = self.norm, self.residual, None, None
        if norm is not None:
            gain, bias = (_checked(own, (x.size(0), 1, x.size(2))) for own in (norm.gain, norm.bias))
        residual = None if residual is None else _checked(residual, out.shape)
        epsilon = 0 if norm is None else round(norm.epsilon / EPSILON_UNIT)
        return (norm is not None, epsilon, self.relu, residual is not None), (gain, bias, residual)


NOTHING_FUSED = Fused()
EPSILON_UNIT = 1e-18  # a kernel's sizes are integers


def _checked(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    if tensor.shape != shape or tensor.dtype != torch.float32:  # a kernel would read past the end
        raise ValueError(f"Expected float32 {list(shape)}, but got {tensor.dtype} {list(tensor.shape)}.")
    return tensor.contiguous()
