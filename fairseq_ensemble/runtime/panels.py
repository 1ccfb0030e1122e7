"""The inner loop of a product of many rows, which repay turning a panel of weights on its side first.

Each lane of a vector is then one output. So nothing is summed across lanes, which takes `int8_tile` as long as the
products themselves when rows are short. A lane holds one float32 or four int8s, and all lengths are in bytes.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .int8_tile import INSTRUCTIONS, TILE_ROWS, Instructions, add_products, call_intrinsic, pick, pointer
from .openmp import inlined

_I8, _I32 = ir.IntType(8), ir.IntType(32)
_TURNED_BYTES, _FEWEST_TASKS, _CACHE_LINE = 2**16, 8, 64


def panel_outputs(own: Instructions) -> int:
    return own.tile_outputs * own.vector_bytes // 4


if INSTRUCTIONS is None:
    raise ImportError("this processor has no AVX2")
PANEL_OUTPUTS = panel_outputs(INSTRUCTIONS)


def _transposed(builder: Any, vectors: list[Any]) -> list[Any]:
    """A square of 32-bit words, by swapping ever larger blocks across its diagonal."""
    size, result = len(vectors), list(vectors)
    for block in (2**power for power in range(size.bit_length() - 1)):
        upper = [size + lane - block if lane & block else lane for lane in range(size)]
        for top in (row for row in range(size) if not row & block):
            pair = result[top], result[top + block]
            result[top] = pick(builder, *pair, upper)
            result[top + block] = pick(builder, *pair, [lane + block for lane in upper])
    return result


def emit_turn(builder: Any, own: Instructions, operands: Any) -> None:
    """From `depth` bytes of [outputs, width] to [depth / 4, outputs, 4]. Outputs after the `last` repeat it."""
    weights, last, width, depth, panel = operands
    index, lanes, outputs = width.type, own.vector_bytes // 4, panel_outputs(own)
    words = ir.VectorType(_I32, lanes)
    with cgutils.for_range_slice(builder, index(0), index(outputs), index(lanes)) as (first, _):
        places = (builder.add(first, index(lane)) for lane in range(lanes))
        clamped = (call_intrinsic(builder, "llvm.smin.i64", index, place, last) for place in places)
        lines = [builder.add(weights, builder.mul(width, place)) for place in clamped]
        column = builder.add(panel, builder.mul(first, index(4)))
        with cgutils.for_range_slice(builder, index(0), depth, index(own.vector_bytes)) as (at, _):
            square = [builder.load(pointer(builder, line, at, words), align=1) for line in lines]
            corner = builder.add(column, builder.mul(at, index(outputs)))
            for row, vector in enumerate(_transposed(builder, square)):
                builder.store(vector, pointer(builder, corner, index(4 * outputs * row), words), align=1)


def _add_float_products(builder: Any, own: Instructions, *operands: Any) -> Any:
    floats = ir.VectorType(ir.FloatType(), own.vector_bytes // 4)
    sums, first, second = (builder.bitcast(operand, floats) for operand in operands)
    total = call_intrinsic(builder, f"llvm.fmuladd.v{floats.count}f32", floats, first, second, sums)
    return builder.bitcast(total, operands[0].type)


def emit_panel_product(builder: Any, own: Instructions, accumulate: Any, operands: Any) -> None:
    """A whole tile of rows, always. Those of `x` step by `width`, and those of `out` by `out_step`."""
    x, panel, width, depth, out, out_step = operands
    index, vector = width.type, ir.VectorType(_I8, own.vector_bytes)
    words = ir.VectorType(_I32, own.vector_bytes // 4)
    offsets = [index(own.vector_bytes * place) for place in range(own.tile_outputs)]
    lines = [builder.add(x, builder.mul(width, index(row))) for row in range(TILE_ROWS)]
    sums = [[cgutils.alloca_once_value(builder, words(None)) for _ in offsets] for _ in lines]
    with cgutils.for_range_slice(builder, index(0), depth, index(4)) as (at, _):
        start = builder.add(panel, builder.mul(at, index(panel_outputs(own))))
        loaded = [builder.load(pointer(builder, start, offset, vector), align=1) for offset in offsets]
        for line, own_sums in zip(lines, sums, strict=True):
            word = builder.load(pointer(builder, line, at, _I32), align=1)
            single = builder.insert_element(words(None), word, index(0))
            spread = builder.bitcast(builder.shuffle_vector(single, single, words(None)), vector)
            for weight, total in zip(loaded, own_sums, strict=True):
                builder.store(accumulate(builder, own, builder.load(total), spread, weight), total)
    for row, own_sums in enumerate(sums):
        line = builder.add(out, builder.mul(out_step, index(row)))
        for offset, total in zip(offsets, own_sums, strict=True):
            builder.store(builder.load(total), pointer(builder, line, offset, words), align=4)


@intrinsic
def turn_panel(_: Any, weights: Any, last: Any, width: Any, depth: Any, panel: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        assert INSTRUCTIONS is not None
        emit_turn(builder, INSTRUCTIONS, arguments)

    return types.void(*[types.intp] * 5), generate


def _multiplier(accumulate: Any) -> Any:
    @intrinsic
    def multiply(_: Any, x: Any, panel: Any, width: Any, depth: Any, out: Any, out_step: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            assert INSTRUCTIONS is not None
            emit_panel_product(builder, INSTRUCTIONS, accumulate, arguments)

        return types.void(*[types.intp] * 6), generate

    return multiply


multiply_int8_panel, multiply_float_panel = _multiplier(add_products), _multiplier(_add_float_products)


@inlined
def outputs_at_once(outputs: int, depth: int) -> int:
    """Whole panels that stay in the cache while every row passes, and few enough that the threads share the work."""
    return max(1, min(_TURNED_BYTES // depth, outputs // _FEWEST_TASKS) // PANEL_OUTPUTS) * PANEL_OUTPUTS


@inlined
def room_for_panels(size: int) -> tuple[Any, Any]:
    """An array to keep alive, and an aligned address in it."""
    room = np.empty(size + _CACHE_LINE, np.int8)
    return room, -(-np.intp(room.ctypes.data) // _CACHE_LINE) * _CACHE_LINE
