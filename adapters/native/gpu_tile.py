"""The convolution of one tile of rows, in Triton.

Only the tile's shape is compiled in. Widths, biases, residuals and the direction are arguments, so that a network
needs a handful of kernels, and a new frame needs none.
"""

from __future__ import annotations

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["sites", "lines", "transposed", "has_residual"])
def convolution_kernel(  # type: ignore[no-untyped-def]
    y, partial, x, weight, weight_sums, bias, multipliers, residual, rows, taps, in_channels, out_channels,
    in_stride, out_stride, sites, lines, transposed, has_residual, residual_step, least, inverse,
    PRECISION: tl.constexpr, THIN: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr, WIDTH: tl.constexpr,
    EXTRA: tl.constexpr,
):  # fmt: skip
    """Implicit GEMM: a tile of outputs stays in 32-bit registers while its live taps' inputs are gathered into it.

    The tile is WIDTH + EXTRA channels wide, since each of Triton's sides must be a power of two. The grid's second
    axis splits the reduction into parts, whose sums go to `partial`. In a transposed layer it picks one line of the
    map instead: that line's rows are written, and the tile's own are read.

    The arrays' types choose the arithmetic. Triton multiplies only signed bytes, so unsigned inputs are lowered by 128,
    and 128 times the live taps' `weight_sums` is added back.
    """
    panels = tl.cdiv(out_channels, WIDTH + EXTRA)
    tile, panel = tl.program_id(0) // panels, tl.program_id(0) % panels
    part, parts = tl.program_id(1), tl.num_programs(1)
    taps += tile.to(tl.int64) * lines
    rows += tile.to(tl.int64) * lines * ROWS
    live, written, line_stride = tl.load(taps), rows, ROWS
    if transposed != 0:
        written += (1 + part) * ROWS
        taps += part
        live, line_stride, part, parts = (part < live).to(tl.int32), 0, 0, 1
    if (live == 0) & (transposed != 0):  # a line that the tile does not use
        return
    steps = tl.cdiv(live * THIN, DEPTH) if THIN else live * tl.cdiv(in_channels, DEPTH)
    first, last = steps * part // parts, steps * (part + 1) // parts

    outs = panel * (WIDTH + EXTRA) + tl.arange(0, WIDTH)
    sums = tl.zeros((ROWS, WIDTH), partial.dtype.element_ty)
    if EXTRA:
        extra_outs = panel * (WIDTH + EXTRA) + WIDTH + tl.arange(0, EXTRA)
        extra_sums = tl.zeros((ROWS, EXTRA), partial.dtype.element_ty)
    # The map is read a step ahead. If the gathers waited on it, Triton would spend its pipeline's stages on the map.
    reads, tap = _look_up(rows, taps, live, line_stride, first, in_channels, THIN, ROWS, DEPTH)
    for step in range(first, last):
        _line, ins = _locate(step, in_channels, THIN, DEPTH)
        wanted = (reads >= 0) & (ins < in_channels)[None, :]
        inputs = tl.load(x + reads.to(tl.int64) * in_channels + ins[None, :], mask=wanted, other=0)
        if inputs.dtype == tl.uint8:
            inputs = (inputs ^ 128).to(tl.int8, bitcast=True)
        if PRECISION == "tf32":
            inputs = _rounded(inputs)
        factors = weight + (tap * in_channels * out_channels + ins * in_stride)[:, None]
        sums = _multiply(sums, inputs, factors, ins < in_channels, outs, out_channels, out_stride, PRECISION)
        if EXTRA:
            extra_sums = _multiply(
                extra_sums, inputs, factors, ins < in_channels, extra_outs, out_channels, out_stride, PRECISION
            )
        reads, tap = _look_up(rows, taps, live, line_stride, step + 1, in_channels, THIN, ROWS, DEPTH)

    writes = tl.load(written + tl.arange(0, ROWS)).to(tl.int64)[:, None]
    partial += tl.program_id(1).to(tl.int64) * sites * out_channels
    if x.dtype.element_ty == tl.uint8:
        restored = tl.where(part == 0, live, 0)
        sums += _lowered_by(weight_sums, taps, restored, outs, out_channels)[None, :]
        if EXTRA:
            extra_sums += _lowered_by(weight_sums, taps, restored, extra_outs, out_channels)[None, :]
    _write(
        sums, y, partial, bias, multipliers, residual, writes, outs[None, :], out_channels, parts,
        has_residual, residual_step, least, inverse,
    )  # fmt: skip
    if EXTRA:
        _write(
            extra_sums, y, partial, bias, multipliers, residual, writes, extra_outs[None, :], out_channels, parts,
            has_residual, residual_step, least, inverse,
        )  # fmt: skip


@triton.jit
def _locate(step, in_channels, THIN: tl.constexpr, DEPTH: tl.constexpr):  # type: ignore[no-untyped-def]
    """The lines of the map and the input channels of one step. A layer of THIN channels packs several taps into it."""
    if THIN:
        places = step * DEPTH + tl.arange(0, DEPTH)
        line, ins = 1 + places // THIN, places % THIN
    else:
        chunks = tl.cdiv(in_channels, DEPTH)
        line, ins = 1 + step // chunks, step % chunks * DEPTH + tl.arange(0, DEPTH)
    return line, ins


