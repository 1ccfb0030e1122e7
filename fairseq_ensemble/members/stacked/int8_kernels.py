"""Float32 rows by int8 weights, on x86. Importing this module raises on other processors.

A row becomes bytes q, with x = low + step * q. Its product with weights w * scale is then
scale * (step * (q . w) + low * sum(w)).
"""

from typing import Any

import numpy as np
from numba import carray

from .int8_tile import BLOCK_OUTPUTS, INSTRUCTIONS, TILE_ROWS, multiply_tile
from .openmp import inlined, kernel, launch, own_share, sizes_of, wait_for_all_threads

__all__ = ["INSTRUCTIONS", "launch", "linear", "quantize_signed", "rescale"]

if INSTRUCTIONS is None:
    raise ImportError("this processor has no AVX2")
_TILE_OUTPUTS = INSTRUCTIONS.tile_outputs


@inlined
def _quantize_rows(x: Any, codes: Any, ranges: Any, offset: int) -> None:
    """This thread's share. The codes have `offset` taken off."""
    start, stop = own_share(len(x))
    signed, unsigned = x.view(np.int32), x.view(np.uint32)
    for row in range(start, stop):
        # As integers, the largest float is the signed maximum and the most negative the unsigned. A NaN beats either.
        top, bottom = np.int32(0), np.uint32(2**31)
        for k in range(x.shape[1]):
            top, bottom = max(top, signed[row, k]), max(bottom, unsigned[row, k])
        low = np.uint32(bottom).view(np.float32)
        step = (np.int32(top).view(np.float32) - low) / np.float32(255) + np.float32(1e-30)
        per_unit = np.float32(1) / step
        for k in range(x.shape[1]):
            codes[row, k] = np.int32((x[row, k] - low) * per_unit + np.float32(0.5)) - offset
        ranges[row, 0], ranges[row, 1] = step, low + np.float32(offset) * step


@inlined
def _rescale(dots: Any, step: Any, low: Any, terms: Any, first: Any, count: int, out: Any) -> None:
    for place in range(count):
        output = np.uint64(first + place)  # unsigned, so that no test for a negative index stops vectorising
        product = step * np.float32(dots[place]) + low * terms[1, output]
        out[output] = terms[0, output] * product + terms[2, output]


@kernel
def linear(pointers: Any) -> None:
    members, rows, inputs, width, outputs = sizes_of(pointers, 5)
    x = carray(pointers[1], (members * rows, inputs), np.float32)
    weights = carray(pointers[2], (members, outputs, width), np.int8)
    terms = carray(pointers[3], (members, 3, outputs), np.float32)
    out = carray(pointers[4], (members * rows, outputs), np.float32)
    codes = carray(pointers[5], (members * rows, width), np.uint8)
    ranges = carray(pointers[6], (members * rows, 2), np.float32)
    _quantize_rows(x, codes, ranges, 0)
    wait_for_all_threads()
    dots, blocks = np.empty((TILE_ROWS, BLOCK_OUTPUTS), np.int32), -(-outputs // BLOCK_OUTPUTS)
    codes_at, weights_at, dots_at = np.intp(codes.ctypes.data), np.intp(weights.ctypes.data), np.intp(dots.ctypes.data)
    start, stop = own_share(members * blocks)
    for index in range(start, stop):
        member, first = index // blocks, index % blocks * BLOCK_OUTPUTS
        count, own_terms = min(BLOCK_OUTPUTS, outputs - first), terms[member]
        for top in range(member * rows, (member + 1) * rows, TILE_ROWS):
            height, is_first = min(TILE_ROWS, (member + 1) * rows - top), top == member * rows
            for place in range(0, count, _TILE_OUTPUTS):
                matrix_at = weights_at + (member * outputs + first + place) * width
                last, out_at = count - place - 1, dots_at + 4 * place
                multiply_tile(height, is_first, codes_at + top * width, matrix_at, last, width, out_at)  # type: ignore[call-arg]
            for row in range(top, top + height):
                _rescale(dots[row - top], ranges[row, 0], ranges[row, 1], own_terms, first, count, out[row])
    dots[0, 0] = 0  # numba would free it after its last use, and does not count its address as one


@kernel
def quantize_signed(pointers: Any) -> None:
    rows, inputs, width = sizes_of(pointers, 3)
    x, codes = carray(pointers[1], (rows, inputs), np.float32), carray(pointers[2], (rows, width), np.int8)
    _quantize_rows(x, codes, carray(pointers[3], (rows, 2), np.float32), 128)


@kernel
def rescale(pointers: Any) -> None:
    rows, outputs = sizes_of(pointers, 2)
    dots, out = carray(pointers[1], (rows, outputs), np.int32), carray(pointers[2], (rows, outputs), np.float32)
    ranges, terms = carray(pointers[3], (rows, 2), np.float32), carray(pointers[4], (3, outputs), np.float32)
    start, stop = own_share(rows)
    for row in range(start, stop):
        _rescale(dots[row], ranges[row, 0], ranges[row, 1], terms, 0, outputs, out[row])
