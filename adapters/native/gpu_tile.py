"""The convolution of one tile of rows, in Triton.

Only the tile's shape is compiled in. Widths, biases, residuals and the direction are arguments, so that a network
needs a handful of kernels, and a new frame needs none.
"""

from __future__ import annotations

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["sites", "lines", "transposed", "has_residual"])
def convolution_kernel(  # type: ignore[no-untyped-def]
    y, partial, x, weight, bias, residual, rows, taps, in_channels, out_channels, in_stride, out_stride,
    sites, lines, transposed, has_residual, least,
    PRECISION: tl.constexpr, THIN: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr, WIDTH: tl.constexpr,
    EXTRA: tl.constexpr,
):  # fmt: skip
    """Implicit GEMM: a tile of outputs stays in float32 registers while its live taps' inputs are gathered into it.

    The tile is WIDTH + EXTRA channels wide, since each of Triton's sides must be a power of two. The grid's second
    axis splits the reduction into parts, whose sums go to `partial`. In a transposed layer it picks one line of the
    map instead: that line's rows are written, and the tile's own are read.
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
    if live == 0:  # every output row has a tap, so this is a line that the tile does not use
        return
    steps = tl.cdiv(live * THIN, DEPTH) if THIN else live * tl.cdiv(in_channels, DEPTH)
    first, last = steps * part // parts, steps * (part + 1) // parts

    outs = panel * (WIDTH + EXTRA) + tl.arange(0, WIDTH)
    sums = tl.zeros((ROWS, WIDTH), tl.float32)
    if EXTRA:
        extra_outs = panel * (WIDTH + EXTRA) + WIDTH + tl.arange(0, EXTRA)
        extra_sums = tl.zeros((ROWS, EXTRA), tl.float32)
    # The map is read a step ahead. If the gathers waited on it, Triton would spend its pipeline's stages on the map.
    reads, tap = _look_up(rows, taps, live, line_stride, first, in_channels, THIN, ROWS, DEPTH)
    for step in range(first, last):
        _line, ins = _locate(step, in_channels, THIN, DEPTH)
        wanted = (reads >= 0) & (ins < in_channels)[None, :]
        inputs = tl.load(x + reads.to(tl.int64) * in_channels + ins[None, :], mask=wanted, other=0.0)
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
    _write(sums, y, partial, bias, residual, writes, outs[None, :], out_channels, parts, has_residual, least)
    if EXTRA:
        _write(
            extra_sums,
            y,
            partial,
            bias,
            residual,
            writes,
            extra_outs[None, :],
            out_channels,
            parts,
            has_residual,
            least,
        )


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
    block = tl.load(factors + outs[None, :] * out_stride, mask=wanted, other=0.0)
    return tl.dot(inputs, block, sums, input_precision=PRECISION)


@triton.jit
def _write(  # type: ignore[no-untyped-def]
    sums, y, partial, bias, residual, writes, outs, out_channels, parts, has_residual, least
):
    places, real = writes * out_channels + outs, (writes >= 0) & (outs < out_channels)
    if parts > 1:
        tl.store(partial + places, sums, mask=real)
    else:
        biases = tl.load(bias + outs, mask=outs < out_channels, other=0.0)
        _finish(sums + biases, y, residual, places, real, has_residual, least)


@triton.jit
def _finish(sums, y, residual, places, real, has_residual, least):  # type: ignore[no-untyped-def]
    sums += tl.load(residual + places, mask=real & (has_residual != 0), other=0.0).to(tl.float32)
    sums = tl.where(sums < least, least, sums)  # ReLU; unlike a maximum, this keeps a NaN
    tl.store(y + places, sums.to(y.dtype.element_ty), mask=real)


@triton.jit(do_not_specialize=["sites", "parts", "has_residual"])
def join_kernel(  # type: ignore[no-untyped-def]
    y, partial, bias, residual, out_channels, sites, parts, has_residual, least, BLOCK: tl.constexpr
):
    """Adds the parts of a split reduction. Their order is fixed, so unlike atomics it repeats to the bit."""
    places, size = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), sites * out_channels
    sums = tl.load(bias + places % out_channels)
    for part in range(parts):
        sums += tl.load(partial + part * size + places, mask=places < size, other=0.0)
    _finish(sums, y, residual, places, places < size, has_residual, least)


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
