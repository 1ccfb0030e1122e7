"""Kernels that numba compiles for this CPU, run on torch's own OpenMP threads.

numba's threads would compete with torch's. Importing this module raises if torch has no OpenMP runtime.
A kernel that multiplies takes the operands of `operations.Fused` first: `FUSED_SIZES` sizes, and three tensors.
"""

import ctypes
from array import array
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from llvmlite import binding, ir
from numba import carray, njit, types
from numba.core.ccallback import CFunc
from torch import Tensor

from .compiling import Definition, cached_cfunc, intrinsic
from .operations import EPSILON_UNIT

_OPENMP = ctypes.CDLL(torch._C.__file__)  # looks symbols up in the libraries that torch has loaded
_run_on_threads = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)(
    ("GOMP_parallel", _OPENMP)
)
Pointers = Sequence[ctypes.c_void_p]  # a kernel's one argument, a C array: the sizes' address, then each tensor's
_SIGNATURE = types.void(types.CPointer(types.voidptr))
FUSED_SIZES = 4


def _openmp_function(name: str, result: types.Type) -> Any:
    binding.add_symbol(name, ctypes.cast(getattr(_OPENMP, name), ctypes.c_void_p).value)
    return types.ExternalFunction(name, result())


_thread_number = _openmp_function("omp_get_thread_num", types.int32)
_thread_count = _openmp_function("omp_get_num_threads", types.int32)
wait_for_all_threads = _openmp_function("GOMP_barrier", types.void)
inlined = njit(inline="always")
# Sums may be reordered, so that they vectorise. Infinities keep their meaning.
kernel = partial(cached_cfunc, signature=_SIGNATURE, fastmath={"reassoc", "contract"}, error_model="numpy")


def launch(compiled: CFunc, sizes: Sequence[int], *tensors: Tensor | None) -> None:
    """Run a kernel on every thread. The tensors must be contiguous, with the types and shapes that it gives them."""
    numbers = array("q", (0, *sizes))  # the first counts the tasks that threads have taken
    addresses = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
    pointers = array("Q", (numbers.buffer_info()[0] + numbers.itemsize, *addresses))
    _run_on_threads(compiled.address, pointers.buffer_info()[0], torch.get_num_threads(), 0)


@inlined
def sizes_of(pointers: Pointers, count: int) -> np.ndarray:
    """The first `count` of the sizes that `launch` was given."""
    return carray(pointers[0], count, np.int64)


@inlined
def thread_share(total: int) -> tuple[int, int]:
    """The start and stop of this thread's equal share of `total` items."""
    thread, threads = _thread_number(), _thread_count()
    return total * thread // threads, total * (thread + 1) // threads


@intrinsic
def next_task(_: object, pointers: types.CPointer) -> Definition:
    """Give 0, 1, 2 and so on, each to the thread that asks first. Equal shares would wait for the slowest core."""

    def generate(context: object, builder: ir.IRBuilder, signature: object, arguments: Sequence[ir.Value]) -> ir.Value:
        number = ir.IntType(64)
        sizes = builder.bitcast(builder.load(arguments[0]), number.as_pointer())
        return builder.atomic_rmw("add", builder.gep(sizes, [number(-1)]), number(1), "monotonic")

    return types.int64(pointers), generate


@inlined
def normed_row(pointers: Pointers, member: int, row: np.ndarray, scratch: np.ndarray) -> np.ndarray:
    """The member's layer norm of `row`, written to `scratch`, or `row` itself if no norm is fused."""
    has_norm, epsilon = sizes_of(pointers, 2)
    width, result = len(row), row
    if has_norm:
        gain = carray(pointers[1], (member + 1, width), np.float32)[member]
        bias = carray(pointers[2], (member + 1, width), np.float32)[member]
        total = squares = np.float32(0)
        for k in range(width):
            total += row[k]
        mean = total / np.float32(width)
        for k in range(width):
            scratch[k] = row[k] - mean
            squares += scratch[k] * scratch[k]
        scale = np.float32(1 / np.sqrt(squares / width + epsilon * EPSILON_UNIT))
        for k in range(width):
            scratch[k] = scratch[k] * scale * gain[k] + bias[k]
        result = scratch
    return result


@inlined
def finish(pointers: Pointers, out: np.ndarray, start: int, count: int) -> None:
    """Apply the fused ReLU and residual to `count` numbers of the flattened output."""
    _, _, has_relu, has_residual = sizes_of(pointers, FUSED_SIZES)
    first, stop = np.uint64(start), np.uint64(start + count)  # unsigned, so that the loops vectorise
    if has_relu:
        for index in range(first, stop):
            out[index] = np.float32(0) if out[index] < 0 else out[index]  # a NaN must spread
    if has_residual:
        residual = carray(pointers[3], len(out), np.float32)
        for index in range(first, stop):
            out[index] += residual[index]
