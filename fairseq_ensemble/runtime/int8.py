"""Linear layers with int8 weights, how this processor multiplies them, and their cache between runs."""

import importlib
import math
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor

from ..support.caches import cache_entry, remove_other_versions
from ..support.errors import EnsembleError
from ..support.files import digest, replacing
from .machine import features
from .operations import FEW_ROWS, NOTHING_FUSED, Fused

_WIDTH_MULTIPLE = 64  # the widest vector
_ROUNDED_AT_ONCE = 2**20  # weights
_LARGEST_HADAMARD = 32
_LARGEST = 127  # two that are each rounded up then sum to 128, and 128 * 255 fits in 16 bits
_CACHE_FORMAT = 5
FEWEST_WEIGHTS = 2**18  # to be cached: a smaller matrix is rounded as quickly as it is read


@dataclass(frozen=True)
class Method:
    """A way to multiply by int8 weights."""

    kernels: ModuleType | None  # None: only the weights are int8
    sums_pairs: bool  # in 16 bits, so that two adjacent weights must together stay within a byte
    description: str
    onednn_from: float = math.inf  # the fewest inputs at which oneDNN multiplies many rows


@cache
def method() -> Method:
    """The best method for this processor."""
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


def _rotated(x: Tensor, parts: int) -> Tensor:
    """The Hadamard transform across each row's equal parts. Doing it twice multiplies by their number."""
    return x if parts == 1 else (_hadamard(parts) @ x.unflatten(-1, (parts, -1))).flatten(-2)


@cache
def _hadamard(size: int) -> Tensor:
    return torch.ones(1, 1) if size == 1 else torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), _hadamard(size // 2))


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
    parts: int = 1  # the size of the Hadamard rotation that comes before rounding; 1 is none

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor | None, has_outliers: bool = False) -> "Int8Linear":
        """Quantise one member's `weight`, [outputs, inputs].

        Where a few inputs are far larger than the rest, a Hadamard rotation of both them and the weights spreads those
        out, and leaves the product as it was (Ashkboos et al., 2024).
        """
        outputs, inputs = weight.shape
        parts = math.gcd(inputs, _LARGEST_HADAMARD) if has_outliers else 1
        values = torch.zeros(outputs, inputs + -inputs % _WIDTH_MULTIPLE, dtype=torch.int8)
        terms, rows = torch.zeros(3, outputs), max(1, _ROUNDED_AT_ONCE // inputs)
        for start in range(0, outputs, rows):
            part, block = slice(start, start + rows), weight[start : start + rows].detach().float()
            block = _rotated(block, parts) / parts
            scales = _largest_in_rows(block).clamp_min(1e-30) / _LARGEST
            rounded = (block / scales[:, None]).round_()
            values[part, :inputs], terms[0, part], terms[1, part] = rounded, scales, rounded.sum(1)
        if bias is not None:
            terms[2] = bias.detach()
        return cls(values[None], terms[None], inputs, parts)

    @property
    def outputs(self) -> int:
        return self.values.size(1)

    def scaled(self, factor: float) -> "Int8Linear":
        """The layers with their outputs multiplied by a factor."""
        return replace(self, terms=self.terms * self.terms.new_tensor([[factor], [1], [factor]]))

    def dequantized(self) -> Tensor:
        """The weights in float32, [members, outputs, inputs]."""
        return _rotated(self.values[:, :, : self.inputs] * self.terms[:, 0, :, None], self.parts)

    def __call__(self, x: Tensor, fused: Fused = NOTHING_FUSED) -> Tensor:
        """[members, rows, inputs] to [members, rows, outputs], both float32."""
        (members, outputs, width), rows, kernels = self.values.shape, x.size(1), method().kernels
        if x.shape != (members, rows, self.inputs) or x.dtype != torch.float32:
            raise ValueError(f"Cannot multiply {x.dtype} {list(x.shape)} by int8 {[members, outputs, self.inputs]}.")
        if kernels is None:
            return fused.around(self._multiply_in_float, x)
        out, ranges = x.new_empty(members, rows, outputs), x.new_empty(members, rows, 2)
        codes = self.values.new_empty(members * rows + kernels.TILE_ROWS, width)
        sizes, tensors = fused.for_kernel(x, out)
        sizes += members, rows, self.inputs, width, outputs, self.parts
        tensors += x.contiguous(), self.values.contiguous(), self.terms.contiguous(), out, codes, ranges
        if rows <= FEW_ROWS or width < method().onednn_from:
            kernels.launch(kernels.linear if rows <= FEW_ROWS else kernels.linear_by_panels, sizes, *tensors)
            return out
        kernels.launch(kernels.quantize_signed, sizes, *tensors)
        dots = torch.empty_like(out, dtype=torch.int32)
        for member, member_codes in enumerate(codes[: members * rows].split(rows)):
            torch._int_mm(member_codes, self.values[member].T, out=dots[member])
        kernels.launch(kernels.rescale, sizes, *tensors, dots)
        return out

    def _multiply_in_float(self, x: Tensor) -> Tensor:
        if x.size(1) > FEW_ROWS:
            return torch.baddbmm(self.terms[:, 2:], x, self.dequantized().mT)
        padded = torch.nn.functional.pad(_rotated(x, self.parts), (0, self.values.size(2) - self.inputs)).contiguous()
        products = map(torch._weight_int8pack_mm, padded, self.values, self.terms[:, 0])
        return torch.stack(list(products)).add_(self.terms[:, 2:])


class Int8Cache:
    """A model's quantised matrices on disk, one to a file. They are dropped when the model's own `files` change."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._paths = [path.resolve() for path in files]
        self._stamps = [(path.stat().st_size, path.stat().st_mtime_ns) for path in files]

    @cached_property
    def _folder(self) -> Path | None:
        folder = cache_entry(f"int8-v{_CACHE_FORMAT}-{digest(self._paths, method().sums_pairs)}", digest(self._stamps))
        if folder is not None:
            remove_other_versions(folder)
        return folder

    def read(self, name: str) -> Int8Linear | None:
        """The matrix stored under `name`, or None if it is missing or damaged.

        It is mapped and not copied, so processes share it. torch's format aligns its rows, and safetensors would not.
        """
        if self._folder is None:
            return None
        with suppress(Exception):  # a damaged pickle can raise anything
            fields, checksum = torch.load(self._folder / digest(name), mmap=True, weights_only=True)
            linear = Int8Linear(**fields)
            return linear if _checksum(linear) == checksum else None
        return None

    def write(self, name: str, linear: Int8Linear) -> None:
        """Store a matrix under `name`, unless it is small. A failure to write is ignored."""
        if self._folder is not None and linear.values.numel() >= FEWEST_WEIGHTS:
            with suppress(EnsembleError, RuntimeError), replacing(self._folder / digest(name)) as scratch:
                torch.save((vars(linear), _checksum(linear)), scratch)


def _checksum(linear: Int8Linear) -> str:
    """A plain sum finds zeros and flipped bits in the values, in a fifth of the time of a CRC."""
    sums = int(linear.values.view(torch.int64).sum()), zlib.crc32(linear.terms.numpy().data)
    return " ".join(map(str, (linear.inputs, linear.parts, *sums)))
