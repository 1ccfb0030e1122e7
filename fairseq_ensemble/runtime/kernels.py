"""CPU kernels in float32 for a few rows, as in a decoder's step: the matrix product, and attention.

Each should take as long as reading its matrices once. MKL, oneDNN and OpenBLAS take about twice that, because they
repack a matrix or read it again for the last rows.
"""

import numpy as np
from numba import carray

from .openmp import FUSED_SIZES, Pointers, finish, inlined, kernel, launch, normed_row, sizes_of, thread_share

__all__ = ["attention", "launch", "linear"]

_BLOCK_ROWS = 5  # with two outputs, their sums fill most of a CPU's 16 vector registers
_Block = tuple[np.float32, np.float32, np.float32, np.float32, np.float32]  # a number for each of those rows
# Attention weights below e^-60 are skipped: they change no float32 sum, and multiply very slowly.
NEGLIGIBLE_SCORE = -60


@inlined
def _add_products(sums: _Block, values: _Block, weight: np.float32) -> _Block:
    (a, b, c, d, e), (v, w, x, y, z) = sums, values
    return a + v * weight, b + w * weight, c + x * weight, d + y * weight, e + z * weight


@inlined
def _multiply(x: np.ndarray, matrix: np.ndarray, bias: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    """Outputs `start` to `stop`, two at a time: one from each half, so that memory is read in two steady streams."""
    half, last, zero = (stop - start + 1) // 2, len(x) - 1, np.float32(0)
    for one in range(start, start + half):
        other = min(one + half, stop - 1)
        for a in range(0, len(x), _BLOCK_ROWS):
            b, c, d, e = min(a + 1, last), min(a + 2, last), min(a + 3, last), min(a + 4, last)  # the last row repeats
            first = second = zero, zero, zero, zero, zero
            for k in range(x.shape[1]):
                values = x[a, k], x[b, k], x[c, k], x[d, k], x[e, k]
                first = _add_products(first, values, matrix[one, k])
                second = _add_products(second, values, matrix[other, k])
            for row in range(min(_BLOCK_ROWS, len(x) - a)):
                out[a + row, one] = first[row] + (bias[one] if len(bias) else zero)
                out[a + row, other] = second[row] + (bias[other] if len(bias) else zero)


@kernel
def linear(pointers: Pointers) -> None:
    """Multiply a few rows by the weights, for `operations.linear`."""
    members, rows, inputs, outputs, bias_length = sizes_of(pointers, FUSED_SIZES + 5)[FUSED_SIZES:]
    x = carray(pointers[4], (members, rows, inputs), np.float32)
    matrices = carray(pointers[5], (members, outputs, inputs), np.float32)
    biases = carray(pointers[6], (members, bias_length), np.float32)
    out = carray(pointers[7], (members, rows, outputs), np.float32)
    normed, flat_out = np.empty((rows, inputs), np.float32), carray(pointers[7], out.size, np.float32)
    start, stop = thread_share(members * outputs)
    for member in range(start // outputs, -(-stop // outputs)):
        first, end = max(0, start - member * outputs), min(outputs, stop - member * outputs)
        for row in range(rows):
            values = normed_row(pointers, member, x[member, row], normed[row])
            for k in range(inputs):
                normed[row, k] = values[k]
        _multiply(normed, matrices[member], biases[member], out[member], first, end)
        for row in range(rows):
            finish(pointers, flat_out, (member * rows + row) * outputs + first, end - first)


@inlined
def quick_exp(x: np.float32) -> np.float32:
    """e^x for x from -80 to 0. Unlike the C library's, this vectorises."""
    exponent = np.int32(x * np.float32(1 / np.log(2)) - np.float32(0.5))
    rest = x - np.float32(exponent) * np.float32(np.log(2))
    series = np.float32(1)
    for order in range(6, 0, -1):
        series = np.float32(1) + series * rest * np.float32(1 / order)
    return series * np.int32((exponent + 127) << 23).view(np.float32)  # 2^exponent, from its bits


@inlined
def _mix(scores: np.ndarray, mask: np.ndarray, values: np.ndarray, slots: np.ndarray, out: np.ndarray) -> None:
    """The mean of `values` under the softmax of one query's scores. `slots` is scratch space."""
    peak, total, count = np.float32(-np.inf), np.float32(0), 0
    for slot in range(len(scores)):
        scores[slot] += mask[slot]
        peak = max(peak, scores[slot])
    for slot in range(len(scores)):  # keeps the slots that matter, without a branch
        slots[count], scores[count] = slot, scores[slot] - peak
        count += not scores[count] < NEGLIGIBLE_SCORE  # a NaN must spread
    for i in range(count):
        scores[i] = quick_exp(scores[i])
        total += scores[i]
    out[:] = 0
    unrolled = count - count % 4
    for i in range(0, unrolled, 4):
        a, b, c, d = slots[i], slots[i + 1], slots[i + 2], slots[i + 3]
        p, q, r, s = scores[i], scores[i + 1], scores[i + 2], scores[i + 3]
        for k in range(len(out)):
            out[k] += p * values[a, k] + q * values[b, k] + r * values[c, k] + s * values[d, k]
    for i in range(unrolled, count):
        a, p = slots[i], scores[i]
        for k in range(len(out)):
            out[k] += p * values[a, k]
    for k in range(len(out)):
        out[k] /= total


@kernel
def attention(pointers: Pointers) -> None:
    """Attend from each sentence's beams to its cached keys and values, for `operations.attend`."""
    members, stored, heads, slots, width, sentences, beam, parts, mask_rows, used = sizes_of(pointers, 10)
    projected = carray(pointers[1], (members * sentences, beam, parts, heads, width), np.float32)
    cache = carray(pointers[2], (2, members * stored, heads, slots, width), np.float32)
    indices = carray(pointers[5], sentences, np.int64)
    masks = carray(pointers[3], (sentences, mask_rows, slots), np.float32)
    out = carray(pointers[4], (members * sentences, beam, heads, width), np.float32)
    queries, scores = np.empty((beam, width), np.float32), np.empty((beam, used), np.float32)
    scratch, no_bias, scale = np.empty(used, np.uint32), np.empty(0, np.float32), np.float32(width**-0.5)
    start, stop = thread_share(members * sentences * heads)
    for index in range(start, stop):
        item, head = divmod(index, heads)
        stored_item = item // sentences * stored + indices[item % sentences]
        for row in range(beam):
            for k in range(width):
                queries[row, k] = projected[item, row, 0, head, k] * scale
        _multiply(queries, cache[0, stored_item, head], no_bias, scores, 0, used)
        for row in range(beam):
            mask = masks[item % sentences, row % mask_rows]
            _mix(scores[row], mask, cache[1, stored_item, head], scratch, out[item, row, head])
