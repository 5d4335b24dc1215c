"""MinkowskiEngine's layers with a kernel: convolutions and local pools."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import torch
from torch import nn

from sparsebench.common.errors import InputError
from sparsebench.worker.dropin.api import NotCovered, refused
from sparsebench.worker.dropin.bridges import across, in_place, mirrored
from sparsebench.worker.dropin.features import plain
from sparsebench.worker.dropin.layers import SparseLayer, convolve, pool
from sparsebench.worker.dropin.minkowski.manager import CoordinateMapKey
from sparsebench.worker.dropin.minkowski.options import PACKAGE, KernelGenerator, RegionType
from sparsebench.worker.dropin.minkowski.tensors import SparseTensor
from sparsebench.worker.dropin.rows import Rows
from sparsebench.worker.geometry import Geometry, Pooling, floor, inverse, subm
from sparsebench.worker.sites import find_sites


class MinkowskiModuleBase(nn.Module):
    pass


class Windowed(MinkowskiModuleBase, SparseLayer):
    """The engine finds a layer's output sites by their key, and makes them only if the key is new."""

    package = PACKAGE
    is_transpose = False
    linear = True  # so that a site with zeros is as good as none

    def __init__(self, generator: KernelGenerator) -> None:
        super().__init__()
        self.kernel_generator, self.dimension = generator, generator.dimension

    def _window(self) -> Geometry:
        """Of the layer run forwards."""
        generator = self.kernel_generator
        kernel, stride, dilation = map(
            tuple, (generator.kernel_size, generator.kernel_stride, generator.kernel_dilation)
        )
        if max(stride) == 1:
            return subm(kernel, self.dimension, dilation)
        return floor(self.dimension, stride, kernel, dilation=dilation)

    def geometries(self) -> list[Geometry]:
        return [self._geometry(self._window())]

    def _geometry(self, window: Geometry) -> Geometry:
        if not self.is_transpose:
            return window
        return in_place(window, backwards=True) if window.kind == "subm" else inverse(window)

    def _run(self, geometry: Geometry, rows: Rows, feats: torch.Tensor) -> tuple[Rows, torch.Tensor]:
        raise NotImplementedError

    def forward(self, input: SparseTensor, coordinates: Any = None) -> SparseTensor:
        self._check(input)
        window, manager, source = self._window(), input.coordinate_manager, input.rows
        key = self._output_key(input, window, coordinates)
        if key not in manager.rows and coordinates is None:
            if self.is_transpose:
                raise NotCovered(f"{self._name} that generates sites", f"none exist at the stride {list(key.stride)}")
            manager.rows[key], feats = self._run(window, source, input.F)
            return input.on(key, feats)
        target = manager.rows_at(key)
        fine, coarse = (target, source) if self.is_transpose else (source, target)
        if window.kind == "subm":
            joined = fine is coarse
        else:
            joined = coarse.level.stride == _times(fine.level.stride, window.stride) and coarse.parent is fine
        if joined:
            return input.on(key, self._run(self._geometry(window), source, input.F)[1])
        if self.linear:
            return input.on(key, across(self._run, window, self.is_transpose, source, input.F, target))
        made, feats = self._run(window, source, input.F)
        places = find_sites(made.coords, target.coords)
        if made.level.stride != target.level.stride or bool((places < 0).any()):
            raise NotCovered(f"{self._name} onto sites that its input does not give")
        return input.on(key, plain(feats)[places])

    @property
    def _name(self) -> str:
        own = next(kind for kind in type(self).__mro__ if kind.__module__ == __name__)
        return f"{PACKAGE}.{own.__name__}"

    def _check(self, input: SparseTensor) -> None:
        if not isinstance(input, SparseTensor):
            raise InputError(f"{self._name} takes a SparseTensor, not a {type(input).__name__}")
        if self.kernel_generator.expand_coordinates:
            raise NotCovered(f"{self._name}(expand_coordinates=True)")
        if self.kernel_generator.region_type != RegionType.HYPER_CUBE:
            raise NotCovered(f"{self._name} with RegionType.HYPER_CROSS", "builds of 0.5.4 differ in its taps")
        if input.pooled:
            raise NotCovered(f"{self._name} with a kernel, after global pooling")

    def _output_key(self, input: SparseTensor, window: Geometry, coordinates: Any) -> CoordinateMapKey:
        key = input.coordinate_key
        if isinstance(coordinates, torch.Tensor):
            raise NotCovered(f"{self._name} onto a tensor of coordinates", "give it a SparseTensor or its key")
        if coordinates is not None:
            return coordinates.coordinate_key if isinstance(coordinates, SparseTensor) else coordinates
        if not self.is_transpose:
            return CoordinateMapKey(_times(key.stride, window.stride), key.name)
        if any(own % step for own, step in zip(key.stride, window.stride)):
            raise InputError(f"{self._name} of stride {list(window.stride)} reads the stride {list(key.stride)}")
        return CoordinateMapKey(tuple(own // step for own, step in zip(key.stride, window.stride)))


def _times(stride: tuple[int, ...], steps: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(own * step for own, step in zip(stride, steps))


class MinkowskiConvolutionBase(Windowed):
    weight_name = "kernel"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        convolution_mode: Any = None,
        dimension: int = -1,
    ) -> None:
        super().__init__(kernel_generator or KernelGenerator(kernel_size, stride, dilation, dimension=dimension))
        self.kernel_generator.expand_coordinates = expand_coordinates
        self.in_channels, self.out_channels = in_channels, out_channels
        taps = self.kernel_generator.kernel_volume
        self.use_mm = taps == 1 and max(self.kernel_generator.kernel_stride) == 1
        self.kernel = nn.Parameter(torch.empty(*([] if self.use_mm else [taps]), in_channels, out_channels))
        self.bias = nn.Parameter(torch.empty(1, out_channels)) if bias else None
        self.reset_parameters(self.is_transpose)

    def reset_parameters(self, is_transpose: bool = False) -> None:
        channels = self.out_channels if is_transpose else self.in_channels
        bound = 1 / math.sqrt(channels * self.kernel_generator.kernel_volume)
        for values in (self.kernel, self.bias):
            if values is not None:
                values.data.uniform_(-bound, bound)

    def forward(self, input: SparseTensor, coordinates: Any = None) -> SparseTensor:
        if not self.use_mm or not isinstance(input, SparseTensor):
            return super().forward(input, coordinates)
        if input.pooled:
            product = input.F @ self.kernel
            return input.holding(product if self.bias is None else product + self.bias)
        return input.holding(self._run(self._window(), input.rows, input.F)[1])

    def _run(self, geometry: Geometry, rows: Rows, feats: torch.Tensor) -> tuple[Rows, torch.Tensor]:
        mirror = self.is_transpose and geometry.kind == "subm"

        def lay_out(kernel: torch.Tensor) -> torch.Tensor:
            weight = _in_torch_layout(kernel, self.kernel_generator.kernel_size)
            return mirrored(weight) if mirror else weight

        return convolve(self, geometry, rows, feats, self.kernel, self.bias, lay_out)


def _in_torch_layout(kernel: torch.Tensor, sizes: list[int]) -> torch.Tensor:
    """From (tap, in, out), where the first axis runs fastest."""
    return kernel.reshape(*reversed(sizes), *kernel.shape[-2:]).permute(*reversed(range(len(sizes) + 2)))


class MinkowskiConvolution(MinkowskiConvolutionBase):
    pass


class MinkowskiConvolutionTranspose(MinkowskiConvolutionBase):
    is_transpose = True


class MinkowskiGenerativeConvolutionTranspose(MinkowskiConvolutionBase):
    """It has its weights, so that a checkpoint loads and the refusal names the line that runs it."""

    is_transpose = True
    forward = refused(f"{PACKAGE}.MinkowskiGenerativeConvolutionTranspose")

    def geometries(self) -> list[Geometry]:
        return []


class MinkowskiChannelwiseConvolution(MinkowskiModuleBase):
    """Likewise. No engine-neutral layer has groups."""

    def __init__(
        self,
        in_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        dimension: int = -1,
    ) -> None:
        super().__init__()
        taps = (kernel_generator or KernelGenerator(kernel_size, stride, dilation, dimension=dimension)).kernel_volume
        self.kernel = nn.Parameter(torch.zeros(taps, in_channels))
        self.bias = nn.Parameter(torch.zeros(1, in_channels)) if bias else None

    forward = refused(f"{PACKAGE}.MinkowskiChannelwiseConvolution")


class MinkowskiPoolingBase(Windowed):
    how: ClassVar[Pooling]

    def __init__(
        self,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        kernel_generator: KernelGenerator | None = None,
        dimension: int = -1,
    ) -> None:
        super().__init__(kernel_generator or KernelGenerator(kernel_size, stride, dilation, dimension=dimension))
        self.linear = self.how == "sum"

    def _window(self) -> Geometry:
        """Where kernel and stride are equal it pools whole cells, although a convolution would centre an odd kernel."""
        window = super()._window()
        return (
            floor(self.dimension, window.stride)
            if window.kind == "floor" and window.kernel == window.stride
            else window
        )

    def _run(self, geometry: Geometry, rows: Rows, feats: torch.Tensor) -> tuple[Rows, torch.Tensor]:
        return pool(self, geometry, self.how, rows, feats)


class MinkowskiAvgPooling(MinkowskiPoolingBase):
    how = "average"


class MinkowskiSumPooling(MinkowskiPoolingBase):
    how = "sum"


class MinkowskiMaxPooling(MinkowskiPoolingBase):
    how = "max"

    def _check(self, input: SparseTensor) -> None:
        super()._check(input)
        window = self._window()
        axes = zip(window.kernel, window.stride, window.padding, window.spacing)
        if any(stride > 1 and (size - before < stride or spacing > 1) for size, stride, before, spacing in axes):
            raise NotCovered(f"{self._name} with a window that can be empty", "the engine outputs -3.4e38 there")


class MinkowskiPoolingTranspose(MinkowskiPoolingBase):
    is_transpose = True
    how = "sum"

    def __init__(
        self,
        kernel_size: Any,
        stride: Any,
        dilation: Any = 1,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        dimension: int = -1,
    ) -> None:
        super().__init__(kernel_size, stride, dilation, kernel_generator, dimension)
        self.kernel_generator.expand_coordinates |= expand_coordinates
