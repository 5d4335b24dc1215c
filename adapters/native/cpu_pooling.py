"""Pooling on the CPU, along a convolution's kernel map. It is compiled only for a network that pools."""

from __future__ import annotations

import numba
import numpy as np
import torch

from sparsebench.worker.geometry import Pooling

from .cpu_maps import KernelMap


def pool(x: torch.Tensor, kernel_map: KernelMap, sites: int, how: Pooling) -> torch.Tensor:
    """A site whose window is empty gets 0."""
    y = np.zeros((sites, x.shape[1]), np.float32)
    _pool(y, x.float().contiguous().numpy(), *kernel_map, how == "max", how == "average")
    return torch.from_numpy(y).to(x.dtype)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _pool(y: np.ndarray, x: np.ndarray, rows: np.ndarray, spans: np.ndarray, largest: bool, average: bool) -> None:
    counts = np.zeros(len(y), np.int32)
    for tap in range(len(spans)):
        for pair in range(spans[tap, 2]):
            read, write = rows[spans[tap, 0] + pair], rows[spans[tap, 1] + pair]
            compares = largest and counts[write] > 0
            for channel in range(y.shape[1]):
                old, new = y[write, channel], x[read, channel]
                y[write, channel] = np.maximum(old, new) if compares else old + new
            counts[write] += 1
    for row in range(len(y) if average else 0):
        for channel in range(y.shape[1]):
            y[row, channel] /= np.float32(max(counts[row], 1))
