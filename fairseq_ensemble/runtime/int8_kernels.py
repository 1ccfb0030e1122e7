"""CPU kernels that multiply float32 rows by int8 weights, on x86. Importing this module raises on other processors.

A row becomes bytes q, with x = low + step * q. Its product with weights w * scale is then
scale * (step * (q . w) + low * sum(w)).
"""

import numpy as np
from numba import carray

from .int8_tiles import (
    BLOCK_OUTPUTS,
    INSTRUCTIONS,
    PANEL_OUTPUTS,
    TILE_OUTPUTS,
    TILE_ROWS,
    aligned_buffer,
    multiply_panel,
    multiply_tile,
    outputs_at_once,
    pack_panel,
)
from .openmp import (
    FUSED_SIZES,
    Pointers,
    finish,
    inlined,
    kernel,
    launch,
    next_task,
    normed_row,
    sizes_of,
    thread_share,
    wait_for_all_threads,
)

__all__ = ["INSTRUCTIONS", "TILE_ROWS", "launch", "linear", "linear_by_panels", "quantize_signed", "rescale"]


@inlined
def _quantize_row(row: np.ndarray, codes: np.ndarray, ranges: np.ndarray, offset: int) -> None:
    """Write a row's byte codes, less `offset`, and in `ranges` the step and the low end that decode them."""
    signed, unsigned = row.view(np.int32), row.view(np.uint32)
    # As integers, the largest float is the signed maximum and the most negative the unsigned. A NaN beats either.
    top, bottom = np.int32(0), np.uint32(2**31)
    for k in range(len(row)):
        top, bottom = max(top, signed[k]), max(bottom, unsigned[k])
    low = np.uint32(bottom).view(np.float32)
    step = (np.int32(top).view(np.float32) - low) / np.float32(255) + np.float32(1e-30)
    per_unit = np.float32(1) / step
    for k in range(len(row)):
        codes[k] = np.int32((row[k] - low) * per_unit + np.float32(0.5)) - offset
    ranges[0], ranges[1] = step, low + np.float32(offset) * step


@inlined
def _rotated(row: np.ndarray, parts: int, scratch: np.ndarray) -> np.ndarray:
    """The Hadamard transform across a row's equal parts, written to `scratch`. With one part it is `row` itself."""
    result = row
    if parts > 1:
        for k in range(len(row)):
            scratch[k] = row[k]
        result, half = scratch, len(row) // 2
        while half * parts >= len(row):
            for start in range(0, len(row), 2 * half):
                for k in range(half):
                    low, high = np.uint64(start + k), np.uint64(start + half + k)
                    scratch[low], scratch[high] = scratch[low] + scratch[high], scratch[low] - scratch[high]
            half //= 2
    return result


@inlined
def _rescale(
    dots: np.ndarray, ranges: np.ndarray, terms: np.ndarray, first: int, count: int, out: np.ndarray, start: int
) -> None:
    step, low = ranges[0], ranges[1]
    for offset in range(count):
        output = np.uint64(first + offset)  # unsigned, so that no test for a negative index stops vectorising
        product = step * np.float32(dots[offset]) + low * terms[1, output]
        out[np.uint64(start + offset)] = terms[0, output] * product + terms[2, output]


