"""Linear layers with int8 weights, and the choice of how this processor multiplies them."""

import importlib
import logging
import math
from dataclasses import dataclass
from functools import cache, partial
from types import ModuleType

import torch
from torch import Tensor

from .operations import FEW_ROWS, NOTHING_FUSED, Fused
from .processor import features

logger = logging.getLogger(__name__)

_WIDTH_MULTIPLE = 64  # the widest vector
_ROUNDED_AT_ONCE = 2**20
_LARGEST = 127  # two that are each rounded up then sum to 128, and 128 * 255 fits in 16 bits


@dataclass(frozen=True)
class Method:
    """A way to multiply by int8 weights."""

    kernels: ModuleType | None  # None: only the weights are int8
    sums_pairs: bool  # in 16 bits, so that two adjacent weights must together stay within a byte
    description: str
    onednn_from: float = math.inf  # the fewest inputs at which oneDNN multiplies many rows


@cache
def method() -> Method:
    """The best method for this processor, which is chosen and logged once."""
    chosen = _choose_method()
    logger.log(logging.DEBUG if chosen.kernels else logging.WARNING, "int8: %s", chosen.description)
    return chosen


def _choose_method() -> Method:
    try:
        kernels = importlib.import_module(f"{__package__}.int8_kernels")
    except Exception as error:  # they only save time, and numba can fail in many ways
        return Method(None, False, f"the weights only, with float32 arithmetic, because {error}")
    name = kernels.INSTRUCTIONS.name
    if not kernels.INSTRUCTIONS.has_vnni:
        return Method(kernels, True, f"our {name} kernel, with slightly coarser weights since there is no VNNI")
    if "amx_int8" in features():  # without AMX, or on short rows, oneDNN gains less than its separate rescaling costs
        return Method(kernels, False, f"our {name} kernel, and oneDNN with AMX for many long rows", onednn_from=768)
    return Method(kernels, False, f"our {name} kernel")


def _largest_in_rows(weight: Tensor) -> Tensor:
    largest = weight.abs().amax(1)
    if method().sums_pairs and weight.size(1) > 1:
        largest = largest.maximum((weight[:, :-1:2] + weight[:, 1::2]).abs_().amax(1))
    return largest


@dataclass
class Int8Linear:
    """The members' linear layers, with int8 weights and a float32 scale for each output."""

    values: Tensor  # [members, outputs, inputs padded with zeros]
    terms: Tensor  # [members, 3, outputs]: each output's scale, the sum of its values, and its bias
    inputs: int

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor | None) -> "Int8Linear":
        """Quantise one member's `weight`, [outputs, inputs]."""
        outputs, inputs = weight.shape
        values = torch.zeros(outputs, inputs + -inputs % _WIDTH_MULTIPLE, dtype=torch.int8)
        terms, rows = torch.zeros(3, outputs), max(1, _ROUNDED_AT_ONCE // inputs)
        for start in range(0, outputs, rows):
            part, block = slice(start, start + rows), weight[start : start + rows].detach().float()
            scales = _largest_in_rows(block).clamp_min(1e-30) / _LARGEST
            rounded = (block / scales[:, None]).round_()
            values[part, :inputs], terms[0, part], terms[1, part] = rounded, scales, rounded.sum(1)
        if bias is not None:
            terms[2] = bias.detach()
        return cls(values[None], terms[None], inputs)

    @property
    def outputs(self) -> int:
        return self.values.size(1)

    def scaled(self, factor: float) -> "Int8Linear":
        """The layers with their outputs multiplied by a factor."""
        return Int8Linear(self.values, self.terms * self.terms.new_tensor([[factor], [1], [factor]]), self.inputs)

    def dequantized(self) -> Tensor:
        """The weights in float32, [members, outputs, inputs]."""
        return self.values[:, :, : self.inputs] * self.terms[:, 0, :, None]

    def __call__(self, x: Tensor, fused: Fused = NOTHING_FUSED) -> Tensor:
        """[members, rows, inputs] to [members, rows, outputs], both float32."""
        (members, outputs, width), rows, chosen = self.values.shape, x.size(1), method()
        if x.shape != (members, rows, self.inputs) or x.dtype != torch.float32:
            raise ValueError(f"Cannot multiply {x.dtype} {list(x.shape)} by int8 {[members, outputs, self.inputs]}.")
        if (kernels := chosen.kernels) is None:
            return fused.around(self._with_float_rows, x)
        if rows > FEW_ROWS and width >= chosen.onednn_from:
            return fused.around(partial(self._with_onednn, kernels), x)
        out, ranges = x.new_empty(members, rows, outputs), x.new_empty(members, rows, 2)
        codes = self.values.new_empty(members * rows + kernels.TILE_ROWS, width)
        sizes, tensors = fused.for_kernel(x, out)
        operands = x.contiguous(), self.values.contiguous(), self.terms.contiguous(), out, codes, ranges
        kernel = kernels.linear if rows <= FEW_ROWS else kernels.linear_by_panels
        kernels.launch(kernel, (*sizes, members, rows, self.inputs, width, outputs), *tensors, *operands)
        return out

    def _with_onednn(self, kernels: ModuleType, x: Tensor) -> Tensor:
        (members, outputs, width), rows = self.values.shape, x.size(1)
        out, ranges = x.new_empty(members, rows, outputs), x.new_empty(members, rows, 2)
        codes = self.values.new_empty(members, rows, width)
        kernels.launch(kernels.quantize_signed, (members * rows, self.inputs, width), x.contiguous(), codes, ranges)
        for member, terms in enumerate(self.terms.contiguous()):
            dots = torch._int_mm(codes[member], self.values[member].T).contiguous()
            kernels.launch(kernels.rescale, (rows, outputs), dots, out[member], ranges[member], terms)
        return out

    def _with_float_rows(self, x: Tensor) -> Tensor:
        if x.size(1) > FEW_ROWS:
            return torch.baddbmm(self.terms[:, 2:], x, self.dequantized().mT)
        padded = torch.nn.functional.pad(x, (0, self.values.size(2) - self.inputs)).contiguous()
        products = map(torch._weight_int8pack_mm, padded, self.values, self.terms[:, 0])
        return torch.stack(list(products)).add_(self.terms[:, 2:])
