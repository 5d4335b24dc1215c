"""The CPU kernels, in numba.

A thread takes a block of output rows and sums all their taps in order. So threads share no output, and the result
is the same to the bit for any number of them.
"""

from __future__ import annotations

from typing import Any, Callable

import numba
import numpy as np
import torch
from torch.nn import functional

from .cpu_maps import ONLY_PRANGE, KernelMap, identity, output_keys, reverse, searcher, sort_rows
from .cpu_tile import CHOSEN, LANES, TILE_PAIRS, accumulate, drain, take_ticket

__all__ = ["convolution", "describe", "output_keys", "pointwise", "reverse", "searcher", "sort_rows", "tune"]

BLOCK_ROWS = 512
CACHE_LINE = 64
NO_RESIDUAL = np.empty((0, 0), np.float32)


def describe() -> dict[str, Any]:
    return {"instructions": CHOSEN, "numba": numba.__version__}


def tune(layers: list[Any], run_pass: Callable[[], object]) -> bool:
    return False  # a tile's shape follows from the processor's registers


def pointwise(weight: torch.Tensor, bias: torch.Tensor, relu: bool, precision: str) -> Callable[..., torch.Tensor]:
    convolve = convolution(weight, bias, relu, precision)
    return lambda x, residual: convolve(x, identity(len(x)), len(x), residual)


def convolution(weight: torch.Tensor, bias: torch.Tensor, relu: bool, precision: str) -> Callable[..., torch.Tensor]:
    taps, in_channels, out_channels = weight.shape
    width = _panel_width(out_channels)
    padding = (0, -out_channels % width)
    panels = functional.pad(weight, padding).reshape(taps, in_channels, -1, width).permute(2, 0, 1, 3)
    weights, biases = panels.contiguous().numpy(), functional.pad(bias, padding).reshape(-1, width).numpy()
    least, threads = 0.0 if relu else -np.inf, torch.get_num_threads()

    def convolve(x: torch.Tensor, kernel_map: KernelMap, sites: int, residual: torch.Tensor | None) -> torch.Tensor:
        # numpy asks for huge pages and torch does not: faulting small ones in can take as long as a narrow layer.
        y = _aligned(np.empty(sites * out_channels + CACHE_LINE, np.float32), sites, out_channels)
        added = NO_RESIDUAL if residual is None else residual.numpy()
        _convolve(y, x.numpy(), weights, biases, added, least, *kernel_map, threads)
        return torch.from_numpy(y)

    return convolve


def _panel_width(channels: int) -> int:
    """Output channels are cut into panels of one tile's width. A tile one register wide runs at half speed."""
    widths = [LANES * registers for registers in range(len(TILE_PAIRS), 0, -1)]
    return min(widths, key=lambda width: (channels + -channels % width) * (1.9 if width == LANES else 1))


@numba.njit("(f4[::1], i8, i8)", cache=True)
def _aligned(room: np.ndarray, rows: int, columns: int) -> np.ndarray:
    start = -np.int64(room.ctypes.data) % CACHE_LINE // room.itemsize
    return room[start : start + rows * columns].reshape(rows, columns)


@numba.njit
def _pairs_below(rows: np.ndarray, span: np.ndarray, known: int, most: int, row: int) -> int:
    """How many of a tap's pairs write below `row`, given that it is `known` plus at most `most`."""
    writes = rows[span[1] + known : span[1] + min(known + most, span[2])]
    return known + int(np.searchsorted(writes, row))


@numba.njit
def _work(  # type: ignore[no-untyped-def]
    y, x, weights, biases, residual, least, rows, spans, block, tickets
) -> None:
    width = biases.shape[1]
    sums = _aligned(np.zeros((block + 1) * width + CACHE_LINE, np.float32), block + 1, width)
    starts, ends, done = np.zeros(len(spans), np.int64), np.zeros(len(spans), np.int64), 0
    first = take_ticket(tickets) * block
    while first < len(y):
        last = min(first + block, len(y))
        for tap in range(len(spans)):
            starts[tap] = _pairs_below(rows, spans[tap], ends[tap], first - done, first)
            ends[tap] = _pairs_below(rows, spans[tap], starts[tap], block, last)
        for panel in range(len(weights)):
            for tap in range(len(spans)):
                reads, writes = spans[tap, 0] + starts[tap], spans[tap, 1] + starts[tap]
                accumulate(sums, x, weights[panel, tap], rows, reads, writes, ends[tap] - starts[tap], first)
            drain(sums, y, biases[panel], residual, least, first, last, panel * width)
        done, first = last, take_ticket(tickets) * block


@numba.njit(
    "(f4[:, ::1], f4[:, ::1], f4[:, :, :, ::1], f4[:, ::1], f4[:, ::1], f4, i4[::1], i8[:, ::1], i8)",
    cache=True,
    parallel=ONLY_PRANGE,
)
def _convolve(y, x, weights, biases, residual, least, rows, spans, threads) -> None:  # type: ignore[no-untyped-def]
    blocks = -(-len(y) // (BLOCK_ROWS * threads)) * threads  # equal blocks, the same number for each thread
    block, tickets = len(y) // max(blocks, 1) + 1, np.zeros(1, np.int64)
    for _ in numba.prange(threads):
        _work(y, x, weights, biases, residual, least, rows, spans, block, tickets)
