"""Kernels that numba compiles for this CPU, run on torch's own OpenMP threads.

numba's threads would compete with torch's. Importing this module raises if torch has no OpenMP runtime.
"""

import ctypes
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from llvmlite import binding
from numba import carray, cfunc, njit, types
from numba.extending import intrinsic
from torch import Tensor

from .compiling import cached

_OPENMP = ctypes.CDLL(torch._C.__file__)  # looks symbols up in the libraries that torch has loaded
_run_on_threads = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)(
    ("GOMP_parallel", _OPENMP)
)
_SIGNATURE = types.void(types.CPointer(types.voidptr))  # the address of the sizes, then of each tensor


def _openmp_function(name: str, signature: Any) -> Any:
    binding.add_symbol(name, ctypes.cast(getattr(_OPENMP, name), ctypes.c_void_p).value)
    return types.ExternalFunction(name, signature)


_thread_number = _openmp_function("omp_get_thread_num", types.int32())
_thread_count = _openmp_function("omp_get_num_threads", types.int32())
wait_for_all_threads = _openmp_function("GOMP_barrier", types.void())
inlined: Any = njit(inline="always")
# Sums may be reordered, so that they vectorise. Infinities keep their meaning.
kernel = cached(cfunc, _SIGNATURE, fastmath={"reassoc", "contract"}, error_model="numpy")


def launch(compiled: Any, sizes: Sequence[int], *tensors: Tensor | None) -> None:
    """Run a kernel on every thread. The tensors must be contiguous, with the types and shapes that it gives them."""
    numbers = array("q", (0, *sizes))  # the first counts the tasks that threads have taken
    addresses = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
    pointers = array("Q", (numbers.buffer_info()[0] + numbers.itemsize, *addresses))
    _run_on_threads(compiled.address, pointers.buffer_info()[0], torch.get_num_threads(), 0)


@inlined
def sizes_of(pointers: Any, count: int) -> Any:
    return carray(pointers[0], count, np.int64)


@inlined
def own_share(total: int) -> tuple[int, int]:
    thread, threads = _thread_number(), _thread_count()
    return total * thread // threads, total * (thread + 1) // threads


@intrinsic
def _next_task(_: Any, pointers: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        number = context.get_value_type(types.int64)
        sizes = builder.bitcast(builder.load(arguments[0]), number.as_pointer())
        return builder.atomic_rmw("add", builder.gep(sizes, [number(-1)]), number(1), "monotonic")

    return types.int64(pointers), generate


# 0, 1, 2 and so on, each to the thread that asks first. Equal shares would wait for the slowest core.
next_task: Any = _next_task
