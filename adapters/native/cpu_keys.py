"""Sorted keys on the CPU: the input's, and those that a strided layer outputs. No branch depends on a key."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
import torch

from sparsebench.worker.geometry import Geometry, Level

from .sites import KEY_BITS, Sites

MOST_DIGIT_BITS = 12


def sort_rows(sites: Sites, feats: torch.Tensor, level: Level) -> tuple[torch.Tensor, torch.Tensor]:
    keys, rows = _radix_sort(sites.keys.numpy().copy(), np.arange(len(feats), dtype=np.int32))
    level.state["given_rows"] = torch.from_numpy(rows)  # for each row, which of the input's it is
    bits = feats.view(torch.int16) if feats.dtype == torch.bfloat16 else feats  # numpy gathers short rows faster
    return torch.from_numpy(keys), torch.from_numpy(bits.numpy().take(rows, axis=0)).view(feats.dtype)


def output_keys(sites: Sites, geometry: Geometry, shape: Any) -> torch.Tensor:
    """Of a dilating layer, or of a floor layer whose kernel is its stride."""
    if geometry.kind == "floor":
        paddings, grid = sites.remainders(geometry), (2**KEY_BITS,) * geometry.dims
    else:
        paddings, grid = list(geometry.padding), geometry.shape_after(shape)
    keys = sites.keys.numpy()
    for axis in reversed(range(geometry.dims)):  # one at a time, so that repeats go before the next multiplies them
        window = geometry.kernel[axis], geometry.spacing[axis], geometry.stride[axis], paddings[axis], grid[axis]
        keys = _reached(keys, sites.mask(axis), sites.shifts[axis + 1], *window)
    return torch.from_numpy(keys)


@numba.njit("(i8[::1], i4[::1])", cache=True, nogil=True)
def _radix_sort(keys: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Overwrites both. numpy's vector sorts are no faster, and on AMD's Zen 4 they take several times as long."""
    spare_keys, spare_rows, used, bits = np.empty(len(keys), np.int64), np.empty(len(keys), np.int32), 0, 1
    for key in keys:
        used |= key
    while used >> bits:
        bits += 1
    passes = -(-bits // MOST_DIGIT_BITS)
    digit_bits = -(-bits // passes)
    digits = 1 << digit_bits
    for shift in range(0, bits, digit_bits):
        places = np.zeros(digits + 1, np.uint32)
        for key in keys:
            places[np.uint64(((key >> shift) & (digits - 1)) + 1)] += 1
        for digit in range(digits):
            places[digit + 1] += places[digit]
        for at in range(len(keys)):
            own = np.uint64((keys[at] >> shift) & (digits - 1))
            place = places[own]
            spare_keys[place], spare_rows[place], places[own] = keys[at], rows[at], place + 1
        keys, spare_keys, rows, spare_rows = spare_keys, keys, spare_rows, rows
    return keys, rows


@numba.njit(inline="always")
def _union(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    merged = np.empty(len(first) + len(second), np.int64)
    i = j = count = np.uint64(0)  # unsigned, or numba would test each index's sign
    while i < np.uint64(len(first)) and j < np.uint64(len(second)):
        a, b = first[i], second[j]
        merged[count] = min(a, b)
        i, j, count = i + np.uint64(a <= b), j + np.uint64(b <= a), count + np.uint64(1)
    for key in first[i:] if i < len(first) else second[j:]:
        merged[count] = key
        count += np.uint64(1)
    return merged[:count]


@numba.njit("(i8[::1], i8, i8, i8, i8, i8, i8, i8)", cache=True, nogil=True, error_model="numpy")
def _reached(
    keys: np.ndarray, mask: int, shift: int, kernel: int, spacing: int, stride: int, padding: int, cells: int
) -> np.ndarray:
    """The distinct keys whose window holds one of these, along the axis with this field and so many output cells.

    Each tap keeps keys in order, so they are a union of sorted runs. On the last axis, adjacent taps are one run.
    """
    together, union = kernel if shift == 0 and spacing == 1 else 1, keys[:0]
    for first_tap in range(0, kernel, together):
        run, end, last = np.empty(len(keys) * -(-together // stride) + 1, np.int64), np.uint64(0), -1
        for key in keys:
            cell = (key & mask) >> shift
            for tap in range(first_tap + together - 1, first_tap - 1, -1):
                corner = cell + padding - tap * spacing
                output = corner >> (stride - 1) if stride <= 2 else corner // stride
                valid = (output * stride == corner) & (np.uint64(output) < np.uint64(cells))
                moved = (key + ((output - cell) << shift)) | (np.int64(valid) - 1)  # -1 if it is not
                run[end] = moved
                end, last = end + np.uint64(moved > last), max(moved, last)
        union = _union(union, run[:end]) if first_tap else run[:end]
    return union
