"""The inner loops of the int8 matrix product, as LLVM IR. Importing this module raises on a processor without AVX2.

Both keep the dot products of a tile of `TILE_ROWS` rows in registers. All lengths are in bytes.

- `multiply_tile`, for few rows, reads the weights as they are stored, and sums across each vector's lanes at the end.
- `multiply_panel`, for many rows, reads weights that `pack_panel` has transposed so that each lane is one output. No
  sum across lanes is then needed, which on short rows takes as long as the products themselves.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import config
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features

from .compiling import void_intrinsic
from .openmp import inlined

TILE_ROWS = 5
BLOCK_OUTPUTS = 32  # whose weights stay in the cache while every row passes
_PACKED_BYTES = 2**16  # of weights in one task
_FEWEST_TASKS = 8
_CACHE_LINE = 64

_I8, _I16, _I32 = ir.IntType(8), ir.IntType(16), ir.IntType(32)


class Instructions(NamedTuple):
    """A set of x86 vector instructions that can multiply bytes."""

    name: str
    vector_bytes: int
    has_vnni: bool  # without it, pairs of products are summed in 16 bits


_BY_FEATURE = {
    "+avx512vnni": Instructions("AVX-512 VNNI", 64, True),
    "+avxvnni": Instructions("AVX VNNI", 32, True),
    "+avx512bw": Instructions("AVX-512", 64, False),
    "+avx2": Instructions("AVX2", 32, False),
}
_CONFIGURED_FEATURES = getattr(config, "CPU_FEATURES", None)  # empty under NUMBA_CPU_NAME=generic
_FEATURES = (get_host_cpu_features() if _CONFIGURED_FEATURES is None else _CONFIGURED_FEATURES).split(",")
_AVAILABLE = [instructions for feature, instructions in _BY_FEATURE.items() if feature in _FEATURES]
if not _AVAILABLE:
    raise ImportError("this processor has no AVX2")
INSTRUCTIONS = _AVAILABLE[0]
VECTOR_BYTES = INSTRUCTIONS.vector_bytes
TILE_OUTPUTS = VECTOR_BYTES // 16  # as many as the registers hold
_LANES = VECTOR_BYTES // 4  # each holds a 32-bit sum, or four int8s
PANEL_OUTPUTS = TILE_OUTPUTS * _LANES
_BYTES, _WORDS = ir.VectorType(_I8, VECTOR_BYTES), ir.VectorType(_I32, _LANES)


def call_intrinsic(builder: IRBuilder, name: str, result: ir.Type, *arguments: Value) -> Value:
    """Emit a call to the LLVM intrinsic of this name."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _pointer(builder: IRBuilder, address: Value, offset: Value, kind: ir.Type) -> Value:
    """Emit a pointer to the `kind` that lies `offset` bytes after `address`."""
    return builder.inttoptr(builder.add(address, offset), kind.as_pointer())


def broadcast(builder: IRBuilder, scalar: Value, kind: ir.VectorType) -> Value:
    """Emit a vector with `scalar` in every lane."""
    single = builder.insert_element(kind(None), scalar, ir.IntType(64)(0))
    return _shuffle(builder, single, single, [0] * kind.count)


