"""The inner loop of the int8 product for few rows, in x86's byte instructions, which no compiler finds by itself.

It keeps the dot products of up to five rows with a few outputs in registers, and reads the weights as they are stored.
"""

from itertools import product
from typing import Any, NamedTuple

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

TILE_ROWS = 5
BLOCK_OUTPUTS = 32  # whose weights stay in the cache while every row passes

_I8, _I16, _I32 = ir.IntType(8), ir.IntType(16), ir.IntType(32)


class Instructions(NamedTuple):
    name: str
    vector_bytes: int
    has_vnni: bool  # without it, pairs of products are summed in 16 bits

    @property
    def tile_outputs(self) -> int:
        """As many as the registers hold."""
        return self.vector_bytes // 16


_BY_FEATURE = {
    "+avx512vnni": Instructions("AVX-512 VNNI", 64, True),
    "+avxvnni": Instructions("AVX VNNI", 32, True),
    "+avx512bw": Instructions("AVX-512", 64, False),
    "+avx2": Instructions("AVX2", 32, False),
}
_STATED = getattr(config, "CPU_FEATURES", None)  # empty under NUMBA_CPU_NAME=generic
_FEATURES = (get_host_cpu_features() if _STATED is None else _STATED).split(",")
INSTRUCTIONS = next((own for feature, own in _BY_FEATURE.items() if feature in _FEATURES), None)


def call_intrinsic(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def pointer(builder: Any, address: Any, offset: Any, kind: Any) -> Any:
    return builder.inttoptr(builder.add(address, offset), kind.as_pointer())


def add_products(builder: Any, own: Instructions, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Add four adjacent products of bytes to each 32-bit sum."""
    if own.has_vnni:
        operands = (builder.bitcast(operand, sums.type) for operand in (unsigned, signed))
        return call_intrinsic(builder, f"llvm.x86.avx512.vpdpbusd.{8 * own.vector_bytes}", sums.type, sums, *operands)
    names = (
        ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512")
        if own.vector_bytes == 64
        else ("avx2.pmadd.ub.sw", "avx2.pmadd.wd")
    )
    halves = ir.VectorType(_I16, own.vector_bytes // 2)
    pairs = call_intrinsic(builder, f"llvm.x86.{names[0]}", halves, unsigned, signed)
    return builder.add(
        sums, call_intrinsic(builder, f"llvm.x86.{names[1]}", sums.type, pairs, halves([1] * halves.count))
    )


def pick(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_I32, len(lanes))(list(lanes)))


def _totals(builder: Any, vectors: list[Any]) -> Any:
    """The sum of each of four vectors, as one vector. x86's own instruction for adding neighbours is slower."""
    size = vectors[0].type.count

    def fold(first: Any, second: Any, order: tuple[int, ...]) -> Any:
        lanes = [start + offset for start in range(0, size, 4) for offset in order]
        return builder.add(*(pick(builder, first, second, [lane + half for lane in lanes]) for half in (0, 2)))

    pairs = (fold(vectors[at], vectors[at + 1], (0, size, 1, size + 1)) for at in (0, 2))
    total = fold(next(pairs), next(pairs), (0, 1, size, size + 1))
    while size > 4:
        size //= 2
        total = builder.add(*(pick(builder, total, total, range(start, start + size)) for start in (0, size)))
    return total


def emit_tile(builder: Any, own: Instructions, rows: int, prefetches: bool, operands: Any) -> None:
    """Outputs after the `last` repeat it. The first tile to read a block of weights `prefetches` the next."""
    x, weights, last, width, out = operands
    index, vector = width.type, ir.VectorType(_I8, own.vector_bytes)
    zeros = ir.VectorType(_I32, own.vector_bytes // 4)(None)

    lines = [builder.add(x, builder.mul(width, index(row))) for row in range(rows)]
    outputs = [
        call_intrinsic(builder, "llvm.smin.i64", index, index(output), last) for output in range(own.tile_outputs)
    ]
    columns = [builder.add(weights, builder.mul(width, output)) for output in outputs]
    sums = [[cgutils.alloca_once_value(builder, zeros) for _ in columns] for _ in lines]
    with cgutils.for_range_slice(builder, index(0), width, index(own.vector_bytes)) as (at, _):
        loaded = [builder.load(pointer(builder, column, at, vector), align=1) for column in columns]
        ahead = builder.add(at, builder.mul(width, index(BLOCK_OUTPUTS)))
        for column in columns if prefetches else ():
            byte = pointer(builder, column, ahead, _I8)
            call_intrinsic(builder, "llvm.prefetch.p0", ir.VoidType(), byte, _I32(0), _I32(2), _I32(1))
        for line, own_sums in zip(lines, sums, strict=True):
            values = builder.load(pointer(builder, line, at, vector), align=1)
            for weight, total in zip(loaded, own_sums, strict=True):
                builder.store(add_products(builder, own, builder.load(total), values, weight), total)
    vectors = [builder.load(total) for own_sums in sums for total in own_sums]
    fours = [_totals(builder, [*vectors[first:], zeros, zeros][:4]) for first in range(0, len(vectors), 4)]
    for row in range(rows):
        four, first = divmod(row * own.tile_outputs, 4)
        totals = pick(builder, fours[four], fours[four], range(first, first + own.tile_outputs))
        builder.store(totals, pointer(builder, out, index(4 * BLOCK_OUTPUTS * row), totals.type), align=4)


@intrinsic
def multiply_tile(_: Any, rows: Any, is_first: Any, x: Any, weights: Any, last: Any, width: Any, out: Any) -> Any:
    """`x`, `weights` and `out` are addresses. `out` has int32 rows of `BLOCK_OUTPUTS`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        assert INSTRUCTIONS is not None
        given_rows, given_first, *operands = arguments
        for count, prefetches in product(range(1, TILE_ROWS + 1), (False, True)):
            has_count = builder.icmp_signed("==", given_rows, given_rows.type(count))
            with builder.if_then(builder.and_(has_count, given_first if prefetches else builder.not_(given_first))):
                emit_tile(builder, INSTRUCTIONS, count, prefetches, operands)

    return types.void(types.intp, types.boolean, *[types.intp] * 5), generate
