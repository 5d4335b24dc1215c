"""What a layer means, apart from any engine: the sites that it outputs and the taps that it reads."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Sequence, Tuple, Union
from weakref import WeakValueDictionary

import torch

from sparsebench.common.errors import InputError, Unsupported
from sparsebench.worker.quantisation import Int8

Kind = Literal["subm", "dilating", "floor", "transposed"]
Pooling = Literal["max", "average", "sum"]
PerAxis = Union[int, Tuple[int, ...]]


@dataclass(frozen=True)
class Geometry:
    """Output cell `o` sums `input[o * stride - padding + tap * spacing] @ weight[tap]`.

    subm        outputs the input's sites
    dilating    outputs every cell of the grid whose window holds an input
    floor       outputs the distinct floor(c / stride), whatever its kernel; needs no grid
    transposed  runs the sum backwards, and outputs the sites that entered the strided layer that made its input
    """

    kind: Kind
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...] = ()  # the spacing of its taps; empty if they are next to each other

    @property
    def dims(self) -> int:
        return len(self.kernel)

    @property
    def volume(self) -> int:
        return math.prod(self.kernel)

    @property
    def spacing(self) -> tuple[int, ...]:
        return self.dilation or (1,) * self.dims

    @property
    def extent(self) -> tuple[int, ...]:
        """The cells that the window spans."""
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.spacing))

    @property
    def taps(self) -> list[tuple[int, ...]]:
        """Each tap's cell in the window, in the order of the weights."""
        return list(itertools.product(*(range(0, extent, step) for extent, step in zip(self.extent, self.spacing))))

    @property
    def centred(self) -> bool:
        """Whether odd axes of the kernel are centred on the output's cell, and even ones start at it."""
        return self.padding == _centring(self.kernel, self.spacing)

    @property
    def pointwise(self) -> bool:
        """Whether the layer is a matrix product per row, and so needs no kernel map."""
        return self.kind == "subm" and self.volume == 1

    @property
    def basic(self) -> bool:
        """Whether every adapter of voxels takes it. The others need one that offers "any geometry"."""
        if self.dilation:
            return False
        if self.kind == "subm":
            return self.centred and self.volume % 2 == 1
        if self.kind == "dilating":
            return all(p < k for k, p in zip(self.kernel, self.padding))
        return self.kernel == self.stride and max(self.stride) == 2 and not any(self.padding)

    def shape_after(self, shape: Sequence[int]) -> tuple[int, ...]:
        """The grid that a convolution of this geometry outputs."""
        axes = zip(shape, self.extent, self.stride, self.padding)
        return tuple((n + 2 * p - extent) // s + 1 for n, extent, s, p in axes)

    def __str__(self) -> str:
        def axes(values: tuple[int, ...]) -> str:
            return str(values[0]) if len(set(values)) == 1 else "x".join(map(str, values))

        words = [self.kind, f"k{axes(self.kernel)}"]
        if self.kind == "dilating" or not self.basic:
            words += [f"s{axes(self.stride)}", f"p{axes(self.padding)}"]
        if self.dilation:
            words.append(f"d{axes(self.dilation)}")
        return " ".join(words)


def _centring(kernel: tuple[int, ...], spacing: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(k // 2 * d if k % 2 else 0 for k, d in zip(kernel, spacing))


def _per_axis(what: str, value: PerAxis, dims: int, least: int) -> tuple[int, ...]:
    values = (value,) * dims if isinstance(value, int) else tuple(value)
    if len(values) != dims:
        raise InputError(f"{what} {value} must be one number or {dims}, one for each axis")
    if min(values) < least:
        raise InputError(f"{what} {value} must be at least {least}")
    return values


def _geometry(
    kind: Kind, dims: int, kernel: PerAxis, stride: PerAxis, padding: PerAxis | None, dilation: PerAxis
) -> Geometry:
    sizes, strides = _per_axis("kernel", kernel, dims, 1), _per_axis("stride", stride, dims, 1)
    spacing = tuple(d if k > 1 else 1 for k, d in zip(sizes, _per_axis("dilation", dilation, dims, 1)))
    paddings = _centring(sizes, spacing) if padding is None else _per_axis("padding", padding, dims, 0)
    return Geometry(kind, sizes, strides, paddings, spacing if max(spacing) > 1 else ())


def subm(kernel: PerAxis = 3, dims: int = 3, dilation: PerAxis = 1, padding: PerAxis | None = None) -> Geometry:
    """Without `padding` the kernel is `centred`."""
    geometry = _geometry("subm", dims, kernel, 1, padding, dilation)
    if any(p >= extent for p, extent in zip(geometry.padding, geometry.extent)):
        raise InputError(f"a submanifold layer of kernel {kernel} cannot have a padding of {padding}")
    return geometry


def dilating(
    kernel: PerAxis = 3, stride: PerAxis = 2, padding: PerAxis = 1, dims: int = 3, dilation: PerAxis = 1
) -> Geometry:
    return _geometry("dilating", dims, kernel, stride, padding, dilation)


def floor(
    dims: int = 3,
    stride: PerAxis = 2,
    kernel: PerAxis | None = None,
    padding: PerAxis | None = None,
    dilation: PerAxis = 1,
) -> Geometry:
    """An axis with a stride of 1, such as time, is left as it is.

    Without `kernel`, the window is the cells that share an output site. With it and no `padding`, it is `centred`.
    """
    if kernel is None:
        kernel, padding = stride, padding or 0
    geometry = _geometry("floor", dims, kernel, stride, padding, dilation)
    if max(geometry.stride) == 1:
        raise InputError("a floor or transposed layer needs a stride above 1 on some axis")
    return geometry


def transposed(
    dims: int = 3,
    stride: PerAxis = 2,
    kernel: PerAxis | None = None,
    padding: PerAxis | None = None,
    dilation: PerAxis = 1,
) -> Geometry:
    return inverse(floor(dims, stride, kernel, padding, dilation))


def inverse(geometry: Geometry) -> Geometry:
    """The layer that joins the same sites as a floor or dilating one, the other way round."""
    return replace(geometry, kind="transposed")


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
    coarsest: tuple[int, ...] | None = None  # a root may state a multiple of its floor levels' strides
    floors: WeakValueDictionary[tuple[int, ...], Level] = field(default_factory=WeakValueDictionary, init=False)

    @property
    def root(self) -> Level:
        return self if self.parent is None else self.parent.root

    def after(self, name: str, geometry: Geometry, any_geometry: bool = True) -> Level:
        """The level that a layer outputs when it reads this one.

        With `any_geometry`, floor layers of one stride share their level, so that their outputs can be added, and a
        transposed layer may follow any layer of its stride.
        """
        if geometry.dims != len(self.stride):
            raise InputError(f"{name} is a {geometry.dims}D layer but its input is {len(self.stride)}D")
        if geometry.kind == "subm":
            return self
        if geometry.kind == "transposed":
            if self.parent is None or self.made_by is None or self.made_by.stride != geometry.stride:
                raise InputError(f"{name} is transposed, so its input must come from a layer of the same stride")
            if not any_geometry and self.made_by != replace(geometry, kind="floor"):
                raise not_offered(name, f"{geometry} after {self.made_by}")
            return self.parent
        shared = any_geometry and geometry.kind == "floor"
        if shared and (level := self.floors.get(geometry.stride)):
            return level
        stride = tuple(a * b for a, b in zip(self.stride, geometry.stride))
        level = Level(name, self.batch_size, self._shape_after(name, geometry), stride, self, geometry)
        if shared:
            self.floors[geometry.stride] = level
        return level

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


def not_offered(name: str, layer: str) -> Unsupported:
    return Unsupported(f'{name} is {layer}, and this engine\'s adapter does not list "any geometry" in its `offers`')