def _add_products(builder: IRBuilder, sums: Value, unsigned: Value, signed: Value) -> Value:
    """Add four adjacent products of bytes to each 32-bit sum."""
    if INSTRUCTIONS.has_vnni:
        operands = (builder.bitcast(operand, sums.type) for operand in (unsigned, signed))
        return call_intrinsic(builder, f"llvm.x86.avx512.vpdpbusd.{8 * VECTOR_BYTES}", sums.type, sums, *operands)
    byte_pairs = "avx512.pmaddubs.w.512" if VECTOR_BYTES == 64 else "avx2.pmadd.ub.sw"
    word_pairs = "avx512.pmaddw.d.512" if VECTOR_BYTES == 64 else "avx2.pmadd.wd"
    halves = ir.VectorType(_I16, VECTOR_BYTES // 2)
    pairs = call_intrinsic(builder, f"llvm.x86.{byte_pairs}", halves, unsigned, signed)
    fours = call_intrinsic(builder, f"llvm.x86.{word_pairs}", sums.type, pairs, halves([1] * halves.count))
    return builder.add(sums, fours)


def _shuffle(builder: IRBuilder, first: Value, second: Value, lanes: Sequence[int]) -> Value:
    """Emit a vector of these lanes, which count through `first` and then `second`."""
    return builder.shuffle_vector(first, second, ir.VectorType(_I32, len(lanes))(list(lanes)))


def _horizontal_sums(builder: IRBuilder, vectors: list[Value]) -> Value:
    """The sum of each of four vectors, as one vector. x86's own instruction for adding neighbours is slower."""
    size = vectors[0].type.count

    def fold(first: Value, second: Value, order: tuple[int, ...]) -> Value:
        lanes = [start + offset for start in range(0, size, 4) for offset in order]
        return builder.add(*(_shuffle(builder, first, second, [lane + half for lane in lanes]) for half in (0, 2)))

    pairs = (fold(vectors[left], vectors[left + 1], (0, size, 1, size + 1)) for left in (0, 2))
    total = fold(next(pairs), next(pairs), (0, 1, size, size + 1))
    while size > 4:
        size //= 2
        total = builder.add(*(_shuffle(builder, total, total, range(start, start + size)) for start in (0, size)))
    return total


def _weight_rows(builder: IRBuilder, weights: Value, width: Value, last: Value, outputs: list[Value]) -> list[Value]:
    """Emit the addresses of these outputs' weights. Outputs after the `last` repeat it, to stay inside the matrix."""
    clamped = [call_intrinsic(builder, "llvm.smin.i64", last.type, output, last) for output in outputs]
    return [builder.add(weights, builder.mul(width, output)) for output in clamped]


def _emit_tile(builder: IRBuilder, rows: int, prefetches: bool, operands: Sequence[Value]) -> None:
    """Emit one tile's product. A block's first tile `prefetches` the next block."""
    x, weights, last, width, out = operands
    index, zeros = width.type, _WORDS(None)
    lines = [builder.add(x, builder.mul(width, index(row))) for row in range(rows)]
    columns = _weight_rows(builder, weights, width, last, [index(output) for output in range(TILE_OUTPUTS)])
    sums = [[cgutils.alloca_once_value(builder, zeros) for _ in columns] for _ in lines]
    with cgutils.for_range_slice(builder, index(0), width, index(VECTOR_BYTES)) as (k, _):
        loaded = [builder.load(_pointer(builder, column, k, _BYTES), align=1) for column in columns]
        ahead = builder.add(k, builder.mul(width, index(BLOCK_OUTPUTS)))
        for column in columns if prefetches else ():
            byte = _pointer(builder, column, ahead, _I8)
            call_intrinsic(builder, "llvm.prefetch.p0", ir.VoidType(), byte, _I32(0), _I32(2), _I32(1))
        for line, row_sums in zip(lines, sums, strict=True):
            values = builder.load(_pointer(builder, line, k, _BYTES), align=1)
            for weight, total in zip(loaded, row_sums, strict=True):
                builder.store(_add_products(builder, builder.load(total), values, weight), total)
    vectors = [builder.load(total) for row_sums in sums for total in row_sums]
    fours = [_horizontal_sums(builder, [*vectors[first:], zeros, zeros][:4]) for first in range(0, len(vectors), 4)]
    for row in range(rows):
        four, first = divmod(row * TILE_OUTPUTS, 4)
        totals = _shuffle(builder, fours[four], fours[four], range(first, first + TILE_OUTPUTS))
        builder.store(totals, _pointer(builder, out, index(4 * BLOCK_OUTPUTS * row), totals.type), align=4)


@void_intrinsic
def multiply_tile(
    builder: IRBuilder, rows: Value, is_first: Value, x: Value, weights: Value, last: Value, width: Value, out: Value
) -> None:
    """Multiply one tile. `x`, `weights` and `out` are addresses, and `out` has int32 rows of `BLOCK_OUTPUTS`."""
    for count, prefetches in product(range(1, TILE_ROWS + 1), (False, True)):
        has_count = builder.icmp_signed("==", rows, rows.type(count))
        matches_first = builder.icmp_signed("==", is_first, is_first.type(int(prefetches)))
        with builder.if_then(builder.and_(has_count, matches_first)):
            _emit_tile(builder, count, prefetches, (x, weights, last, width, out))


def _transposed(builder: IRBuilder, vectors: list[Value]) -> list[Value]:
    """Transpose a square of 32-bit words, by swapping ever larger blocks across its diagonal."""
    size, result = len(vectors), list(vectors)
    for block in (2**power for power in range(size.bit_length() - 1)):
        upper = [size + lane - block if lane & block else lane for lane in range(size)]
        for top in (row for row in range(size) if not row & block):
            pair = result[top], result[top + block]
            result[top] = _shuffle(builder, *pair, upper)
            result[top + block] = _shuffle(builder, *pair, [lane + block for lane in upper])
    return result


@void_intrinsic
def pack_panel(builder: IRBuilder, weights: Value, last: Value, width: Value, panel: Value) -> None:
    """Copy weights [outputs, width], up to the `last` output, to a panel [width / 4, outputs, 4]."""
    index = width.type
    with cgutils.for_range_slice(builder, index(0), index(PANEL_OUTPUTS), index(_LANES)) as (first, _):
        lines = _weight_rows(builder, weights, width, last, [builder.add(first, index(i)) for i in range(_LANES)])
        column = builder.add(panel, builder.mul(first, index(4)))
        with cgutils.for_range_slice(builder, index(0), width, index(VECTOR_BYTES)) as (k, _):
            square = [builder.load(_pointer(builder, line, k, _WORDS), align=1) for line in lines]
            corner = builder.add(column, builder.mul(k, index(PANEL_OUTPUTS)))
            for row, vector in enumerate(_transposed(builder, square)):
                builder.store(vector, _pointer(builder, corner, index(4 * PANEL_OUTPUTS * row), _WORDS), align=1)


@void_intrinsic
def multiply_panel(builder: IRBuilder, x: Value, panel: Value, width: Value, out: Value, out_stride: Value) -> None:
    """Multiply a whole tile of rows by a panel. `x` steps by `width`, and `out` by `out_stride`."""
    index = width.type
    offsets = [index(VECTOR_BYTES * vector) for vector in range(TILE_OUTPUTS)]
    lines = [builder.add(x, builder.mul(width, index(row))) for row in range(TILE_ROWS)]
    sums = [[cgutils.alloca_once_value(builder, _WORDS(None)) for _ in offsets] for _ in lines]
    with cgutils.for_range_slice(builder, index(0), width, index(4)) as (k, _):
        start = builder.add(panel, builder.mul(k, index(PANEL_OUTPUTS)))
        loaded = [builder.load(_pointer(builder, start, offset, _BYTES), align=1) for offset in offsets]
        for line, row_sums in zip(lines, sums, strict=True):
            word = builder.load(_pointer(builder, line, k, _I32), align=1)
            values = builder.bitcast(broadcast(builder, word, _WORDS), _BYTES)
            for weight, total in zip(loaded, row_sums, strict=True):
                builder.store(_add_products(builder, builder.load(total), values, weight), total)
    for row, row_sums in enumerate(sums):
        line = builder.add(out, builder.mul(out_stride, index(row)))
        for offset, total in zip(offsets, row_sums, strict=True):
            builder.store(builder.load(total), _pointer(builder, line, offset, _WORDS), align=4)


@inlined
def outputs_at_once(outputs: int, width: int) -> int:
    """The outputs of one task: whole panels that fit in the cache, and few enough for threads to share the work."""
    return max(1, min(_PACKED_BYTES // width, outputs // _FEWEST_TASKS) // PANEL_OUTPUTS) * PANEL_OUTPUTS


@inlined
def aligned_buffer(size: int) -> tuple[np.ndarray, np.intp]:
    """Allocate `size` bytes. Returns an array to keep alive, and an aligned address in it."""
    buffer = np.empty(size + _CACHE_LINE, np.int8)
    return buffer, -(-np.intp(buffer.ctypes.data) // _CACHE_LINE) * _CACHE_LINE
