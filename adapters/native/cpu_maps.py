"""Kernel maps on the CPU. A map lists each tap's pairs, in the order of both their rows."""

from __future__ import annotations

from typing import NamedTuple

import numba
import numpy as np
import torch
from numba.core.cpu import ParallelOptions

# parallel=True would also wake the threads for every np.zeros and sum.
ONLY_PRANGE = ParallelOptions(
    dict.fromkeys(("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"), False)
)
DIGIT_BITS = 11
NO_ROWS = np.empty(0, np.int32)


class KernelMap(NamedTuple):
    rows: np.ndarray
    spans: np.ndarray  # for each tap: where its input rows start in `rows`, where its output rows do, and how many


def sort_rows(keys: torch.Tensor, feats: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    ordered, rows = _radix_sort(keys.numpy().copy(), np.arange(len(keys), dtype=np.int32))
    return torch.from_numpy(ordered), torch.from_numpy(feats.numpy().take(rows, axis=0))


def distinct(runs: torch.Tensor) -> torch.Tensor:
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


def identity(keys: torch.Tensor) -> KernelMap:
    return KernelMap(np.arange(len(keys), dtype=np.int32), np.array([[0, 0, len(keys)]]))


def reverse(kernel_map: KernelMap, sites: int) -> KernelMap:
    return KernelMap(kernel_map.rows, kernel_map.spans.take([1, 0, 2], axis=1))


def search(keys: torch.Tensor, queries: torch.Tensor, columns: list[int], run: int, symmetric: bool) -> KernelMap:
    searched = columns[: (len(columns) + 1) // 2] if symmetric else columns
    rows, spans = _search(keys.numpy(), queries.numpy(), np.array(searched), run)
    if symmetric:  # opposite taps have the same pairs, the other way round
        spans = np.concatenate([spans, spans[: len(columns) * run - len(spans)][::-1].take([1, 0, 2], axis=1)])
    return KernelMap(rows, spans)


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
