"""Output sites and kernel maps on the CPU. A map lists each tap's pairs, in the order of both their rows."""

from __future__ import annotations

import functools
import itertools
from typing import Any, Callable, NamedTuple

import numba
import numpy as np
import torch
from numba.core.cpu import ParallelOptions

from sparsebench.worker.geometry import Geometry, Level
from sparsebench.worker.sites import floor_div

from .sites import KEY_BITS, Sites, key_step

# parallel=True would also wake the threads for every np.zeros and sum.
ONLY_PRANGE = ParallelOptions(
    dict.fromkeys(("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"), False)
)
DIGIT_BITS = 11
NO_ROWS = np.empty(0, np.int32)
NO_SITE = -(2**KEY_BITS)  # adding it makes any key negative


class KernelMap(NamedTuple):
    rows: np.ndarray
    spans: np.ndarray  # for each tap: where its input rows start in `rows`, where its output rows do, and how many


def sort_rows(sites: Sites, feats: torch.Tensor, level: Level) -> tuple[torch.Tensor, torch.Tensor]:
    ordered, rows = _radix_sort(sites.keys.numpy().copy(), np.arange(len(feats), dtype=np.int32))
    level.state["given_rows"] = torch.from_numpy(rows)  # for each row, which of the input's it is
    return torch.from_numpy(ordered), feats.index_select(0, level.state["given_rows"])


def output_keys(sites: Sites, geometry: Geometry, shape: Any) -> torch.Tensor:
    """Of a floor or dilating layer."""
    if geometry.kind == "floor" and not geometry.basic:
        keys = sites.keys.clone()
        for axis, (stride, remainder) in enumerate(zip(geometry.stride, sites.remainders(geometry))):
            cells = (keys & sites.mask(axis)) >> sites.shifts[axis + 1]
            keys.add_(floor_div(cells + remainder, stride) - cells, alpha=1 << sites.shifts[axis + 1])
        return _distinct(keys)
    if geometry.kind == "floor":  # halving is a shift
        halved = sites.mask(*(axis for axis, stride in enumerate(geometry.stride) if stride == 2))
        lowest_bits = sites.step([stride - 1 for stride in geometry.stride])
        keys = sites.keys + sites.step(sites.remainders(geometry))
        return _distinct((keys & ~halved) | ((keys & (halved - lowest_bits)) >> 1))
    keys = sites.keys
    for axis in reversed(range(geometry.dims)):  # one at a time, so that repeats go before the next multiplies them
        shift = sites.shifts[axis + 1]
        moves = _moves(geometry, shape, axis, shift)
        cells = (keys & sites.mask(axis)) >> shift
        keys = _distinct(moves.gather(1, cells.expand(len(moves), -1)).add_(keys))
    return keys


@functools.lru_cache(maxsize=256)
def _moves(geometry: Geometry, shape: tuple[int, ...], axis: int, shift: int) -> torch.Tensor:
    """By tap and cell of the grid, the step to the output cell that reads it there. A tap keeps keys in order."""
    kernel, stride, padding = geometry.kernel[axis], geometry.stride[axis], geometry.padding[axis]
    cells = torch.arange(shape[axis])
    corners = cells + padding - torch.arange(kernel)[:, None] * geometry.spacing[axis]
    reached = corners // stride
    valid = (corners % stride == 0) & (reached >= 0) & (reached < geometry.shape_after(shape)[axis])
    return torch.where(valid, (reached - cells) * (1 << shift), NO_SITE)


def _distinct(runs: torch.Tensor) -> torch.Tensor:
    """Sorts, and drops repeated and negative keys. Of a matrix that it is given, each row is in order."""
    keys = runs.numpy()
    if keys.ndim == 1:
        keys = _radix_sort(keys, NO_ROWS)[0][None]
    return torch.from_numpy(_union(keys))


