"""Output sites and kernel maps on the GPU, in Triton.

A map sorts its output rows by which taps they have, and cuts them into tiles. Rows with the same taps then share a
tile, and a convolution visits only the taps that are live in it.

Whatever depends on the frame reaches a kernel as a plain argument that Triton does not specialise on. An upload
would wait for the device, and a specialised size would compile again whenever it happens to be a multiple of 16.
"""

from __future__ import annotations

import itertools
import math
from typing import Any, Callable, NamedTuple, Sequence

import torch
import triton
import triton.language as tl

from sparsebench.worker.geometry import Geometry, Level, floor

from .sites import Sites, run_length

TILE_ROWS = 64
BLOCK = 512  # how many keys a program searches for, or makes
NARROW_KEY_BITS = 30


class KernelMap(NamedTuple):
    """For each tile: a line for its output rows, then a line for each live tap. The lines after those are unset."""

    rows: torch.Tensor  # (tile, line, row): the output rows, then the input rows that each tap reads; -1 for none
    taps: torch.Tensor  # (tile, line): how many taps are live, then which they are
    transposed: bool = False


def sort_rows(sites: Sites, feats: torch.Tensor, level: Level) -> tuple[torch.Tensor, torch.Tensor]:
    """Narrow keys sort in half the passes. Without a grid, their width would change from frame to frame."""
    narrow = level.shape is not None and sites.bits(level.batch_size) <= NARROW_KEY_BITS
    keys, order = (sites.keys.int() if narrow else sites.keys).sort()
    level.state["given_rows"] = order
    return keys, feats.index_select(0, order)


