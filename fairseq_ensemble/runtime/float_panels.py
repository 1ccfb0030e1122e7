"""A float32 product for many rows, on x86. Importing this module raises on other processors."""

import numpy as np
from numba import carray

from .fused_kernels import FUSED_SIZES, finish, normed_row
from .int8_tile import TILE_ROWS
from .openmp import Pointers, kernel, launch, next_task, sizes_of, thread_share, wait_for_all_threads
from .panels import PANEL_OUTPUTS, multiply_float_panel, outputs_at_once, room_for_panels, turn_panel

__all__ = ["TILE_ROWS", "launch", "linear"]

_DEEPEST = 2048  # bytes of each row at once, so that a tile of rows stays in the nearest cache


@kernel
def linear(pointers: Pointers) -> None:
    """Multiply many rows by the weights. The inputs are a multiple of 16."""
    members, rows, inputs, outputs, biases_each = sizes_of(pointers, FUSED_SIZES + 5)[FUSED_SIZES:]
    x = carray(pointers[4], (members * rows, inputs), np.float32)
    matrices = carray(pointers[5], (members, outputs, inputs), np.float32)
    biases = carray(pointers[6], (members, biases_each), np.float32)
    out = carray(pointers[7], members * rows * outputs, np.float32)
    normed = carray(pointers[8], (members * rows + TILE_ROWS, inputs), np.float32)  # scratch space
    start, stop = thread_share(len(normed))
    for row in range(start, stop):
        real = min(row, len(x) - 1)
        values = normed_row(pointers, real // rows, x[real], normed[row])
        for k in range(inputs):
            normed[row, k] = values[k]
    wait_for_all_threads()
    width = 4 * inputs
    block = outputs_at_once(members * outputs, min(width, _DEEPEST))
    dots, (turned, turned_at) = np.empty((TILE_ROWS, block), np.float32), room_for_panels(block * _DEEPEST)
    rows_at, weights_at, dots_at = np.intp(normed.ctypes.data), np.intp(matrices.ctypes.data), np.intp(dots.ctypes.data)
    blocks, zeros = -(-outputs // block), np.zeros(block, np.float32)
    while True:
        index = next_task(pointers)
        if index >= members * blocks:
            break
        member, first = index // blocks, index % blocks * block
        count, bias = min(block, outputs - first), biases[member, first:] if biases_each else zeros
        for done in range(0, width, _DEEPEST):
            depth = min(_DEEPEST, width - done)
            for place in range(0, count, PANEL_OUTPUTS):
                matrix_at = weights_at + (member * outputs + first + place) * width + done
                turn_panel(matrix_at, count - place - 1, width, depth, turned_at + place * depth)
            for top in range(member * rows, (member + 1) * rows, TILE_ROWS):
                tile_at = rows_at + top * width + done
                for place in range(0, count, PANEL_OUTPUTS):
                    multiply_float_panel(
                        tile_at, turned_at + place * depth, width, depth, dots_at + 4 * place, 4 * block
                    )
                for row in range(top, min(top + TILE_ROWS, (member + 1) * rows)):
                    at = row * outputs + first
                    if done:
                        for place in range(count):
                            out[np.uint64(at + place)] += dots[row - top, place]
                    else:
                        for place in range(count):
                            out[np.uint64(at + place)] = dots[row - top, place] + bias[place]
                    if done + depth == width:
                        finish(pointers, out, at, count)
    dots[0, 0] = turned[0] = 0  # numba would free them after their last use, and does not count an address as one