@numba.njit("(i8[::1], i4[::1])", cache=True)
def _radix_sort(keys: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Overwrites both. numpy's vector sorts are no faster, and on AMD's Zen 4 they take several times as long."""
    spare_keys, spare_rows, unsorted_bits, shift = np.empty_like(keys), np.empty_like(rows), 0, 0
    for key in keys:
        unsorted_bits |= key
    while unsorted_bits >> shift:
        places = np.zeros(2**DIGIT_BITS + 1, np.uint32)
        for key in keys:
            places[np.uint64((key >> shift) % 2**DIGIT_BITS + 1)] += 1
        places = places.cumsum()
        for at, key in enumerate(keys):
            digit = np.uint64((key >> shift) % 2**DIGIT_BITS)
            spare_keys[places[digit]] = key
            if len(rows):
                spare_rows[places[digit]] = rows[at]
            places[digit] += np.uint64(1)
        keys, spare_keys, rows, spare_rows, shift = spare_keys, keys, spare_rows, rows, shift + DIGIT_BITS
    return keys, rows


@numba.njit("(i8[:, ::1],)", cache=True)
def _union(runs: np.ndarray) -> np.ndarray:
    """Of ascending runs with negative gaps, which it overwrites. No branch depends on a key."""
    union, one = runs[0, :0], np.uint64(1)
    for i in range(len(runs)):
        run, end, last = runs[i], np.uint64(0), -1
        for key in run:
            run[end] = key
            end, last = end + np.uint64(key > last), max(key, last)
        merged, ours, theirs = np.empty(len(union) + np.int64(end), np.int64), np.uint64(0), np.uint64(0)
        count = np.uint64(0)
        while ours < len(union) and theirs < end:
            a, b = union[ours], run[theirs]
            merged[count] = min(a, b)
            ours, theirs, count = ours + np.uint64(a <= b), theirs + np.uint64(b <= a), count + one
        for rest in (union[ours:], run[theirs:end]):
            for key in rest:
                merged[count] = key
                count += one
        union = merged[:count]
    return union


def reverse(kernel_map: KernelMap, geometry: Geometry, sites: int) -> KernelMap:
    return KernelMap(kernel_map.rows, kernel_map.spans.take([1, 0, 2], axis=1))


def searcher(geometry: Geometry, device: torch.device) -> Callable[[Sites, Sites], KernelMap]:
    return functools.partial(_kernel_map, geometry)


def _kernel_map(geometry: Geometry, source: Sites, target: Sites) -> KernelMap:
    run = geometry.kernel[-1] if geometry.spacing[-1] == 1 else 1
    columns = _columns(source, geometry, run)
    symmetric = geometry.kind == "subm" and geometry.centred and geometry.volume % 2
    searched = columns[: (len(columns) + 1) // 2] if symmetric else columns
    rows, spans = _search(source.keys.numpy(), _strided(target, geometry.stride).numpy(), np.array(searched), run)
    if symmetric:  # opposite taps have the same pairs, the other way round
        spans = np.concatenate([spans, spans[: len(columns) * run - len(spans)][::-1].take([1, 0, 2], axis=1)])
    return KernelMap(rows, spans)


def _strided(sites: Sites, stride: tuple[int, ...]) -> torch.Tensor:
    """The keys with each field multiplied by its axis's stride."""
    keys = sites.keys
    for factor in set(stride) - {1}:
        axes = [axis for axis, own in enumerate(stride) if own == factor]
        keys = keys.add(sites.keys & sites.mask(*axes), alpha=factor - 1)
    return keys


def _columns(sites: Sites, geometry: Geometry, run: int) -> list[int]:
    """A column is `run` taps along the last axis. This is the step from a strided key to each one's first."""
    start = sites.step(geometry.padding) + sites.step(sites.remainders(geometry))
    return [step - start for step in _column_steps(geometry, run, sites.shifts)]


@functools.lru_cache(maxsize=256)
def _column_steps(geometry: Geometry, run: int, shifts: tuple[int, ...]) -> list[int]:
    taps = itertools.product(*(range(0, extent, step) for extent, step in zip(geometry.extent, geometry.spacing)))
    return [key_step(tap, shifts) for tap in taps][::run]


@numba.njit
def _merge(keys: np.ndarray, queries: np.ndarray, step: int, found: np.ndarray, counts: np.ndarray) -> None:
    """One column of taps. Its cells have consecutive keys, so one walk along both lists serves them all."""
    at, end, one, run = np.uint64(0), np.uint64(len(keys)), np.uint64(1), len(counts)  # unsigned: no index wraps
    for out, query in enumerate(queries):
        low = query + step
        while at < end and keys[at] < low:
            at += one
        row = at
        while row < end and keys[row] < low + run:
            tap = np.uint64(keys[row] - low)
            found[tap, 0, counts[tap]], found[tap, 1, counts[tap]] = row, out
            counts[tap] += one
            row += one


@numba.njit("(i8[::1], i8[::1], i8[::1], i8)", cache=True, parallel=ONLY_PRANGE)
def _search(keys: np.ndarray, queries: np.ndarray, columns: np.ndarray, run: int) -> tuple[np.ndarray, np.ndarray]:
    found = np.empty((len(columns) * run, 2, min(len(keys), len(queries))), np.int32)  # mostly never touched
    spans = np.empty((len(found), 3), np.int64)
    for column in numba.prange(len(columns)):
        counts = np.zeros(run, np.uint64)
        _merge(keys, queries, columns[column], found[column * run :], counts)
        for i in range(run):
            spans[column * run + i, 2] = counts[i]
    rows, end = np.empty(2 * spans[:, 2].sum(), np.int32), 0
    for tap in range(len(spans)):
        for side in range(2):
            spans[tap, side], packed = end, rows[end:]
            for i in range(spans[tap, 2]):
                packed[i] = found[tap, side, i]
            end += spans[tap, 2]
    return rows, spans
