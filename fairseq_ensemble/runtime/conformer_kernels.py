"""CPU kernels for an int8 Conformer's attention and convolution. Each makes one pass where torch makes several."""

import numpy as np
from numba import carray

from .kernels import quick_exp
from .openmp import Pointers, inlined, kernel, launch, next_task, sizes_of, thread_share, wait_for_all_threads
from .packed_attention import BLOCK, ROWS, exponentiate_scores, multiply_block, pack_head

__all__ = ["BLOCK", "ROWS", "attention", "convolution", "launch"]


@kernel
def attention(pointers: Pointers) -> None:
    """Relative self-attention within each span of rows, for `conformer.RelativeAttention`."""
    rows, heads, width, span_count, longest, distance_heads = sizes_of(pointers, 6)
    projected = carray(pointers[1], (rows, 3, heads, width), np.float32)
    spans, biases = carray(pointers[2], (span_count, 2), np.int64), carray(pointers[3], (2, heads, width), np.float32)
    # Column `longest + ROWS - 2` is for a distance of 0. The padding lets every tile read whole blocks.
    distances = carray(pointers[4], (distance_heads, width, 2 * longest + ROWS + BLOCK - 2), np.uint16)
    out, blocks = carray(pointers[5], (rows, heads, width), np.float32), -(-longest // BLOCK)
    keys, values = np.empty((blocks, width, BLOCK), np.uint16), np.empty((longest, width), np.uint16)
    work, totals = np.zeros((5, ROWS, max(BLOCK * (blocks + 1), width) + 16), np.float32), np.empty(ROWS, np.float32)
    queries, scores, by_distance, mixed, stride = work[:2], work[2], work[3], work[4], work.strides[1]
    for_content_ptr, for_distance_ptr = np.intp(work[0].ctypes.data), np.intp(work[1].ctypes.data)
    scores_ptr, by_distance_ptr = np.intp(scores.ctypes.data), np.intp(by_distance.ctypes.data)
    keys_ptr, values_ptr, mixed_ptr = np.intp(keys.ctypes.data), np.intp(values.ctypes.data), np.intp(mixed.ctypes.data)
    scale, distance_stride = np.float32(width**-0.5), distances.strides[1]
    while True:
        task = next_task(pointers)  # numba cannot type this as an assignment expression
        if task >= span_count * heads:
            break
        head, (first, stop) = task % heads, spans[task // heads]
        frames = stop - first
        pack_head(projected[first:stop].view(np.uint32), head, keys, values)
        for top in range(0, frames, ROWS):
            height = min(ROWS, frames - top)
            for row in range(height):
                query = projected[first + top + row, 0, head]
                for part in range(2):
                    for k in range(width):
                        queries[part, row, k] = (query[k] + biases[part, head, k]) * scale
            for slot in range(0, frames, BLOCK):
                block_ptr = keys_ptr + 2 * slot * width
                multiply_block(for_content_ptr, stride, block_ptr, 2 * BLOCK, width, scores_ptr + 4 * slot)
            farthest_ptr = np.intp(distances[head % distance_heads].ctypes.data) + 2 * (longest - 1 - top)
            for slot in range(0, frames + ROWS - 1, BLOCK):
                out_ptr = by_distance_ptr + 4 * slot
                multiply_block(for_distance_ptr, stride, farthest_ptr + 2 * slot, distance_stride, width, out_ptr)
            for row in range(height):  # each query's distances start one column before those of the query above it
                totals[row] = exponentiate_scores(scores[row], by_distance[row, ROWS - 1 - row :], frames)
            for k in range(0, width, BLOCK):
                multiply_block(scores_ptr, stride, values_ptr + 2 * k, 2 * width, frames, mixed_ptr + 4 * k)
            for row in range(height):
                for k in range(width):
                    out[first + top + row, head, k] = mixed[row, k] / totals[row]


@inlined
def _sigmoid(x: np.float32) -> np.float32:
    small = quick_exp(max(-abs(x), np.float32(-80)))
    return (np.float32(1) if x > 0 else small) / (np.float32(1) + small)


@kernel
def convolution(pointers: Pointers) -> None:
    """A GLU, a depthwise convolution and a SiLU. Each output has its middle row, and its recording's first and stop."""
    rows, width, size, outputs = sizes_of(pointers, 4)
    projected, windows = carray(pointers[1], (rows, 2, width), np.float32), carray(pointers[2], (outputs, 3), np.int64)
    weights, bias = carray(pointers[3], (size, width), np.float32), carray(pointers[4], width, np.float32)
    out = carray(pointers[5], (outputs, width), np.float32)
    start, stop = thread_share(rows)
    for row in range(start, stop):
        gated, gates = projected[row, 0], projected[row, 1]
        for k in range(width):
            gated[k] *= _sigmoid(gates[k])
    wait_for_all_threads()
    start, stop = thread_share(outputs)
    for index in range(start, stop):
        (middle, first, end), mixed = windows[index], out[index]
        for k in range(width):
            mixed[k] = bias[k]
        for row in range(max(first, middle - size // 2), min(end, middle + size // 2 + 1)):
            gated, tap = projected[row, 0], weights[row - middle + size // 2]
            for k in range(width):
                mixed[k] += gated[k] * tap[k]
        for k in range(width):
            mixed[k] *= _sigmoid(mixed[k])
