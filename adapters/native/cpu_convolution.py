"""A convolution on the CPU: its weights as the tile reads them, and the loop over blocks of output rows.

A thread takes a block and sums all its taps in order. So threads share no output, and the result is the same to the
bit for any number of them.
"""

from __future__ import annotations

import math

import numba
import numpy as np
import torch
from torch.nn import functional

from sparsebench.common.errors import InputError
from sparsebench.worker.quantisation import Int8, Scale, dtype_of

from .cpu_instructions import LANES, product_for, size_of
from .cpu_maps import KernelMap
from .cpu_plain_maps import identity
from .cpu_threads import on_threads, take_ticket, threads_for
from .cpu_tile import accumulate, drain

# A block's sums stay in a core's second-level cache. With one tap, it needs so few rows that they stay in the first.
BLOCK_SUMS, ONE_TAP_BLOCK_SUMS = 48 * 1024, 3840
CACHE_LINE = 64
APART = 16  # 64-bit numbers between those that different threads write
HUGE_PAGES_FROM = 4 << 20  # bytes, in numpy
PRODUCT_NS, PAIR_NS = 0.15, 2  # about what one register's product takes, and a pair beyond its products
NO_RESIDUAL = np.empty((0, 0, 0), np.uint8)
SIGN_BIT = 0x80


