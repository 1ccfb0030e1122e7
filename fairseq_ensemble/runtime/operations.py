"""The layer norm, matrix product and attention, each by the fastest means for the device and the size."""

import importlib
import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

logger = logging.getLogger(__name__)

# With more rows the time goes on arithmetic, and with fewer on reading the weights.
FEW_ROWS = 32
# Narrower members do not earn back the second that the kernels take to load.
NARROWEST_FOR_KERNELS = 192
EPSILON_UNIT = 1e-18  # a kernel's sizes are integers, so a norm's epsilon is counted in these


@dataclass
class Norm:
    """The members' layer norms, over [members, rows, width]."""

    gain: Tensor  # [members, 1, width]
    bias: Tensor
    epsilon: float

    def __call__(self, x: Tensor) -> Tensor:
        if len(x) == 1:
            return torch.layer_norm(x, x.shape[2:], self.gain[0, 0], self.bias[0, 0], self.epsilon)
        return torch.addcmul(self.bias, torch.layer_norm(x, x.shape[2:], eps=self.epsilon), self.gain)


class Fused(NamedTuple):
    """The operations around a matrix product, which a kernel does in the same pass."""

    norm: Norm | None = None  # of the input
    relu: bool = False
    residual: Tensor | None = None  # added last

    def around(self, product: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Run `product` on `x` and these operations around it, one at a time in torch."""
        out = product(x if self.norm is None else self.norm(x))
        out = out.relu_() if self.relu else out
        return out if self.residual is None else out.add_(self.residual)

    def for_kernel(self, x: Tensor, out: Tensor) -> tuple[tuple[int, ...], tuple[Tensor | None, ...]]:
        """The sizes and tensors that `openmp.normed_row` and `openmp.finish` read."""
        norm, gain, bias, epsilon = self.norm, None, None, 0
        if norm is not None:
            gain, bias = (checked_for_kernel(tensor, (x.size(0), 1, x.size(2))) for tensor in (norm.gain, norm.bias))
            epsilon = round(norm.epsilon / EPSILON_UNIT)
        residual = None if self.residual is None else checked_for_kernel(self.residual, out.shape)
        return (norm is not None, epsilon, self.relu, residual is not None), (gain, bias, residual)


NOTHING_FUSED = Fused()


def checked_for_kernel(tensor: Tensor, shape: tuple[int, ...], dtype: torch.dtype = torch.float32) -> Tensor:
    """A contiguous tensor of this shape and type. Given any other, a kernel would read past the end."""
    if tensor.shape != shape or tensor.dtype != dtype:
        raise ValueError(f"Expected {dtype} {list(shape)}, but got {tensor.dtype} {list(tensor.shape)}.")
    return tensor.contiguous()


@cache
def _load_kernels() -> ModuleType | None:
    try:
        return importlib.import_module(f"{__package__}.kernels")
    except Exception as error:  # they only save time, and numba can fail in many ways
        logger.warning("Decoding will be slower, because the CPU kernels did not load: %s", error)
        return None


def kernels_for(x: Tensor, width: int) -> ModuleType | None:
    """The CPU kernels, loaded on first use, or None if they do not suit this tensor and width or do not load."""
    return _load_kernels() if x.is_cpu and x.dtype == torch.float32 and width >= NARROWEST_FOR_KERNELS else None


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, fused: Fused = NOTHING_FUSED) -> Tensor:
    """Multiply [members, rows, inputs] by [members, outputs, inputs], and add [members, 1, outputs]."""
    (members, outputs, inputs), rows = weight.shape, x.size(1)
    if x.shape != (members, rows, inputs):  # a kernel would read past the end
        raise ValueError(f"Cannot multiply {list(x.shape)} by {list(weight.shape)}.")
    kernels = kernels_for(x, min(inputs, outputs)) if rows <= FEW_ROWS else None
    if kernels is None:
        return fused.around(partial(_torch_linear, weight, bias), x)
    out = x.new_empty(members, rows, outputs)
    sizes, tensors = fused.for_kernel(x, out)
    sizes += members, rows, inputs, outputs, 0 if bias is None else outputs
    kernels.launch(kernels.linear, sizes, *tensors, x.contiguous(), weight, bias, out)
    return out


def _torch_linear(weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    members, outputs, inputs = weight.shape
    if x.size(1) > FEW_ROWS or not x.is_cpu:
        return torch.bmm(x, weight.mT) if bias is None else torch.baddbmm(bias, x, weight.mT)
    # A BLAS reads the weights fastest with them on the left. Halves let threads share an odd number of members evenly.
    halves = 2 if members % 2 and outputs % 2 == 0 else 1
    repeated = torch.cat([x, x], 1).view(2 * members, -1, inputs) if halves == 2 else x.contiguous()
    product = torch.bmm(weight.view(members * halves, -1, inputs), repeated.mT).view(members, outputs, -1).mT
    return product.contiguous() if bias is None else torch.add(product, bias, out=x.new_empty(product.shape))


def windows(x: Tensor, size: int, stride: int) -> Tensor:
    """View [members, frames, width] as windows of frames, for a convolution that is stored as a linear layer."""
    return x.flatten(1).unfold(1, size * x.size(2), stride * x.size(2))


def attend(projected: Tensor, memory: Tensor, mask: Tensor, used: int, indices: Tensor | None = None) -> Tensor:
    """Attention over the first `used` slots, giving [members, rows, width].

    `projected` is [members, rows, width or a multiple], and starts with the queries. `memory` holds the keys and
    values, [2, members, sentences, heads, slots, head width]. `mask` is [sentences, beam or 1, slots], and is added
    to the scores. `indices` are those of the sentences in `memory`, if it holds others too.
    """
    _, members, _, heads, _, head_width = memory.shape
    sentences, rows, width = len(mask), projected.size(1), heads * head_width
    if kernels := kernels_for(projected, width):
        out = projected.new_empty(members, rows, width)
        sizes = (*memory.shape[1:], sentences, rows // sentences, projected.size(2) // width, mask.size(1), used)
        tensors = projected, memory, mask, out, torch.arange(sentences) if indices is None else indices
        kernels.launch(kernels.attention, sizes, *(tensor.contiguous() for tensor in tensors))
        return out
    queries = projected[:, :, :width].view(members * sentences, -1, heads, head_width).transpose(1, 2)
    keys, values = (memory if indices is None else memory[:, :, indices]).flatten(1, 2)[:, :, :, :used]
    mixed = attend_once(queries, keys, values, mask[:, None, :, :used].repeat(members, 1, 1, 1))
    return mixed.transpose(1, 2).reshape(members, rows, width)


def attend_once(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    """torch's attention, for a shape that will not come again."""
    with without_cudnn_attention(queries.device):
        return scaled_dot_product_attention(queries, keys, values, mask)


def without_cudnn_attention(device: torch.device) -> AbstractContextManager[object]:
    """A context that turns cuDNN's attention off. It plans again for every new shape, and each decoder step has one."""
    others = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    return sdpa_kernel(others) if device.type == "cuda" else nullcontext()