def output_keys(sites: Sites, geometry: Geometry, shape: tuple[int, ...] | None) -> torch.Tensor:
    """Of a floor or dilating layer. To learn how many there are is its one wait for the device."""
    keys, reaches = sites.keys, tuple(-(-extent // stride) for extent, stride in zip(geometry.extent, geometry.stride))
    last = -1  # every field at its largest
    if geometry.kind == "dilating" and shape is not None:
        last = sites.step([cells - 1 for cells in geometry.shape_after(shape)])
    # The extra row reaches nothing, so the key that stands for no site is always there to be cut off.
    reached = keys.new_empty((len(keys) + 1, math.prod(reaches)))
    blocks, layout = _layout(sites, geometry, *reached.shape)
    reach_kernel[(blocks,)](reached, keys, len(keys), last, NONE=torch.iinfo(keys.dtype).max, **layout)
    return reached.unique()[:-1]


def searcher(geometry: Geometry, device: torch.device) -> Callable[[Sites, Sites], KernelMap]:
    bits, taps = _tap_bits(geometry).to(device), geometry.volume
    run = run_length(geometry)

    def search(source: Sites, target: Sites) -> KernelMap:
        keys, queries = source.keys, target.keys
        table, masks = keys.new_empty((len(queries), taps), dtype=torch.int32), bits.new_empty(len(queries))
        blocks, layout = _layout(source, geometry, len(queries), taps // run)
        sizes = len(keys), len(queries), len(keys).bit_length()
        search_kernel[(blocks,)](table, masks, keys, queries, bits, *sizes, RUN=run, **layout)
        return _tiled(table, masks.sort(stable=True)[1])

    return search


def identity(sites: int, device: torch.device) -> KernelMap:
    """Of a 1x1 layer: one live tap, which reads the row that it writes."""
    tiles = -(-sites // TILE_ROWS)
    rows = torch.arange(tiles * TILE_ROWS, dtype=torch.int32, device=device)
    rows[sites:] = -1
    taps = torch.arange(1, -1, -1, dtype=torch.int32, device=device)
    return KernelMap(rows.view(tiles, 1, TILE_ROWS).repeat(1, 2, 1), taps.repeat(tiles, 1))


def reverse(kernel_map: KernelMap, geometry: Geometry, sites: int) -> KernelMap:
    """Of a strided layer's map, onto the `sites` fine rows that it read."""
    if geometry.kind == "floor" and geometry == floor(geometry.dims, geometry.stride):
        # Each fine row is in exactly one line, so those lines already group the rows by their tap.
        return kernel_map._replace(transposed=True)
    rows, taps = kernel_map.rows.long(), kernel_map.taps.long()
    live = torch.arange(geometry.volume, device=rows.device) < taps[:, :1]
    joined = live[:, :, None] & (rows[:, 1:] >= 0)
    places = (rows[:, 1:] * geometry.volume + taps[:, 1:, None]).masked_fill_(~joined, sites * geometry.volume)
    table = kernel_map.rows.new_full((sites + 1, geometry.volume), -1)  # the last row takes what is not joined
    table.view(-1)[places] = kernel_map.rows[:, :1].expand_as(places)
    bits = 1 << torch.arange(geometry.volume, device=rows.device) % 62
    return _tiled(table[:-1], ((table[:-1] >= 0) * bits).sum(1).sort(stable=True)[1])


def _tiled(table: torch.Tensor, order: torch.Tensor) -> KernelMap:
    sites, taps = table.shape
    tiles = -(-sites // TILE_ROWS)
    kernel_map = KernelMap(table.new_empty((tiles, taps + 1, TILE_ROWS)), table.new_empty((tiles, taps + 1)))
    list_kernel[(tiles,)](kernel_map.rows, kernel_map.taps, table, order, sites, taps, ROWS=TILE_ROWS, CHUNK=32)
    return kernel_map


def _tap_bits(geometry: Geometry) -> torch.Tensor:
    """Each tap's bit in a row's mask."""
    offsets = list(itertools.product(*(range(1 - size, size, 2) for size in geometry.kernel)))
    ranked = sorted(range(len(offsets)), key=lambda tap: sum(step * step for step in offsets[tap]))[-63:]
    dtype = torch.int16 if len(ranked) < 16 else torch.int32 if len(ranked) < 32 else torch.int64
    bits = {tap: 1 << rank for rank, tap in enumerate(ranked)}
    return torch.tensor([bits.get(tap, 0) for tap in range(len(offsets))], dtype=dtype)


def _layout(sites: Sites, geometry: Geometry, rows: int, columns: int) -> tuple[int, dict[str, Any]]:
    """How many programs cover a matrix of keys, and the arguments that tell them the keys' fields and the layer."""
    padded = 1 << (columns - 1).bit_length()
    block_rows = max(1, BLOCK // padded)
    return -(-rows // block_rows), {
        "shifts": _packed(sites.shifts),
        "remainders": _packed(sites.remainders(geometry)),
        "KERNEL": geometry.kernel,
        "STRIDE": geometry.stride,
        "PADDING": geometry.padding,
        "SPACING": geometry.spacing,
        "DIMS": geometry.dims,
        "ROWS": block_rows,
        "COLUMNS": columns,
        "PADDED": padded,
    }


def _packed(values: Sequence[int]) -> int:
    """Six bits for each. Triton would specialise on the members of a tuple."""
    return sum(value << 6 * place for place, value in enumerate(values))


@triton.jit
def _unpacked(packed, place):  # type: ignore[no-untyped-def]
    return ((packed.to(tl.int64) >> 6 * place) & 63).to(tl.int32)


@triton.jit
def _field(keys, shifts, axis):  # type: ignore[no-untyped-def]
    """The keys' cells along an axis, and where that field starts."""
    top, shift = _unpacked(shifts, axis).to(keys.dtype), _unpacked(shifts, axis + 1).to(keys.dtype)
    return (keys - (keys >> top << top)) >> shift, shift


@triton.jit(do_not_specialize=["key_count", "last", "shifts", "remainders"])
def reach_kernel(  # type: ignore[no-untyped-def]
    reached, keys, key_count, last, shifts, remainders,
    NONE: tl.constexpr, KERNEL: tl.constexpr, STRIDE: tl.constexpr, PADDING: tl.constexpr, SPACING: tl.constexpr,
    DIMS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, PADDED: tl.constexpr,
):  # fmt: skip
    """For each input site, the key of every output cell whose window holds it. `last` is the grid's far corner."""
    row, column = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, PADDED)[None, :]
    key = tl.load(keys + row, mask=row < key_count, other=0)
    output, valid, choices = key, row < key_count, column
    for axis in tl.static_range(DIMS):
        cell, shift = _field(key, shifts, axis)
        limit, _ = _field(last.to(key.dtype), shifts, axis)
        extent = (KERNEL[axis] - 1) * SPACING[axis] + 1
        reach = (extent + STRIDE[axis] - 1) // STRIDE[axis]
        padded = cell + PADDING[axis] + _unpacked(remainders, axis)
        corner = padded // STRIDE[axis] - choices % reach
        within = padded - corner * STRIDE[axis]
        valid = valid & (within < extent) & (within % SPACING[axis] == 0) & (corner >= 0) & (corner <= limit)
        output, choices = output + ((corner - cell) << shift), choices // reach
    places = row.to(tl.int64) * COLUMNS + column
    tl.store(reached + places, tl.where(valid, output, NONE), mask=(row <= key_count) & (column < COLUMNS))


@triton.jit(do_not_specialize=["key_count", "query_count", "halvings", "shifts", "remainders"])
def search_kernel(  # type: ignore[no-untyped-def]
    table, masks, keys, queries, bits, key_count, query_count, halvings, shifts, remainders,
    KERNEL: tl.constexpr, STRIDE: tl.constexpr, PADDING: tl.constexpr, SPACING: tl.constexpr,
    DIMS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, PADDED: tl.constexpr, RUN: tl.constexpr,
):  # fmt: skip
    """For each output row and tap, the input row or -1; and the row's mask.

    A column is RUN taps along the last axis. Its cells have consecutive keys, so one binary search finds them all.
    """
    out, column = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, PADDED)[None, :]
    real = (out < query_count)[:, None] & (column < COLUMNS)
    query = tl.load(queries + out, mask=out < query_count, other=0)[:, None]
    first_tap = column * RUN
    low, offsets = query, first_tap
    for axis in tl.static_range(DIMS - 1, -1, -1):
        cell, shift = _field(query, shifts, axis)
        tap = offsets % KERNEL[axis] * SPACING[axis]
        step = cell * (STRIDE[axis] - 1) + tap - PADDING[axis] - _unpacked(remainders, axis)
        low, offsets = low + (step << shift), offsets // KERNEL[axis]

    row = tl.zeros((ROWS, PADDED), tl.int32)  # how many keys are less than `low`
    for halving in range(halvings):
        trial = row + (1 << (halvings - 1 - halving))
        inside = real & (trial <= key_count)
        row = tl.where(inside & (tl.load(keys + trial - 1, mask=inside, other=0) < low), trial, row)

    entries = table + out.to(tl.int64)[:, None] * (COLUMNS * RUN) + first_tap
    found = tl.zeros((ROWS, PADDED), bits.dtype.element_ty)
    for i in tl.static_range(RUN):
        inside = real & (row < key_count)
        hit = inside & (tl.load(keys + row, mask=inside, other=0) == low + i)
        tl.store(entries + i, tl.where(hit, row, -1), mask=real)
        found = tl.where(hit, found | tl.load(bits + first_tap + i, mask=column < COLUMNS, other=0), found)
        row += hit.to(tl.int32)
    mask = tl.sum(found, axis=1).to(tl.int64)
    for doubling in tl.static_range(6):  # its place in the Gray code, where neighbours differ by one tap
        mask ^= mask >> (1 << doubling)
    tl.store(masks + out, mask.to(masks.dtype.element_ty), mask=out < query_count)


@triton.jit(do_not_specialize=["sites", "tap_count"])
def list_kernel(  # type: ignore[no-untyped-def]
    rows, taps, table, order, sites, tap_count, ROWS: tl.constexpr, CHUNK: tl.constexpr
):
    """One tile of a KernelMap, from the table and the order of its rows."""
    lane, head = tl.arange(0, ROWS), tl.program_id(0).to(tl.int64) * (tap_count + 1)
    place = tl.program_id(0) * ROWS + lane
    out = tl.load(order + place, mask=place < sites, other=-1)
    tl.store(rows + head * ROWS + lane, out.to(tl.int32))
    count = 0
    for first in range(0, tap_count, CHUNK):
        tap = first + tl.arange(0, CHUNK)
        real = (out >= 0)[:, None] & (tap < tap_count)[None, :]
        reads = tl.load(table + out[:, None] * tap_count + tap[None, :], mask=real, other=-1)
        live = tl.max(reads, axis=0) >= 0
        line = head + count + tl.cumsum(live.to(tl.int32), axis=0)
        tl.store(taps + line, tap, mask=live)
        tl.store(rows + line[None, :] * ROWS + lane[:, None], reads, mask=live[None, :])
        count += tl.sum(live.to(tl.int32), axis=0)
    tl.store(taps + head, count)
