"""The innermost CPU loops. A tile is a few input rows times one tap's weights, summed in vector registers.

numba cannot keep a tile in registers by itself, so these are written in LLVM's portable vector types.
`b` is LLVM's instruction builder.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

# The first of these that numba compiles for: floats in a register, and the pairs in a tile 1, 2, 3... registers wide.
# A tile leaves room for a row of weights and one input, and each of its pairs needs an address register.
INSTRUCTIONS = {
    "avx512f": (16, (10, 10, 8, 6)),
    "avx2": (8, (10, 6, 4)),
    "neon": (4, (12, 12, 8, 5)),
    "baseline": (4, (10, 5, 3)),
}
_features = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
CHOSEN = next(name for name in INSTRUCTIONS if f"+{name}" in _features or name == "baseline")
LANES, TILE_PAIRS = INSTRUCTIONS[CHOSEN]
VECTOR, NUMBER = ir.VectorType(ir.FloatType(), LANES), ir.IntType(64)


@intrinsic
def take_ticket(typing: Any, counter: Any) -> Any:
    """counter[0], which goes up by one in the same atomic step."""

    def generate(context: Any, b: Any, signature: Any, values: Any) -> Any:
        (array,) = _unpacked(context, b, signature, values)
        return b.atomic_rmw("add", array.data, NUMBER(1), "monotonic")

    return types.int64(counter), generate


@intrinsic
def accumulate(
    typing: Any, sums: Any, x: Any, weight: Any, rows: Any, reads: Any, writes: Any, count: Any, first: Any
) -> Any:
    """For i < count: sums[1 + rows[writes + i] - first] += x[rows[reads + i]] @ weight. Row 0 of `sums` is scrap."""

    def generate(context: Any, b: Any, signature: Any, values: Any) -> None:
        arguments = _unpacked(context, b, signature, values)
        width = b.extract_value(arguments[0].shape, 1)
        for registers, pairs in enumerate(TILE_PAIRS, start=1):
            with b.if_then(b.icmp_signed("==", width, NUMBER(registers * LANES))):
                _tiles(b, pairs, registers, *arguments)

    return types.void(sums, x, weight, rows, *[types.int64] * 4), generate


def _tiles(b: Any, pairs: int, registers: int, *arguments: Any) -> None:
    sums, x, weight, rows, reads, writes, count, first = arguments
    channels = b.extract_value(x.shape, 1)
    fma = cgutils.get_or_insert_function(b.module, ir.FunctionType(VECTOR, [VECTOR] * 3), f"llvm.fmuladd.v{LANES}f32")

    def row(start: Any, pair: Any) -> Any:
        return b.sext(b.load(b.gep(rows.data, [b.add(start, pair)])), NUMBER)

    def vectors(panel: Any, index: Any) -> list[Any]:
        start = b.bitcast(b.gep(panel.data, [b.mul(index, NUMBER(registers * LANES))]), VECTOR.as_pointer())
        return [b.gep(start, [NUMBER(i)]) for i in range(registers)]

    with cgutils.for_range_slice(b, NUMBER(0), count, NUMBER(pairs)) as (start, _):
        inputs, places = [], []
        for i in range(pairs):  # past the end of the list, a tile repeats its first pair into the scrap row
            real = b.icmp_signed("<", b.add(start, NUMBER(i)), count)
            pair = b.select(real, b.add(start, NUMBER(i)), start)
            inputs.append(b.gep(x.data, [b.mul(row(reads, pair), channels)]))
            places.append(vectors(sums, b.select(real, b.sub(row(writes, pair), b.sub(first, NUMBER(1))), NUMBER(0))))
        tile = [[cgutils.alloca_once_value(b, b.load(place, align=4)) for place in line] for line in places]
        with cgutils.for_range(b, channels) as channel:
            factors = [b.load(place, align=4) for place in vectors(weight, channel.index)]
            for source, totals in zip(inputs, tile):
                value = _broadcast(b, b.load(b.gep(source, [channel.index])))
                for total, factor in zip(totals, factors):
                    b.store(b.call(fma, [value, factor, b.load(total)]), total)
        for line, totals in zip(places, tile):
            for place, total in zip(line, totals):
                b.store(b.load(total), place, align=4)


@intrinsic
def drain(
    typing: Any, sums: Any, y: Any, bias: Any, residual: Any, least: Any, first: Any, last: Any, left: Any
) -> Any:
    """y[first:last, left:] = max(sums[1:] + bias + residual[first:last, left:], least), and zero those sums."""

    def generate(context: Any, b: Any, signature: Any, values: Any) -> None:
        sums, y, bias, residual, least, first, last, left = _unpacked(context, b, signature, values)
        width, channels = b.extract_value(sums.shape, 1), b.extract_value(y.shape, 1)
        columns = b.sub(channels, left)
        columns = b.select(b.icmp_signed("<", columns, width), columns, width)
        in_vectors = b.and_(columns, NUMBER(-LANES))
        parts = (
            (VECTOR, _broadcast(b, least), NUMBER(0), in_vectors, LANES),
            (least.type, least, in_vectors, columns, 1),
        )
        with cgutils.for_range_slice(b, first, last, NUMBER(1)) as (row, done):
            for kind, lowest, start, stop, step in parts:
                with cgutils.for_range_slice(b, start, stop, NUMBER(step)) as (column, _):
                    in_sums = b.add(b.mul(b.add(done, NUMBER(1)), width), column)
                    in_y = b.add(b.mul(row, channels), b.add(left, column))
                    summed, offset, added, out = (
                        b.bitcast(b.gep(array.data, [index]), kind.as_pointer())
                        for array, index in ((sums, in_sums), (bias, column), (residual, in_y), (y, in_y))
                    )
                    total = cgutils.alloca_once_value(b, b.fadd(b.load(summed, align=4), b.load(offset, align=4)))
                    b.store(kind(None), summed, align=4)
                    with b.if_then(cgutils.is_true(b, residual.nitems)):
                        b.store(b.fadd(b.load(total), b.load(added, align=4)), total)
                    b.store(b.select(b.fcmp_ordered("<", b.load(total), lowest), lowest, b.load(total)), out, align=4)

    return types.void(sums, y, bias, residual, types.float32, *[types.int64] * 3), generate


def _unpacked(context: Any, b: Any, signature: Any, values: Any) -> list[Any]:
    pairs = zip(signature.args, values)
    return [context.make_array(kind)(context, b, value) if hasattr(kind, "ndim") else value for kind, value in pairs]


def _broadcast(b: Any, value: Any) -> Any:
    one = b.insert_element(VECTOR(ir.Undefined), value, NUMBER(0))
    return b.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), LANES)(None))
