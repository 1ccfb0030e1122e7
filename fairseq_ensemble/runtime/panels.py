"""The inner loop of the int8 product of many rows, which repay turning a panel of weights on its side first.

Each lane of a vector is then one output. So nothing is summed across lanes, which takes `int8_tile` as long as the
products themselves when rows are short. A lane holds four int8s, and all lengths are in bytes.
"""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.types import Type

from .compiling import Definition, intrinsic
from .int8_tile import TILE_OUTPUTS, TILE_ROWS, VECTOR_BYTES, add_products, call_intrinsic, pick, pointer
from .openmp import inlined

_I8, _I32 = ir.IntType(8), ir.IntType(32)
_TURNED_BYTES, _FEWEST_TASKS, _CACHE_LINE = 2**16, 8, 64
_LANES = VECTOR_BYTES // 4
_WORDS = ir.VectorType(_I32, _LANES)
PANEL_OUTPUTS = TILE_OUTPUTS * _LANES


def _transposed(builder: ir.IRBuilder, vectors: list[ir.Value]) -> list[ir.Value]:
    """Transpose a square of 32-bit words, by swapping ever larger blocks across its diagonal."""
    size, result = len(vectors), list(vectors)
    for block in (2**power for power in range(size.bit_length() - 1)):
        upper = [size + lane - block if lane & block else lane for lane in range(size)]
        for top in (row for row in range(size) if not row & block):
            pair = result[top], result[top + block]
            result[top] = pick(builder, *pair, upper)
            result[top + block] = pick(builder, *pair, [lane + block for lane in upper])
    return result


@intrinsic
def turn_panel(_: object, weights: Type, last: Type, width: Type, panel: Type) -> Definition:
    """Copy [outputs, width] to [width / 4, outputs, 4]. Outputs after the `last` repeat it."""

    def generate(context: object, builder: ir.IRBuilder, signature: object, arguments: Sequence[ir.Value]) -> None:
        weights, last, width, panel = arguments
        index = width.type
        with cgutils.for_range_slice(builder, index(0), index(PANEL_OUTPUTS), index(_LANES)) as (first, _):
            places = (builder.add(first, index(lane)) for lane in range(_LANES))
            clamped = (call_intrinsic(builder, "llvm.smin.i64", index, place, last) for place in places)
            lines = [builder.add(weights, builder.mul(width, place)) for place in clamped]
            column = builder.add(panel, builder.mul(first, index(4)))
            with cgutils.for_range_slice(builder, index(0), width, index(VECTOR_BYTES)) as (at, _):
                square = [builder.load(pointer(builder, line, at, _WORDS), align=1) for line in lines]
                corner = builder.add(column, builder.mul(at, index(PANEL_OUTPUTS)))
                for row, vector in enumerate(_transposed(builder, square)):
                    builder.store(vector, pointer(builder, corner, index(4 * PANEL_OUTPUTS * row), _WORDS), align=1)

    return types.void(*[types.intp] * 4), generate


@intrinsic
def multiply_panel(_: object, x: Type, panel: Type, width: Type, out: Type, out_step: Type) -> Definition:
    """Multiply a whole tile of rows by a panel. `x` steps by `width`, and `out` by `out_step`."""

    def generate(context: object, builder: ir.IRBuilder, signature: object, arguments: Sequence[ir.Value]) -> None:
        x, panel, width, out, out_step = arguments
        index, vector = width.type, ir.VectorType(_I8, VECTOR_BYTES)
        offsets = [index(VECTOR_BYTES * place) for place in range(TILE_OUTPUTS)]
        lines = [builder.add(x, builder.mul(width, index(row))) for row in range(TILE_ROWS)]
        sums = [[cgutils.alloca_once_value(builder, _WORDS(None)) for _ in offsets] for _ in lines]
        with cgutils.for_range_slice(builder, index(0), width, index(4)) as (at, _):
            start = builder.add(panel, builder.mul(at, index(PANEL_OUTPUTS)))
            loaded = [builder.load(pointer(builder, start, offset, vector), align=1) for offset in offsets]
            for line, row_sums in zip(lines, sums, strict=True):
                word = builder.load(pointer(builder, line, at, _I32), align=1)
                single = builder.insert_element(_WORDS(None), word, index(0))
                spread = builder.bitcast(builder.shuffle_vector(single, single, _WORDS(None)), vector)
                for weight, total in zip(loaded, row_sums, strict=True):
                    builder.store(add_products(builder, builder.load(total), spread, weight), total)
        for row, row_sums in enumerate(sums):
            line = builder.add(out, builder.mul(out_step, index(row)))
            for offset, total in zip(offsets, row_sums, strict=True):
                builder.store(builder.load(total), pointer(builder, line, offset, _WORDS), align=4)

    return types.void(*[types.intp] * 5), generate


@inlined
def outputs_at_once(outputs: int, depth: int) -> int:
    """A task's outputs: whole panels that stay in the cache as rows pass, and few enough that threads share work."""
    return max(1, min(_TURNED_BYTES // depth, outputs // _FEWEST_TASKS) // PANEL_OUTPUTS) * PANEL_OUTPUTS


@inlined
def room_for_panels(size: int) -> tuple[np.ndarray, np.intp]:
    """Allocate `size` bytes. Returns an array to keep alive, and an aligned address in it."""
    room = np.empty(size + _CACHE_LINE, np.int8)
    return room, -(-np.intp(room.ctypes.data) // _CACHE_LINE) * _CACHE_LINE
