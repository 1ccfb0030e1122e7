"""Attention over keys and values in bfloat16, for int8 members. The sums are in float32.

Each block of 64 keys is stored transposed. Both of attention's products are then the same loop: a few rows of numbers,
each broadcast to a vector, times rows of 64 neighbours.
"""

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import carray
from numba.core import cgutils

from .compiling import void_intrinsic
from .int8_tiles import VECTOR_BYTES, broadcast, call_intrinsic
from .kernels import NEGLIGIBLE_SCORE, quick_exp
from .openmp import Pointers, inlined, kernel, launch, sizes_of, thread_share

__all__ = ["attention", "launch", "pack"]

BLOCK = 64
ROWS = 5
# Five rows of these vectors fit the registers.
_LANES, _VECTORS = (16, 4) if VECTOR_BYTES == 64 else (8, 2)


@void_intrinsic
def multiply_block(
    builder: IRBuilder, rows: Value, rows_stride: Value, matrix: Value, matrix_stride: Value, depth: Value, out: Value
) -> None:
    """float32 [ROWS, depth] by bfloat16 [depth, BLOCK], by address. Strides are bytes, and `out` has that of `rows`."""
    index, floats = depth.type, ir.VectorType(ir.FloatType(), _LANES)
    halves, words = (ir.VectorType(ir.IntType(bits), _LANES) for bits in (16, 32))

    def pointer(start: Value, count: Value, stride: Value, offset: int, kind: ir.Type) -> Value:
        address = builder.add(builder.add(start, builder.mul(count, stride)), index(offset))
        return builder.inttoptr(address, kind.as_pointer())

    for first in range(0, BLOCK, _LANES * _VECTORS):
        columns = range(first, first + _LANES * _VECTORS, _LANES)
        sums = [[cgutils.alloca_once_value(builder, floats(None)) for _ in columns] for _ in range(ROWS)]
        with cgutils.for_range(builder, depth) as loop:
            pointers = (pointer(matrix, loop.index, matrix_stride, 2 * k, halves) for k in columns)
            stored = (builder.load(address, align=2) for address in pointers)
            loaded = [builder.bitcast(builder.shl(builder.zext(half, words), words(16)), floats) for half in stored]
            column = builder.add(rows, builder.mul(loop.index, index(4)))
            for row, row_sums in enumerate(sums):
                number = builder.load(pointer(column, index(row), rows_stride, 0, floats.element))
                numbers = broadcast(builder, number, floats)
                for vector, total in zip(loaded, row_sums, strict=True):
                    operands = numbers, vector, builder.load(total)
                    builder.store(call_intrinsic(builder, f"llvm.fmuladd.v{_LANES}f32", floats, *operands), total)
        for row, row_sums in enumerate(sums):
            for k, total in zip(columns, row_sums, strict=True):
                builder.store(builder.load(total), pointer(out, index(row), rows_stride, 4 * k, floats), align=4)


@inlined
def _to_bfloat16(bits: np.uint32) -> np.uint16:
    return np.uint16(min(bits, np.uint32(0xFFFF7FFF)) + np.uint32(0x8000) >> np.uint32(16))


