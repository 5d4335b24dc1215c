"""What the adapter calls on the CPU. Sparse, 1x1 and dense layers are one `Convolution` on different kernel maps."""

from __future__ import annotations

import functools
from typing import Any, Callable

import numba
import torch

from sparsebench.worker.geometry import DenseLayer
from sparsebench.worker.quantisation import Int8, Scale

from .cpu_convolution import Convolution
from .cpu_instructions import product_for
from .cpu_keys import output_keys, sort_rows
from .cpu_maps import reverse, searcher
from .cpu_plain_maps import grid_map, identity, no_taps
from .cpu_pooling import pool

__all__ = [
    "convolution",
    "describe",
    "on_grid",
    "output_keys",
    "pointwise",
    "pool",
    "quantise",
    "reverse",
    "searcher",
    "sort_rows",
    "tune",
]

convolution = Convolution


def describe(precision: str) -> dict[str, Any]:
    """Raises Unsupported for a precision that this processor lacks."""
    return {"instructions": product_for(precision).feature, "numba": numba.__version__}


def tune(layers: list[Any], run_pass: Callable[[], object]) -> bool:
    return False  # a tile's shape follows from the processor's registers


def pointwise(
    weight: torch.Tensor, bias: torch.Tensor, relu: bool, precision: str, int8: Int8 | None = None
) -> Callable[..., torch.Tensor]:
    convolve = Convolution(weight, bias, relu, precision, int8)
    return lambda x, residual: convolve(x, identity(len(x)), len(x), residual)


def quantise(values: torch.Tensor, scale: Scale) -> torch.Tensor:
    """As the residual of a layer without taps, so that one kernel does all the rounding."""
    convolve = _quantiser(values.shape[1], scale)
    return convolve(torch.empty((0, 1), dtype=torch.uint8), no_taps(), len(values), values.contiguous())


@functools.lru_cache(maxsize=1024)
def _quantiser(channels: int, scale: Scale) -> Convolution:
    weight, zeros = torch.zeros((1, 1, channels), dtype=torch.int8), torch.zeros(channels, dtype=torch.float32)
    return Convolution(weight, zeros, False, "int8", Int8(weight, zeros, Scale(1, signed=False), None, scale))


def on_grid(convolve: Convolution, layer: DenseLayer) -> Callable[[torch.Tensor], torch.Tensor]:
    """A dense layer. A grid with its channels last is a matrix with a row for each cell."""
    kernel, stride, padding = tuple(layer.weight.shape[2:]), layer.stride, layer.padding
    transposed, scale = layer.transposed, layer.int8.input if layer.int8 else None

    def compute(x: torch.Tensor) -> torch.Tensor:
        batch_size, channels, *shape = x.shape
        if transposed:
            out = [cells * stride for cells in shape]
            kernel_map = grid_map(batch_size, (*out,), (*shape,), kernel, stride, 0, backwards=True)
        else:
            out = [(cells + 2 * padding - size) // stride + 1 for cells, size in zip(shape, kernel)]
            kernel_map = grid_map(batch_size, (*shape,), (*out,), kernel, stride, padding)
        rows = x.permute(0, 2, 3, 1).contiguous().view(-1, channels)
        rows = rows if scale is None else quantise(rows, scale)
        y = convolve(rows, kernel_map, batch_size * out[0] * out[1], None)
        return y.view(batch_size, *out, y.shape[1]).permute(0, 3, 1, 2)

    return compute