class Convolution:
    """`weight` is (tap, in, out). In an int8 run, a layer without `int8` is as in fp32."""

    def __init__(
        self, weight: torch.Tensor, bias: torch.Tensor, relu: bool, precision: str, int8: Int8 | None = None
    ) -> None:
        self.product = product_for("fp32" if precision == "int8" and int8 is None else precision)
        _, self.in_channels, self.out_channels = weight.shape
        self.input_dtype = dtype_of(int8.input) if int8 else weight.dtype
        self.residual_dtype = dtype_of(int8.residual) if int8 else weight.dtype
        self.output_dtype = dtype_of(int8.output) if int8 else weight.dtype
        self.shift = _shift(int8.input, self.product.inputs) if int8 else 0
        width, group = _panel_width(self.out_channels, self.product.widths), self.product.group
        self.spare_inputs, spare_outputs = -self.in_channels % group, -self.out_channels % width
        padded = functional.pad(weight, (0, spare_outputs, 0, self.spare_inputs))
        panels = padded.reshape(len(weight), -1, group, padded.shape[2] // width, width).permute(3, 0, 1, 4, 2)
        self.weights = _as_array(_aligned(panels.shape, self.product.weights).copy_(panels))
        self.offsets = np.zeros((len(panels), len(weight), width), np.int32)
        if self.shift:
            self.offsets -= self.shift * self.weights.sum(axis=(2, 4), dtype=np.int32)
        affine = torch.stack([bias.float(), int8.multipliers if int8 else torch.ones_like(bias.float())])
        self.affine = functional.pad(affine, (0, spare_outputs)).reshape(2, -1, width).transpose(0, 1).numpy().copy()
        self.ending = _ending(relu, int8.residual, int8.output) if int8 else _ending(relu, None, None)
        self.block_rows = (BLOCK_SUMS if len(weight) > 1 else ONE_TAP_BLOCK_SUMS) // width
        self.pair_ns = self.weights[:, 0, :, ::LANES, 0].size * PRODUCT_NS + PAIR_NS
        nothing = torch.empty((0, self.in_channels), dtype=self.input_dtype)
        self(nothing, identity(0), 0, None)  # compiles this precision now, or loads it

    def __call__(
        self, x: torch.Tensor, kernel_map: KernelMap, sites: int, residual: torch.Tensor | None
    ) -> torch.Tensor:
        y = _aligned((sites, self.out_channels), self.output_dtype)
        if x.shape[1] != self.in_channels:
            raise InputError(f"a layer that takes {self.in_channels} channels was given {x.shape[1]}")
        if residual is not None and residual.shape != y.shape:
            raise InputError(f"a residual of {tuple(residual.shape)} cannot be added to an output of {tuple(y.shape)}")
        added = NO_RESIDUAL if residual is None else _as_bytes(_as_array(residual.to(self.residual_dtype)))
        threads = threads_for(int(kernel_map.spans[:, 2].sum()) * self.pair_ns + y.numel() * PRODUCT_NS)
        layer = self.weights, self.offsets, self.affine, self.ending
        arrays = _as_bytes(_as_array(y)), _as_bytes(self._operand(x)), added
        _convolve(*arrays, *layer, *kernel_map, self.block_rows, threads)
        return y

    def _operand(self, x: torch.Tensor) -> np.ndarray:
        """In the product's own type, and in whole groups. torch would wake its threads for these short steps."""
        values = _as_array(x.to(self.input_dtype))
        if self.shift:
            values = values.view(np.uint8) ^ SIGN_BIT
        elif self.product.inputs == torch.int16:
            values = values.astype(np.int16)
        if self.spare_inputs:
            values, given = np.zeros((len(values), self.in_channels + self.spare_inputs), values.dtype), values
            values[:, : self.in_channels] = given
        return np.ascontiguousarray(values)


def _shift(scale: Scale, operand: torch.dtype) -> int:
    """What flipping the sign bit adds to each input, where the product takes bytes of the other signedness."""
    return {(torch.int8, torch.uint8): 128, (torch.uint8, torch.int8): -128}.get((dtype_of(scale), operand), 0)


def _ending(relu: bool, residual: Scale | None, output: Scale | None) -> np.ndarray:
    """For `drain`: the output's least and most value and its inverse step, then the residual's step and lowest byte."""
    least, most, inverse = (output.low, output.high, output.inverse) if output else (-math.inf, math.inf, 1)
    step, lowest = (residual.step, -128 if residual.signed else 0) if residual else (1, 0)
    return np.array([0 if relu else least, most, inverse, step, lowest], np.float32)


def _panel_width(channels: int, widths: list[int]) -> int:
    """Output channels are cut into panels of one tile's width. A tile one register wide runs at half speed."""
    return min(widths[::-1], key=lambda width: (channels + -channels % width) * (1.9 if width == LANES else 1))


def _aligned(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """numpy asks for huge pages and torch does not: faulting small ones in can take as long as a narrow layer."""
    size = math.prod(shape) * size_of(dtype)
    if size < HUGE_PAGES_FROM:
        return torch.empty(shape, dtype=dtype)
    room = torch.from_numpy(np.empty(size + CACHE_LINE, np.uint8))
    start = -room.data_ptr() % CACHE_LINE
    return room[start : start + size].view(dtype).view(shape)


def _as_array(values: torch.Tensor) -> np.ndarray:
    return values.view(torch.int16).numpy().view(np.uint16) if values.dtype == torch.bfloat16 else values.numpy()


def _as_bytes(matrix: np.ndarray) -> np.ndarray:
    """(row, channel, byte)."""
    return matrix[:, :, None].view(np.uint8)


@numba.njit(inline="always")
def _pairs_below(rows: np.ndarray, span: np.ndarray, known: int, most: int, row: int) -> int:
    """How many of a tap's pairs write below `row`, given that it is `known` plus at most `most`."""
    left = min(most, span[2] - known)
    while left:  # a binary search without a branch to mispredict
        half = left >> 1
        known += (left - half) & ((rows[span[1] + known + half] - row) >> 63)
        left = half
    return known


@on_threads
def _blocks(  # type: ignore[no-untyped-def]
    y, x, residual, weights, offsets, affine, ending, rows, spans, block, share, all_sums, cursors, tickets
) -> None:
    """A thread starts on its own `share` of the rows, whose inputs its core wrote last. Then it helps the others."""
    thread, threads = take_ticket(tickets[-1]), len(all_sums)
    sums, starts, ends = all_sums[thread], cursors[thread, 0], cursors[thread, 1]
    sums[:] = 0
    for turn in range(threads):
        owner = (thread + turn) % threads
        ends[:], done, end = 0, 0, min((owner + 1) * share, len(y))
        first = owner * share + take_ticket(tickets[owner]) * block
        while first < end:
            last = min(first + block, end)
            for tap in range(len(spans)):
                starts[tap] = _pairs_below(rows, spans[tap], ends[tap], first - done, first)
                ends[tap] = _pairs_below(rows, spans[tap], starts[tap], block, last)
            for panel in range(len(weights)):
                for tap in range(len(spans)):
                    reads, writes = spans[tap, 0] + starts[tap], spans[tap, 1] + starts[tap]
                    count = ends[tap] - starts[tap]
                    accumulate(sums, x, weights[panel, tap], offsets[panel, tap], rows, reads, writes, count, first)
                drain(sums, y, residual, weights, affine[panel], ending, first, last, panel * sums.shape[1])
            done, first = last, owner * share + take_ticket(tickets[owner]) * block


@numba.njit(cache=True, nogil=True)
def _convolve(  # type: ignore[no-untyped-def]
    y, x, residual, weights, offsets, affine, ending, rows, spans, most_rows, threads
) -> None:
    share, width = len(y) // threads + 1, weights.shape[3]
    block = -(-share // -(-share // most_rows))  # so that they are equal
    size = threads * (block + 1) * width
    room = np.empty(size + CACHE_LINE, np.int32)
    start = -np.int64(room.ctypes.data) % CACHE_LINE // room.itemsize
    sums = room[start : start + size].reshape(threads, block + 1, width)
    cursors = np.empty((threads, 2, len(spans) + APART), np.int64)
    tickets = np.zeros((threads + 1, APART), np.int64)
    layer = weights, offsets, affine, ending
    _blocks(threads, (y, x, residual, *layer, rows, spans, block, share, sums, cursors, tickets))
