"""Layers on the GPU: their weights, and which kernels they launch."""

from __future__ import annotations

import functools
import math
from typing import Any, Callable

import torch
import triton

from sparsebench.worker.adapter import finish
from sparsebench.worker.quantisation import Int8, dtype_of

from .gpu_maps import TILE_ROWS, KernelMap, identity, output_keys, reverse, searcher, sort_rows
from .gpu_tile import convolution_kernel, join_kernel, round_kernel
from .gpu_tuning import SMALLEST_SIDE, Choices, Shape, card_of, fastest, shapes_for

__all__ = ["convolution", "describe", "output_keys", "pointwise", "reverse", "searcher", "sort_rows", "tune"]

BLOCK = 1024  # elements for each program of an elementwise kernel
MOST_PARTS = 8
LEAST_PART = 512  # a part of a split reduction sums at least this many products, if all taps are live


def describe(precision: str) -> dict[str, Any]:
    return {"triton": triton.__version__}


def pointwise(
    weight: torch.Tensor, bias: torch.Tensor, relu: bool, precision: str, int8: Int8 | None = None
) -> Callable[..., torch.Tensor]:
    if int8 is not None:
        convolve = Convolution(weight, bias, relu, precision, int8)
        return lambda x, residual: convolve(x, identity(len(x), x.device), len(x), residual)
    matrix = _operand(weight[0].T, precision).T

    def multiply(x: torch.Tensor, residual: torch.Tensor | None) -> torch.Tensor:
        y = torch.addmm(bias, x, matrix)
        finish(y, None, residual, relu)
        return y

    return multiply


def _operand(weight: torch.Tensor, precision: str) -> torch.Tensor:
    weight = weight.clone(memory_format=torch.contiguous_format)
    if precision == "tf32":
        round_kernel[(-(-weight.numel() // BLOCK),)](weight, weight.numel(), BLOCK=BLOCK)
    return weight


class Convolution:
    """Its tile shape is settled by its first frame or by `tune`. Later frames, whatever their size, compile nothing."""

    def __init__(
        self, weight: torch.Tensor, bias: torch.Tensor, relu: bool, precision: str, int8: Int8 | None = None
    ) -> None:
        self.precision = "fp32" if precision == "int8" and int8 is None else precision
        self.taps, self.in_channels, self.out_channels = weight.shape
        self.thin = self.in_channels if self.in_channels < SMALLEST_SIDE and int8 is None else 0
        # Tensor cores can transpose only 16-bit operands as they load them.
        if self.precision in ("tf32", "int8") and not self.thin:
            self.weight = _operand(weight.transpose(1, 2), precision).transpose(1, 2)
        else:
            self.weight = _operand(weight, precision)
        self.bias, least = bias.float(), 0.0 if relu else -math.inf
        # A kernel is compiled for its arrays' types, so an array that is not used must have the right one too.
        if int8 is None:
            self.weight_sums = self.multipliers = self.bias
            self.output_type, self.no_residual, self.ending = weight.dtype, self.weight, (1.0, least, 1.0)
        else:
            self.weight_sums, self.multipliers = weight.sum(1, dtype=torch.int32).contiguous(), int8.multipliers
            self.output_type, self.no_residual = dtype_of(int8.output), bias.new_empty(1, dtype=dtype_of(int8.residual))
            step, inverse = int8.residual.step if int8.residual else 1.0, int8.output.inverse if int8.output else 1.0
            self.ending = step, least, inverse
        self.card = card_of(weight.device)
        self.shapes = shapes_for(self.in_channels, self.out_channels, self.precision)
        self.shape: Shape | None = None
        self.tuning = False
        nothing = weight.new_empty((0, self.out_channels), dtype=self.output_type)
        self._join(nothing, self.weight_sums, None, 0)  # compiles it now, since any frame may be the first to be split

    def __call__(
        self, x: torch.Tensor, kernel_map: KernelMap, sites: int, residual: torch.Tensor | None
    ) -> torch.Tensor:
        y = x.new_empty((sites, self.out_channels), dtype=self.output_type)
        launch = functools.partial(self._launch, y, x, kernel_map, residual)
        if self.shape is None or self.tuning:
            self.shape = self._choose(launch, kernel_map.transposed, sites)
        launch(self.shape)
        return y

    def _choose(self, launch: Callable[[Shape], None], transposed: bool, sites: int) -> Shape:
        """Layers share a choice if they differ only in their number of sites, and that within a power of four."""
        kind, size = "transposed" if transposed else "forward", 4 ** (sites.bit_length() // 2)
        layer = f"{self.precision} {kind} {self.taps}x{self.in_channels}x{self.out_channels}, about {size} sites"
        choices = Choices(self.card)
        shape = choices.find(layer, self.shapes)
        if shape is None and self.tuning:
            shape = fastest(self.shapes, launch, self.weight.device)
            choices.keep(layer, shape)
        return shape or self.shapes[0]

    def _parts(self, blocks: int) -> int:
        """With fewer blocks than processors, the reduction is split until each processor has about two."""
        if not 0 < blocks < self.card.processors:
            return 1
        return max(1, min(2 * self.card.processors // blocks, self.taps * self.in_channels // LEAST_PART, MOST_PARTS))

    def _launch(
        self, y: torch.Tensor, x: torch.Tensor, kernel_map: KernelMap, residual: torch.Tensor | None, shape: Shape
    ) -> None:
        rows, taps, transposed = kernel_map
        blocks = rows.shape[0] * -(-self.out_channels // shape.width)
        parts = 1 if transposed else self._parts(blocks)
        partial = self.weight_sums.new_empty((parts, *y.shape)) if parts > 1 else self.weight_sums
        width = 1 << (shape.width.bit_length() - 1)
        convolution_kernel[(blocks, self.taps if transposed else parts)](
            y, partial, x, self.weight, self.weight_sums, self.bias, self.multipliers,
            self.no_residual if residual is None else residual, rows, taps,
            self.in_channels, self.out_channels, *self.weight.stride()[1:],
            y.shape[0], self.taps + 1, int(transposed), int(residual is not None), *self.ending,
            PRECISION="tf32" if self.precision == "tf32" else "ieee", THIN=self.thin,
            ROWS=TILE_ROWS, DEPTH=shape.depth, WIDTH=width, EXTRA=shape.width - width,
            num_warps=shape.warps, num_stages=shape.stages, maxnreg=shape.registers,
        )  # fmt: skip
        if parts > 1:
            self._join(y, partial, residual, parts)

    def _join(self, y: torch.Tensor, partial: torch.Tensor, residual: torch.Tensor | None, parts: int) -> None:
        arrays = y, partial, self.bias, self.multipliers, self.no_residual if residual is None else residual
        sizes = self.out_channels, y.shape[0], parts
        join_kernel[(-(-y.numel() // BLOCK),)](*arrays, *sizes, int(residual is not None), *self.ending, BLOCK=BLOCK)


convolution = Convolution


def tune(layers: list[Convolution], run_pass: Callable[[], object]) -> bool:
    for layer in layers:
        layer.tuning = True
    try:
        run_pass()
    finally:
        for layer in layers:
            layer.tuning = False
    return True