@triton.jit
def _look_up(  # type: ignore[no-untyped-def]
    rows, taps, live, line_stride, step, in_channels, THIN: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr
):
    """A step's input rows and taps. Past the tile's last line, there are no rows."""
    line, _ = _locate(step, in_channels, THIN, DEPTH)
    reads = tl.load(rows + tl.arange(0, ROWS)[:, None] + line * line_stride, mask=line <= live, other=-1)
    return reads, tl.load(taps + line, mask=line <= live, other=0)


@triton.jit
def _multiply(  # type: ignore[no-untyped-def]
    sums, inputs, factors, real_ins, outs, out_channels, out_stride, PRECISION: tl.constexpr
):
    wanted = real_ins[:, None] & (outs < out_channels)[None, :]
    block = tl.load(factors + outs[None, :] * out_stride, mask=wanted, other=0)
    return tl.dot(inputs, block, sums, input_precision=PRECISION, out_dtype=sums.dtype)


@triton.jit
def _lowered_by(weight_sums, taps, live, outs, out_channels):  # type: ignore[no-untyped-def]
    total = tl.zeros_like(outs)
    for line in range(1, live + 1):
        total += tl.load(weight_sums + tl.load(taps + line) * out_channels + outs, mask=outs < out_channels, other=0)
    return 128 * total


@triton.jit
def _write(  # type: ignore[no-untyped-def]
    sums, y, partial, bias, multipliers, residual, writes, outs, out_channels, parts,
    has_residual, residual_step, least, inverse,
):  # fmt: skip
    places, real = writes * out_channels + outs, (writes >= 0) & (outs < out_channels)
    if parts > 1:
        tl.store(partial + places, sums, mask=real)
    else:
        values = _with_bias(sums, bias, multipliers, outs, outs < out_channels)
        _finish(values, y, residual, places, real, has_residual, residual_step, least, inverse)


@triton.jit
def _with_bias(sums, bias, multipliers, outs, real):  # type: ignore[no-untyped-def]
    values = sums.to(tl.float32)
    if sums.dtype == tl.int32:
        values *= tl.load(multipliers + outs, mask=real, other=0)
    return values + tl.load(bias + outs, mask=real, other=0)


@triton.jit
def _finish(  # type: ignore[no-untyped-def]
    values, y, residual, places, real, has_residual, residual_step, least, inverse
):
    values += tl.load(residual + places, mask=real & (has_residual != 0), other=0).to(tl.float32) * residual_step
    values = tl.where(values < least, least, values)  # ReLU; unlike a maximum, this keeps a NaN
    if y.dtype.element_ty == tl.uint8:
        tl.store(y + places, _nearest(values * inverse, 0.0, 255.0).to(tl.uint8), mask=real)
    elif y.dtype.element_ty == tl.int8:
        tl.store(y + places, _nearest(values * inverse, -127.0, 127.0).to(tl.int8), mask=real)
    else:
        tl.store(y + places, values.to(y.dtype.element_ty), mask=real)


@triton.jit
def _nearest(values, low, high):  # type: ignore[no-untyped-def]
    """Its low byte is the nearest integer, ties to even: floats near 1.5 * 2**23 are one apart."""
    return (tl.minimum(tl.maximum(values, low), high) + 12582912.0).to(tl.int32, bitcast=True)


@triton.jit(do_not_specialize=["sites", "parts", "has_residual"])
def join_kernel(  # type: ignore[no-untyped-def]
    y, partial, bias, multipliers, residual, out_channels, sites, parts, has_residual, residual_step, least, inverse,
    BLOCK: tl.constexpr,
):  # fmt: skip
    """Adds the parts of a split reduction. Their order is fixed, so unlike atomics it repeats to the bit."""
    places, size = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), sites * out_channels
    sums = tl.zeros((BLOCK,), partial.dtype.element_ty)
    for part in range(parts):
        sums += tl.load(partial + part * size + places, mask=places < size, other=0)
    values = _with_bias(sums, bias, multipliers, places % out_channels, places < size)
    _finish(values, y, residual, places, places < size, has_residual, residual_step, least, inverse)


@triton.jit
def _rounded(values):  # type: ignore[no-untyped-def]
    """To the nearest tf32. Tensor cores cut the low 13 bits off, which would shrink every layer's output.

    Half a step is added as a float, because adding it to the bits would turn some NaNs into zeros.
    """
    power = (values.to(tl.int32, bitcast=True) & -(1 << 23)).to(tl.float32, bitcast=True)
    raised = values + power * (1.0 / (1 << 11))
    return (raised.to(tl.int32, bitcast=True) & -(1 << 13)).to(tl.float32, bitcast=True)


@triton.jit(do_not_specialize=["size"])
def round_kernel(values, size, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(values + places, _rounded(tl.load(values + places, mask=places < size)), mask=places < size)