@inlined
def pack_head(projected: np.ndarray, head: int, keys: np.ndarray, values: np.ndarray) -> None:
    """Store one head's keys and values, from the bits of a projection [positions, parts, heads, width]."""
    keys[len(projected) // BLOCK :] = 0
    for position in range(len(projected)):
        key, value = projected[position, -2, head], projected[position, -1, head]
        block, lane = keys[position // BLOCK], position % BLOCK
        for k in range(len(key)):
            block[k, lane] = _to_bfloat16(key[k])
        for k in range(len(value)):
            values[position, k] = _to_bfloat16(value[k])


@kernel
def pack(pointers: Pointers) -> None:
    """Store some adjacent sentences' keys and values, which are the last two parts of a projection."""
    members, sentences, heads, slots, width, first, count, positions, parts = sizes_of(pointers, 9)
    projected = carray(pointers[1], (members, count, positions, parts, heads, width), np.uint32)
    keys = carray(pointers[2], (2, members, sentences, heads, slots // BLOCK, width, BLOCK), np.uint16)[0]
    values = carray(pointers[2], (2, members, sentences, heads, slots, width), np.uint16)[1]
    start, stop = thread_share(members * count * heads)
    for index in range(start, stop):
        member, sentence, head = index // heads // count, index // heads % count, index % heads
        head_keys, head_values = keys[member, first + sentence, head], values[member, first + sentence, head]
        pack_head(projected[member, sentence], head, head_keys, head_values)
        head_values[positions:] = 0


@inlined
def exponentiate_scores(scores: np.ndarray, added: np.ndarray, used: int) -> np.float32:
    """An unnormalised softmax of `scores + added`, in place. Returns its total."""
    # The peak is found among integers, since those vectorise.
    bits, top = scores.view(np.int32), np.int32(-(2**31))
    for slot in range(used):
        scores[slot] += added[slot]
    for slot in range(used):
        top = max(top, np.int32(bits[slot] ^ (bits[slot] >> 31) & 0x7FFFFFFF))
    peak, total = np.int32(top ^ (top >> 31) & 0x7FFFFFFF).view(np.float32), np.float32(0)
    for slot in range(used):
        gap = scores[slot] - peak
        scores[slot] = np.float32(0) if gap < np.float32(NEGLIGIBLE_SCORE) else quick_exp(gap)
        total += scores[slot]
    return total


@kernel
def attention(pointers: Pointers) -> None:
    """Attend from each sentence's queries to its packed keys and values."""
    members, stored, heads, slots, width, sentences, queries, parts, positions = sizes_of(pointers, 9)
    projected = carray(pointers[1], (members * sentences, queries, parts, heads, width), np.float32)
    cache = carray(pointers[2], (2, members, stored, heads, slots, width), np.uint16)
    indices, masks = carray(pointers[3], sentences, np.int64), carray(pointers[4], (sentences, positions), np.float32)
    out = carray(pointers[5], (members * sentences, queries, heads, width), np.float32)
    # Three matrices with one stride, which is no multiple of a page so that their rows do not share cache sets.
    work, scale = np.zeros((3, ROWS, max(slots, width) + 16), np.float32), np.float32(width**-0.5)
    scaled, scores, mixed, stride, totals = work[0], work[1], work[2], work.strides[1], np.empty(ROWS, np.float32)
    scaled_ptr, scores_ptr = np.intp(scaled.ctypes.data), np.intp(scores.ctypes.data)
    mixed_ptr = np.intp(mixed.ctypes.data)
    start, stop = thread_share(members * sentences * heads)
    for index in range(start, stop):
        head, item = divmod(index, members * sentences)  # each thread gets long sentences and short ones
        member, mask, used = item // sentences, masks[item % sentences], positions
        while used > 1 and mask[used - 1] == -np.inf:
            used -= 1
        keys_ptr = np.intp(cache[0, member, indices[item % sentences], head].ctypes.data)
        values_ptr = keys_ptr + cache.strides[0]
        for top in range(0, queries, ROWS):
            height = min(ROWS, queries - top)
            for row in range(height):
                for k in range(width):
                    scaled[row, k] = projected[item, top + row, 0, head, k] * scale
            for slot in range(0, used, BLOCK):
                multiply_block(scaled_ptr, stride, keys_ptr + 2 * slot * width, 2 * BLOCK, width, scores_ptr + 4 * slot)
            for row in range(height):
                totals[row] = exponentiate_scores(scores[row], mask, used)
            for k in range(0, width, BLOCK):
                multiply_block(scores_ptr, stride, values_ptr + 2 * k, 2 * width, used, mixed_ptr + 4 * k)
            for row in range(height):
                for k in range(width):
                    out[item, top + row, head, k] = mixed[row, k] / totals[row]
