"""`Fused`, inside a kernel. Its sizes and tensors come before the kernel's own."""

import numpy as np
from numba import carray

from .openmp import Pointers, inlined, sizes_of
from .operations import EPSILON_UNIT

FUSED_SIZES = 4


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
    """Apply the fused ReLU and residual to a stretch of the flattened output."""
    _, _, has_relu, has_residual = sizes_of(pointers, FUSED_SIZES)
    first, stop = np.uint64(start), np.uint64(start + count)  # unsigned, so that the loops vectorise
    if has_relu:
        for at in range(first, stop):
            out[at] = np.float32(0) if out[at] < 0 else out[at]  # a NaN must spread
    if has_residual:
        residual = carray(pointers[3], len(out), np.float32)
        for at in range(first, stop):
            out[at] += residual[at]
