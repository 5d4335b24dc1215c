"""The GPU kernels, in Triton. A kernel map is a table: for each tap and output row, the input row or -1."""

from __future__ import annotations

from typing import Any, Callable

import torch
import triton
import triton.language as tl

SEARCH_ROWS = 256


def describe() -> dict[str, Any]:
    return {"triton": triton.__version__}


def sort_rows(keys: torch.Tensor, feats: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    keys, order = keys.sort()
    return keys, feats.index_select(0, order)


def distinct(keys: torch.Tensor) -> torch.Tensor:
    keys = torch.cat([keys.clamp(min=-1).flatten(), keys.new_full((1,), -1)])
    return keys.unique()[1:]  # a mask in place of the -1 would wait for the device a second time


def identity(keys: torch.Tensor) -> torch.Tensor:
    return torch.arange(len(keys), dtype=torch.int32, device=keys.device)[None]


def reverse(table: torch.Tensor, sites: int) -> torch.Tensor:
    rows = torch.arange(table.shape[1], dtype=torch.int32, device=table.device).expand_as(table)
    # Column 0 takes the -1s.
    return table.new_full((len(table), sites + 1), -1).scatter_(1, table.long() + 1, rows)[:, 1:]


def search(keys: torch.Tensor, queries: torch.Tensor, columns: list[int], run: int, symmetric: bool) -> torch.Tensor:
    table = torch.full((len(columns) * run, len(queries)), -1, dtype=torch.int32, device=keys.device)
    searched = keys.new_tensor(columns[: (len(columns) + 1) // 2] if symmetric else columns)
    if len(queries):
        grid = (triton.cdiv(len(queries), SEARCH_ROWS), len(searched))
        sizes = len(keys), len(queries), len(keys).bit_length(), len(table)
        search_kernel[grid](table, keys, queries, searched, *sizes, RUN=run, SYMMETRIC=symmetric, ROWS=SEARCH_ROWS)
    return table


# Triton would compile again whenever a frame's size happens to be 1 or a multiple of 16.
@triton.jit(do_not_specialize=["key_count", "query_count", "halvings"])
def search_kernel(  # type: ignore[no-untyped-def]
    table, keys, queries, columns, key_count, query_count, halvings, taps,
    RUN: tl.constexpr, SYMMETRIC: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    """One binary search for each column of taps. Neighbouring threads search neighbouring keys."""
    column = tl.program_id(1)
    out = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    real = out < query_count
    low = tl.load(queries + out, mask=real, other=0) + tl.load(columns + column)
    below = tl.zeros((ROWS,), tl.int32)  # how many keys are less than `low`
    for halving in range(halvings):
        trial = below + (1 << (halvings - 1 - halving))
        inside = trial <= key_count
        below = tl.where(inside & (tl.load(keys + trial - 1, mask=inside, other=0) < low), trial, below)
    for i in tl.static_range(RUN):
        row = below + i
        inside = real & (row < key_count)
        step = tl.load(keys + row, mask=inside, other=0) - low
        hit, tap = inside & (step < RUN), column * RUN + step
        tl.store(table + tap * query_count + out, row, mask=hit)
        if SYMMETRIC:  # opposite taps have the same pairs, the other way round
            tl.store(table + (taps - 1 - tap) * query_count + row, out, mask=hit)


def constants(weight: torch.Tensor, relu: bool, precision: str) -> dict[str, Any]:
    """What a layer's kernel is compiled for. Tensor cores need tiles of at least 16 by 16."""
    taps, in_channels, out_channels = weight.shape
    depth = 64 if weight.element_size() == 2 else 32
    return {
        "TAPS": taps,
        "IN": in_channels,
        "OUT": out_channels,
        "RELU": relu,
        "PRECISION": "tf32" if precision == "tf32" else "ieee",
        "ROWS": 64,
        "DEPTH": _tile_side(in_channels, depth),
        "WIDTH": _tile_side(out_channels, 2 * depth),
    }


def _tile_side(channels: int, most: int) -> int:
    return min((side for side in (128, 64, 32, 16) if side <= most), key=lambda side: -channels % side)


def convolution(weight: torch.Tensor, bias: torch.Tensor, relu: bool, precision: str) -> Callable[..., torch.Tensor]:
    weight, fixed = weight.contiguous(), constants(weight, relu, precision)

    def convolve(x: torch.Tensor, table: torch.Tensor, sites: int, residual: torch.Tensor | None) -> torch.Tensor:
        y = x.new_empty((sites, fixed["OUT"]))
        if sites:
            grid = (triton.cdiv(sites, fixed["ROWS"]), triton.cdiv(fixed["OUT"], fixed["WIDTH"]))
            arrays = y, x, weight, bias, y if residual is None else residual, table
            convolution_kernel[grid](*arrays, table.stride(0), sites, RESIDUAL=residual is not None, **fixed)
        return y

    return convolve


@triton.jit(do_not_specialize=["table_stride", "sites"])
def convolution_kernel(  # type: ignore[no-untyped-def]
    y, x, weight, bias, residual, table, table_stride, sites,
    RESIDUAL: tl.constexpr, TAPS: tl.constexpr, IN: tl.constexpr, OUT: tl.constexpr, RELU: tl.constexpr,
    PRECISION: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """Implicit GEMM: a tile of outputs stays in float32 registers while each tap's inputs are gathered into it."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    outs = tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)
    sums = tl.zeros((ROWS, WIDTH), tl.float32)
    entries = table + rows
    for tap in range(TAPS):
        reads = tl.load(entries, mask=rows < sites, other=-1).to(tl.int64)
        entries += table_stride
        if tl.max(reads, axis=0) >= 0:  # sorted rows lie on the same surfaces, so they often all lack a tap
            for start in range(0, IN, DEPTH):
                ins = start + tl.arange(0, DEPTH)
                wanted = (reads >= 0)[:, None] & (ins < IN)[None, :]
                inputs = tl.load(x + reads[:, None] * IN + ins[None, :], mask=wanted, other=0.0)
                wanted = (ins < IN)[:, None] & (outs < OUT)[None, :]
                factors = tl.load(weight + (tap * IN + ins[:, None]) * OUT + outs[None, :], mask=wanted, other=0.0)
                sums = tl.dot(inputs, factors, sums, input_precision=PRECISION)
    places, real = rows[:, None] * OUT + outs[None, :], (rows < sites)[:, None] & (outs < OUT)[None, :]
    sums += tl.load(bias + outs, mask=outs < OUT, other=0.0).to(tl.float32)[None, :]
    if RESIDUAL:
        sums += tl.load(residual + places, mask=real, other=0.0).to(tl.float32)
    if RELU:
        sums = tl.where(sums < 0, 0.0, sums)  # unlike a maximum, this keeps a NaN
    tl.store(y + places, sums.to(y.dtype.element_ty), mask=real)
