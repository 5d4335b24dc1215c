"""Kernel maps that need no search, because no site is missing."""

from __future__ import annotations

import functools
import itertools

import numpy as np

from .cpu_maps import KernelMap


def identity(sites: int) -> KernelMap:
    return KernelMap(np.arange(sites, dtype=np.int32), np.array([[0, 0, sites]]))


def no_taps() -> KernelMap:
    return KernelMap(np.empty(0, np.int32), np.empty((0, 3), np.int64))


@functools.lru_cache(maxsize=16)
def grid_map(
    batch_size: int,
    shape: tuple[int, ...],
    out: tuple[int, ...],
    kernel: tuple[int, ...],
    stride: int,
    padding: int,
    backwards: bool = False,
) -> KernelMap:
    """Of a dense convolution between two grids, or of its transpose. It depends on their sizes alone, so it is kept."""
    inputs, outputs = (
        np.arange(batch_size * height * width, dtype=np.int32).reshape(batch_size, height, width)
        for height, width in (shape, out)
    )
    inputs = np.pad(inputs, ((0, 0), (padding, padding), (padding, padding)), constant_values=-1)
    rows, spans, end = [], [], 0
    for top, left in itertools.product(*map(range, kernel)):
        read = inputs[:, top::stride, left::stride][:, : out[0], : out[1]]
        rows += [read[read >= 0], outputs[read >= 0]]
        pairs = len(rows[-1])
        spans.append((end + pairs, end, pairs) if backwards else (end, end + pairs, pairs))
        end += 2 * pairs
    return KernelMap(np.concatenate(rows), np.array(spans))
