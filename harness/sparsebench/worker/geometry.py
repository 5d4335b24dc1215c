"""What a layer means, apart from any engine: the sites that it outputs and the taps that it reads."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Sequence

import torch

from sparsebench.common.errors import InputError
from sparsebench.worker.quantisation import Int8

Kind = Literal["subm", "dilating", "floor", "transposed"]


@dataclass(frozen=True)
class Geometry:
    """Output cell `o` sums `input[o * stride - padding + tap] @ weight[tap]`; `transposed` runs that backwards.

    subm        outputs the input's sites
    dilating    outputs every cell of the grid whose window holds an input
    floor       outputs the distinct floor(c / stride); needs no grid and drops nothing
    transposed  outputs the sites that entered the matching floor layer
    """

    kind: Kind
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]

    @property
    def dims(self) -> int:
        return len(self.kernel)

    @property
    def volume(self) -> int:
        return math.prod(self.kernel)

    @property
    def pointwise(self) -> bool:
        """Whether the layer is a matrix product per row, and so needs no kernel map."""
        return self.kind == "subm" and self.volume == 1

    def shape_after(self, shape: Sequence[int]) -> tuple[int, ...]:
        """The grid that a convolution of this geometry outputs."""
        axes = zip(shape, self.kernel, self.stride, self.padding)
        return tuple((n + 2 * p - k) // s + 1 for n, k, s, p in axes)

    def __str__(self) -> str:
        def axes(values: tuple[int, ...]) -> str:
            return str(values[0]) if len(set(values)) == 1 else "x".join(map(str, values))

        strided = f" s{axes(self.stride)} p{axes(self.padding)}" if self.kind == "dilating" else ""
        return f"{self.kind} k{axes(self.kernel)}{strided}"


def _per_axis(value: int | tuple[int, ...], dims: int) -> tuple[int, ...]:
    values = (value,) * dims if isinstance(value, int) else tuple(value)
    if len(values) != dims:
        raise InputError(f"{value} must be one number or {dims}, one for each axis")
    return values


def subm(kernel: int | tuple[int, ...] = 3, dims: int = 3) -> Geometry:
    sizes = _per_axis(kernel, dims)
    if not all(size % 2 for size in sizes):
        raise InputError(f"a submanifold kernel must be odd on every axis, not {kernel}")
    return Geometry("subm", sizes, (1,) * dims, tuple(size // 2 for size in sizes))


def dilating(
    kernel: int | tuple[int, ...] = 3,
    stride: int | tuple[int, ...] = 2,
    padding: int | tuple[int, ...] = 1,
    dims: int = 3,
) -> Geometry:
    sizes, strides, paddings = (_per_axis(value, dims) for value in (kernel, stride, padding))
    if min(strides) < 1 or not all(0 <= p < k for k, p in zip(sizes, paddings)):
        raise InputError(
            f"dilating({kernel}, {stride}, {padding}) needs a positive stride, and less padding than kernel"
        )
    return Geometry("dilating", sizes, strides, paddings)


def floor(dims: int = 3, stride: int | tuple[int, ...] = 2) -> Geometry:
    """An axis with a stride of 1, such as time, is left as it is."""
    strides = _per_axis(stride, dims)
    if not set(strides) <= {1, 2} or 2 not in strides:
        raise InputError(f"a floor or transposed layer's stride is 2, or 1 on some of the axes, not {stride}")
    return Geometry("floor", strides, strides, (0,) * dims)


def transposed(dims: int = 3, stride: int | tuple[int, ...] = 2) -> Geometry:
    return replace(floor(dims, stride), kind="transposed")


@dataclass(frozen=True)
class Layer:
    """One convolution as an adapter receives it: norm folded in, on the device, in the run's precision."""

    name: str
    geometry: Geometry
    weight: torch.Tensor  # (out, in, *kernel), kernel axes in the order of the coordinate columns
    bias: torch.Tensor | None
    relu: bool
    int8: Int8 | None = None  # what an int8 layer computes with, in place of `weight`


@dataclass(frozen=True)
class DenseLayer:
    """An ordinary 2D convolution as an adapter receives it. In int8 too, its input and output hold real values."""

    name: str
    weight: torch.Tensor  # (out, in, height, width), also if it is transposed
    bias: torch.Tensor | None
    relu: bool
    stride: int
    padding: int
    transposed: bool = False  # then its kernel equals its stride, and it has no padding
    int8: Int8 | None = None


@dataclass(eq=False)
class Level:
    """One set of sites in one pass. All tensors of a level have the same rows in the same order."""

    name: str
    batch_size: int
    shape: tuple[int, ...] | None  # None: no grid, and coordinates may be negative
    stride: tuple[int, ...]
    parent: Level | None = None
    made_by: Geometry | None = None
    state: dict[Any, Any] = field(default_factory=dict)  # the adapter's own, such as kernel maps

    @property
    def root(self) -> Level:
        return self if self.parent is None else self.parent.root

    def after(self, name: str, geometry: Geometry) -> Level:
        """The level that a layer outputs when it reads this one."""
        if geometry.dims != len(self.stride):
            raise InputError(f"{name} is a {geometry.dims}D layer but its input is {len(self.stride)}D")
        if geometry.kind == "subm":
            return self
        if geometry.kind == "transposed":
            if self.parent is None or self.made_by != replace(geometry, kind="floor"):
                raise InputError(f"{name} is transposed, so its input must come from a floor layer of the same stride")
            return self.parent
        stride = tuple(a * b for a, b in zip(self.stride, geometry.stride))
        return Level(name, self.batch_size, self._shape_after(name, geometry), stride, self, geometry)

    def _shape_after(self, name: str, geometry: Geometry) -> tuple[int, ...] | None:
        if geometry.kind == "floor":
            return None if self.shape is None else tuple(-(-n // s) for n, s in zip(self.shape, geometry.stride))
        if self.shape is None:
            raise InputError(f"{name} is a dilating layer and needs a grid: give the workload a `range`")
        shape = geometry.shape_after(self.shape)
        if min(shape) < 1:
            raise InputError(
                f"{name} ({geometry}) shrinks the grid {self.shape} to nothing; use smaller voxels or a larger range"
            )
        return shape
