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


class KernelMap(NamedTuple):
    rows: np.ndarray
    spans: np.ndarray  # for each tap: where its input rows start in `rows`, where its output rows do, and how many


def sort_rows(keys: torch.Tensor, feats: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    order = keys.numpy().argsort()  # numpy's sorts use vector instructions, and torch's do not
    return torch.from_numpy(keys.numpy().take(order)), torch.from_numpy(feats.numpy().take(order, axis=0))


def distinct(keys: torch.Tensor) -> torch.Tensor:
    array = keys.numpy()
    narrow = array.max(initial=0) < 2**31  # then twice as many fit in a vector
    array = np.maximum(array, -1, out=np.empty(len(array), np.int32) if narrow else array, casting="unsafe")
    array.sort()
    return torch.from_numpy(_drop_repeats(array))


@numba.njit(["(i4[::1],)", "(i8[::1],)"], cache=True)
def _drop_repeats(keys: np.ndarray) -> np.ndarray:
    count, last = 0, -1
    for key in keys:
        keys[count] = key
        count += key > last
        last = key
    return keys[:count].astype(np.int64)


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