@inlined
def _quantize_rows(pointers: Pointers, offset: int) -> None:
    """Norm, rotate and quantise this thread's share of the rows."""
    members, rows, inputs, width, _, parts = sizes_of(pointers, FUSED_SIZES + 6)[FUSED_SIZES:]
    x = carray(pointers[4], (members * rows, inputs), np.float32)
    codes = carray(pointers[8], (members * rows, width), np.uint8)
    ranges, scratch = carray(pointers[9], (members * rows, 2), np.float32), np.empty((2, inputs), np.float32)
    start, stop = thread_share(len(x))
    for row in range(start, stop):
        normed = normed_row(pointers, row // rows, x[row], scratch[0])
        _quantize_row(_rotated(normed, parts, scratch[1]), codes[row], ranges[row], offset)


@inlined
def _quantized_operands(pointers: Pointers) -> tuple[np.intp, np.intp, np.ndarray, np.ndarray, np.ndarray]:
    """Quantise the rows. Returns the addresses of their codes and of the weights, and the other operands."""
    _quantize_rows(pointers, 0)
    wait_for_all_threads()
    codes, weights = carray(pointers[8], 1, np.uint8), carray(pointers[5], 1, np.int8)
    ranges, terms, out = _outputs(pointers)
    return np.intp(codes.ctypes.data), np.intp(weights.ctypes.data), ranges, terms, out


@inlined
def _outputs(pointers: Pointers) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows' ranges, the outputs' terms, and the flattened output."""
    members, rows, _, _, outputs = sizes_of(pointers, FUSED_SIZES + 5)[FUSED_SIZES:]
    ranges = carray(pointers[9], (members * rows, 2), np.float32)
    terms = carray(pointers[6], (members, 3, outputs), np.float32)
    return ranges, terms, carray(pointers[7], members * rows * outputs, np.float32)


@kernel
def linear(pointers: Pointers) -> None:
    """Multiply a few rows by the weights, as they are stored."""
    members, rows, _, width, outputs = sizes_of(pointers, FUSED_SIZES + 5)[FUSED_SIZES:]
    codes_ptr, weights_ptr, ranges, terms, out = _quantized_operands(pointers)
    dots, blocks = np.empty((TILE_ROWS, BLOCK_OUTPUTS), np.int32), -(-outputs // BLOCK_OUTPUTS)
    dots_ptr = np.intp(dots.ctypes.data)
    start, stop = thread_share(members * blocks)
    for index in range(start, stop):
        member, first = index // blocks, index % blocks * BLOCK_OUTPUTS
        count, member_terms = min(BLOCK_OUTPUTS, outputs - first), terms[member]
        for top in range(member * rows, (member + 1) * rows, TILE_ROWS):
            height, is_first = min(TILE_ROWS, (member + 1) * rows - top), top == member * rows
            for offset in range(0, count, TILE_OUTPUTS):
                matrix_ptr = weights_ptr + (member * outputs + first + offset) * width
                last, out_ptr = count - offset - 1, dots_ptr + 4 * offset
                multiply_tile(height, is_first, codes_ptr + top * width, matrix_ptr, last, width, out_ptr)
            for row in range(top, top + height):
                _rescale(dots[row - top], ranges[row], member_terms, first, count, out, row * outputs + first)
                finish(pointers, out, row * outputs + first, count)
    dots[0, 0] = 0  # numba would free it after its last use, and does not count its address as one


@kernel
def linear_by_panels(pointers: Pointers) -> None:
    """Multiply many rows, with the results of `linear`. It reads codes up to `TILE_ROWS` rows past the last."""
    members, rows, _, width, outputs = sizes_of(pointers, FUSED_SIZES + 5)[FUSED_SIZES:]
    codes_ptr, weights_ptr, ranges, terms, out = _quantized_operands(pointers)
    block = outputs_at_once(members * outputs, width)
    dots, (packed, packed_ptr) = np.empty((TILE_ROWS, block), np.int32), aligned_buffer(block * width)
    dots_ptr, blocks = np.intp(dots.ctypes.data), -(-outputs // block)
    while True:
        index = next_task(pointers)  # numba cannot type this as an assignment expression
        if index >= members * blocks:
            break
        member, first = index // blocks, index % blocks * block
        count, member_terms = min(block, outputs - first), terms[member]
        for offset in range(0, count, PANEL_OUTPUTS):
            matrix_ptr = weights_ptr + (member * outputs + first + offset) * width
            pack_panel(matrix_ptr, count - offset - 1, width, packed_ptr + offset * width)
        for top in range(member * rows, (member + 1) * rows, TILE_ROWS):
            for offset in range(0, count, PANEL_OUTPUTS):
                panel_ptr = packed_ptr + offset * width
                multiply_panel(codes_ptr + top * width, panel_ptr, width, dots_ptr + 4 * offset, 4 * block)
            for row in range(top, min(top + TILE_ROWS, (member + 1) * rows)):
                _rescale(dots[row - top], ranges[row], member_terms, first, count, out, row * outputs + first)
                finish(pointers, out, row * outputs + first, count)
    dots[0, 0] = packed[0] = 0  # as in `linear`


@kernel
def quantize_signed(pointers: Pointers) -> None:
    """Quantise the rows to signed bytes, for oneDNN. The operands are those of `linear`."""
    _quantize_rows(pointers, 128)


@kernel
def rescale(pointers: Pointers) -> None:
    """Finish from oneDNN's int32 dot products, which come after the operands of `linear`."""
    members, rows, _, _, outputs = sizes_of(pointers, FUSED_SIZES + 5)[FUSED_SIZES:]
    dots = carray(pointers[10], (members * rows, outputs), np.int32)
    ranges, terms, out = _outputs(pointers)
    start, stop = thread_share(members * rows)
    for row in range(start, stop):
        _rescale(dots[row], ranges[row], terms[row // rows], 0, outputs, out, row * outputs)
        finish(pointers, out, row * outputs, outputs)
