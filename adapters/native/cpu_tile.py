"""The innermost CPU loops. A tile is a few input rows times one tap's weights, summed in vector registers.

numba cannot keep a tile in registers by itself, so these are written in LLVM's portable vector types, once for all
precisions and processors. `b` is LLVM's instruction builder.
"""

from __future__ import annotations

import itertools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .cpu_instructions import (
    BYTE,
    FLOAT,
    INT16,
    INT32,
    LANES,
    NUMBER,
    TILE_PAIRS,
    allow_features,
    broadcast,
    product_for,
    unpacked,
)

GROUPS = ir.VectorType(INT32, LANES)
# The type of the weights' array tells numba which precision to compile. numpy has no bfloat16, so that is its bits.
PRECISION_OF = {types.float32: "fp32", types.uint16: "bf16", types.int8: "int8", types.int16: "int8"}
# What a residual's or an output's elements can be, by their size in bytes.
ELEMENTS = {"fp32": {4: FLOAT}, "bf16": {2: INT16}, "int8": {4: FLOAT, 1: BYTE}}
ROUNDER = 1.5 * 2**23  # adding it rounds a small float32 to an integer, ties to even, and leaves that in the low bits


@intrinsic
def accumulate(
    typing: Any, sums: Any, x: Any, weight: Any, offset: Any, rows: Any, reads: Any, writes: Any, count: Any, first: Any
) -> Any:
    """For i < count: sums[1 + rows[writes + i] - first] += x[rows[reads + i]] @ weight + offset.

    Row 0 of `sums` is scrap. `x` is bytes, and `weight` is (group, output channel, channel in the group).
    """

    def generate(context: Any, b: Any, signature: Any, values: Any) -> None:
        allow_features(b.function)
        arguments = unpacked(context, b, signature, values)
        width, count = b.extract_value(arguments[0].shape, 1), arguments[-2]
        for registers, pairs in enumerate(TILE_PAIRS, start=1):
            with b.if_then(b.icmp_signed("==", width, NUMBER(registers * LANES))):
                whole = b.sub(count, b.urem(count, NUMBER(pairs)))
                for size, start, stop in ((pairs, NUMBER(0), whole), (-(-pairs // 2), whole, count)):
                    with cgutils.for_range_slice(b, start, stop, NUMBER(size)) as (at, _):
                        _tile(b, PRECISION_OF[weight.dtype], at, size, registers, size < pairs, *arguments)

    return types.void(sums, x, weight, offset, rows, *[types.int64] * 4), generate


def _tile(b: Any, precision: str, start: Any, pairs: int, registers: int, padded: bool, *arguments: Any) -> None:
    sums, x, weight, offset, rows, reads, writes, count, first = arguments
    multiply_add = product_for(precision).multiply_add
    summed, add = (GROUPS, b.add) if precision == "int8" else (ir.VectorType(FLOAT, LANES), b.fadd)

    def row(side: Any, pair: Any) -> Any:
        return b.sext(b.load(b.gep(rows.data, [b.add(side, pair)])), NUMBER)

    def vectors(panel: Any, index: Any, kind: Any) -> list[Any]:
        line = b.gep(b.bitcast(panel.data, kind.as_pointer()), [b.mul(index, NUMBER(registers))])
        return [b.gep(line, [NUMBER(i)]) for i in range(registers)]

    def if_real(pair: Any, value: Any, otherwise: Any) -> Any:
        """Past the end of the list, a padded tile repeats its first pair into the scrap row."""
        return b.select(b.icmp_signed("<", b.add(start, NUMBER(pair)), count), value, otherwise) if padded else value

    listed = [if_real(pair, b.add(start, NUMBER(pair)), start) for pair in range(pairs)]
    inputs = [_elements(b, x, row(reads, at), NUMBER(0), INT32) for at in listed]
    offsets = [b.load(place, align=4) for place in vectors(offset, NUMBER(0), summed)]
    tile = [[cgutils.alloca_once_value(b, value) for value in offsets] for _ in listed]
    with cgutils.for_range(b, b.extract_value(weight.shape, 0)) as group:
        factors = [b.load(place, align=4) for place in vectors(weight, group.index, GROUPS)]
        for source, totals in zip(inputs, tile):
            value = broadcast(b, b.load(b.gep(source, [group.index]), align=1), LANES)
            for total, factor in zip(totals, factors):
                b.store(multiply_add(b, b.load(total), value, factor), total)
    for pair, totals in enumerate(tile):
        line = if_real(pair, b.sub(row(writes, listed[pair]), b.sub(first, NUMBER(1))), NUMBER(0))
        for place, total in zip(vectors(sums, line, summed), totals):
            b.store(add(b.load(place, align=4), b.load(total)), place, align=4)


@intrinsic
def drain(
    typing: Any,
    sums: Any,
    y: Any,
    residual: Any,
    weight: Any,
    affine: Any,
    ending: Any,
    first: Any,
    last: Any,
    left: Any,
) -> Any:
    """Finishes y[first:last, left:] from sums[1:], as `ending` says, and zeroes those sums.

    `y` and `residual` are bytes: (row, channel, byte). `affine` is each channel's bias, then its multiplier.
    A residual that is absent has no bytes. `weight` only gives the precision.
    """
    precision = PRECISION_OF[weight.dtype]

    def generate(context: Any, b: Any, signature: Any, values: Any) -> None:
        sums, y, residual, _, affine, ending, first, last, left = unpacked(context, b, signature, values)
        numbers = [b.load(b.gep(ending.data, [NUMBER(i)])) for i in range(5)]
        width, columns = b.extract_value(sums.shape, 1), b.sub(b.extract_value(y.shape, 1), left)
        columns = b.select(b.icmp_signed("<", columns, width), columns, width)
        in_vectors = b.and_(columns, NUMBER(-LANES))

        def finish(row: Any, line: Any, column: Any, lanes: int, added: Any, output: Any) -> None:
            least, most, inverse, step, lowest = (broadcast(b, number, lanes) for number in numbers)
            floats, channel = least.type, b.add(left, column)
            bias, multiplier = (b.load(_elements(b, affine, NUMBER(i), column, floats), align=4) for i in (0, 1))
            place = _elements(b, sums, line, column, ir.VectorType(INT32 if precision == "int8" else FLOAT, lanes))
            total = b.load(place, align=4)
            b.store(total.type(None), place, align=4)
            total = b.fadd(b.fmul(b.sitofp(total, floats), multiplier) if precision == "int8" else total, bias)
            if added is not None:
                stored = b.load(_elements(b, residual, row, channel, ir.VectorType(added, lanes)), align=1)
                total = b.fadd(total, _widened(b, stored, step, lowest))
            total = _narrowed(b, total, output, least, most, inverse)
            b.store(total, _elements(b, y, row, channel, total.type), align=1)

        def has_size(array: Any, size: int) -> Any:
            return b.icmp_signed("==", b.extract_value(array.shape, 2), NUMBER(size))

        elements = ELEMENTS[precision].items()
        parts = ((NUMBER(0), in_vectors, LANES), (in_vectors, columns, 1))
        for (added_size, added), (output_size, output) in itertools.product([(0, None), *elements], elements):
            with b.if_then(b.and_(has_size(residual, added_size), has_size(y, output_size))):
                for start, stop, lanes in parts:
                    each_row = cgutils.for_range_slice(b, first, last, NUMBER(1))
                    each_column = cgutils.for_range_slice(b, start, stop, NUMBER(lanes))
                    with each_row as (row, done), each_column as (column, _):
                        finish(row, b.add(done, NUMBER(1)), column, lanes, added, output)

    return types.void(sums, y, residual, weight, affine, ending, *[types.int64] * 3), generate


def _widened(b: Any, values: Any, step: Any, lowest: Any) -> Any:
    """As float32. Bytes count `step`s, from a `lowest` of 0 or -128."""
    integers = ir.VectorType(INT32, values.type.count)
    if values.type.element == BYTE:
        sign = b.fptosi(b.fneg(lowest), integers)
        return b.fmul(b.sitofp(b.sub(b.xor(b.zext(values, integers), sign), sign), step.type), step)
    if values.type.element == INT16:
        return b.bitcast(b.shl(b.zext(values, integers), _constant(integers, 16)), step.type)
    return values


def _narrowed(b: Any, values: Any, element: Any, least: Any, most: Any, inverse: Any) -> Any:
    """Rounded to the nearest, ties to even, and no less than `least`. Bytes are scaled first, and at most `most`."""
    integers, narrow = (ir.VectorType(kind, values.type.count) for kind in (INT32, element))
    if element == BYTE:
        values = b.fmul(values, inverse)
        values = b.select(b.fcmp_ordered(">", values, most), most, values)
    values = b.select(b.fcmp_ordered("<", values, least), least, values)
    if element == BYTE:
        return b.trunc(b.bitcast(b.fadd(values, _constant(values.type, ROUNDER)), integers), narrow)
    if element == INT16:
        bits, half = b.bitcast(values, integers), _constant(integers, 16)
        odd = b.and_(b.lshr(bits, half), _constant(integers, 1))
        return b.trunc(b.lshr(b.add(b.add(bits, _constant(integers, 0x7FFF)), odd), half), narrow)
    return values


def _elements(b: Any, array: Any, row: Any, column: Any, kind: Any) -> Any:
    """A pointer to `kind` at array[row, column], where columns are as large as `kind`'s elements."""
    line = b.gep(b.bitcast(array.data, BYTE.as_pointer()), [b.mul(row, b.extract_value(array.strides, 0))])
    element = kind.element if isinstance(kind, ir.VectorType) else kind
    return b.bitcast(b.gep(b.bitcast(line, element.as_pointer()), [column]), kind.as_pointer())


def _constant(kind: Any, value: float) -> Any:
    return kind([value] * kind.count)
