"""The engine-neutral layers that backbones are written in."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Callable, ClassVar, Mapping

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from sparsebench.common.precisions import INT8
from sparsebench.worker.adapter import ANY_GEOMETRY, Adapter, Compute
from sparsebench.worker.geometry import DenseLayer, Geometry, Layer, not_offered, subm
from sparsebench.worker.naming import Naming
from sparsebench.worker.quantisation import Int8, quantise
from sparsebench.worker.tensor import SparseTensor

BAND_ROWS = 16


@dataclass(frozen=True)
class Norm:
    """A BatchNorm after a convolution, under its name in the authors' checkpoint."""

    name: str
    eps: float = 1e-5


class Unit(nn.Module):
    """A linear map with its optional bias, norm and ReLU. `name` is its name in the authors' checkpoint."""

    sparse: ClassVar[bool] = False  # whether checkpoints hold its weight in a sparse engine's layout
    seed_gain, seed_bias = 1.0, 0.0  # the scale of its seeded weights, and the middle of its seeded bias
    learns = False  # set for a training step, which keeps the weight as `learned` and asks for its gradient
    int8: Int8 | None = None  # once it is bound, if it is an int8 layer
    learned: torch.Tensor
    layer_weight: torch.Tensor
    layer_bias: torch.Tensor | None

    def __init__(self, name: str, shape: tuple[int, ...], norm: Norm | None, bias: bool, relu: bool) -> None:
        super().__init__()
        self.name, self.norm_spec, self.relu = name, norm, relu
        self.out_channels, self.in_channels, *self.kernel = shape
        self.weight = nn.Parameter(torch.empty(shape))
        self.bias = nn.Parameter(torch.empty(shape[0])) if bias else None
        self.norm = nn.BatchNorm1d(shape[0], eps=norm.eps) if norm else None

    def bind(self, adapter: Adapter) -> None:
        """Fold the norm into the weights, in float64 and for every engine alike, and drop the originals."""
        weight = self.weight.detach().double()
        bias = None if self.bias is None else self.bias.detach().double()
        if self.norm is not None:
            norm = {name: value.double() for name, value in self.norm.state_dict().items()}
            scale = norm["weight"] / torch.sqrt(norm["running_var"] + self.norm.eps)
            weight *= scale.reshape(-1, *[1] * (weight.dim() - 1))
            bias = ((0 if bias is None else bias) - norm["running_mean"]) * scale + norm["bias"]
        del self.weight, self.bias, self.norm
        weight = weight.to(adapter.device, adapter.dtype)
        if self.learns:
            self.learned = weight.requires_grad_()
        self._bind(adapter, weight, None if bias is None else bias.to(adapter.device, adapter.dtype))

    def _bind(self, adapter: Adapter, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        vars(self).update(layer_weight=weight, layer_bias=bias)  # or torch would register a parameter a second time

    def quantised(self, adapter: Adapter, weight: torch.Tensor) -> Int8 | None:
        """None for a wide layer."""
        if adapter.precision != INT8:
            return None
        assert adapter.calibration is not None, "a network in int8 must be calibrated first"
        scales = adapter.calibration.layers.get(self.name)
        return None if scales is None else Int8.of(weight, scales)


class SparseConv(Unit):
    """A sparse convolution, then its norm, the residual if one is given, and ReLU."""

    sparse = True
    compute: Compute

    def __init__(
        self,
        name: str,
        geometry: Geometry,
        in_channels: int,
        out_channels: int,
        norm: Norm | None = None,
        bias: bool = False,
        relu: bool = True,
    ) -> None:
        super().__init__(name, (out_channels, in_channels, *geometry.kernel), norm, bias, relu)
        self.geometry = geometry

    def _bind(self, adapter: Adapter, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        if not self.geometry.basic and ANY_GEOMETRY not in adapter.offers:
            raise not_offered(self.name, str(self.geometry))
        if weight.requires_grad:  # even as a part of another unit's
            self.learned = weight
        self.int8 = self.quantised(adapter, weight)
        self.compute = adapter.unit(Layer(self.name, self.geometry, weight, bias, self.relu, self.int8))

    def forward(self, x: SparseTensor, residual: SparseTensor | None = None) -> SparseTensor:
        target = x.level.after(self.name, self.geometry, ANY_GEOMETRY in x.within.adapter.offers)
        int8 = self.int8
        of_input, of_residual, of_output = (int8.input, int8.residual, int8.output) if int8 else (None, None, None)
        added = None if residual is None else residual.feats_on(target, of_residual)
        y = self.compute(x.data_at(of_input), x.level, target, added)
        return SparseTensor(y, target, x.within, of_output)


class DenseUnit(Unit):
    """An ordinary 2D convolution. torch computes it, unless the engine has a kernel of its own."""

    transposed: ClassVar[bool] = False
    stride: int
    padding = 0
    compute: Callable[[torch.Tensor], torch.Tensor] | None

    def _bind(self, adapter: Adapter, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        self.int8 = self.quantised(adapter, weight)
        layer = DenseLayer(self.name, weight, bias, self.relu, self.stride, self.padding, self.transposed, self.int8)
        self.compute = None if weight.requires_grad else adapter.dense_convolution(layer)
        if self.compute is not None:
            adapter.dense_layers.add(self.name)
            weight = weight.new_empty(0)
        elif self.int8 is not None:
            weight = self.int8.weight.to(weight)
        if self.transposed and self.compute is None:
            weight = adapter.parameter(weight.transpose(0, 1).contiguous())
        super()._bind(adapter, weight, bias)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.compute is not None:
            return self.compute(x)
        if self.int8 is None:
            y = self._convolve(x, self.layer_bias)
        else:
            y = self._convolve(quantise(x, self.int8.input).to(x.dtype), None)
            y *= self.int8.multipliers[:, None, None]
            if self.layer_bias is not None:
                y += self.layer_bias[:, None, None]
        return y.relu_() if self.relu else y

    def _convolve(self, x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        raise NotImplementedError


class DenseConv(DenseUnit):
    """An ordinary 2D convolution, padded to keep the grid at stride 1."""

    def __init__(
        self,
        name: str,
        in_channels: int,
        out_channels: int,
        norm: Norm | None,
        kernel: int = 3,
        stride: int = 1,
        bias: bool = False,
        relu: bool = True,
    ) -> None:
        super().__init__(name, (out_channels, in_channels, kernel, kernel), norm, bias, relu)
        self.stride, self.padding = stride, kernel // 2

    def _convolve(self, x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        if x.dtype == torch.float64:
            return self._in_bands(x, bias)
        return functional.conv2d(x, self.layer_weight, bias, self.stride, self.padding)

    def _in_bands(self, x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        """In float64 torch unfolds its whole input, which for a long-range grid takes tens of gigabytes."""
        x, step = functional.pad(x, (self.padding,) * 4), BAND_ROWS * self.stride
        tops = range(0, x.shape[2] - self.kernel[0] + 1, step)
        bands = (x[:, :, top : top + step - self.stride + self.kernel[0]] for top in tops)
        return torch.cat([functional.conv2d(one, self.layer_weight, bias, self.stride) for one in bands], 2)


class DenseUp(DenseUnit):
    """An ordinary 2D transposed convolution whose kernel equals its stride, then its norm and ReLU."""

    transposed = True

    def __init__(self, name: str, in_channels: int, out_channels: int, norm: Norm | None, stride: int = 2) -> None:
        super().__init__(name, (out_channels, in_channels, stride, stride), norm, bias=False, relu=True)
        self.stride, self.kernel = stride, [1, 1]  # each output cell meets one tap

    def _convolve(self, x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        return functional.conv_transpose2d(x, self.layer_weight, bias, self.stride)


class Linear(Unit):
    """A linear map of each row of a plain matrix."""

    def __init__(
        self,
        name: str,
        in_channels: int,
        out_channels: int,
        norm: Norm | None = None,
        bias: bool = False,
        relu: bool = True,
    ) -> None:
        super().__init__(name, (out_channels, in_channels), norm, bias, relu)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = functional.linear(x.to(self.layer_weight.dtype), self.layer_weight, self.layer_bias)
        return y.relu_() if self.relu else y


@dataclass(frozen=True)
class BlockStyle:
    """How one code base builds its residual blocks and names their parts."""

    names: tuple[str, str, str, str]  # convolution, norm, convolution, norm
    eps: float
    bias: bool
    dims: int = 3
    shortcut: tuple[str, str] = ("downsample.0", "downsample.1")
    convolution: Callable[..., Unit] = SparseConv  # builds the two 3-wide layers, from SparseConv's arguments


class Residual(nn.Module):
    """Two submanifold convolutions and a shortcut, which is a 1x1 convolution where the width changes."""

    def __init__(self, name: str, in_channels: int, out_channels: int, style: BlockStyle) -> None:
        super().__init__()

        def conv(names: tuple[str, ...], kernel: int, channels: int, bias: bool, relu: bool) -> Unit:
            norm, make = Norm(f"{name}.{names[1]}", style.eps), style.convolution if kernel > 1 else SparseConv
            return make(f"{name}.{names[0]}", subm(kernel, style.dims), channels, out_channels, norm, bias, relu)

        self.first = conv(style.names[:2], 3, in_channels, style.bias, True)
        self.second = conv(style.names[2:], 3, out_channels, style.bias, True)
        self.shortcut = None if in_channels == out_channels else conv(style.shortcut, 1, in_channels, False, False)

    def forward(self, x: SparseTensor) -> SparseTensor:
        return self.second(self.first(x), x if self.shortcut is None else self.shortcut(x))


def residuals(
    name: str, in_channels: int, out_channels: int, count: int, style: BlockStyle, first: int = 0
) -> nn.Sequential:
    """`count` blocks named NAME.first onward; the first one changes the width."""
    widths = [in_channels] + [out_channels] * (count - 1)
    return nn.Sequential(
        *(Residual(f"{name}.{first + i}", width, out_channels, style) for i, width in enumerate(widths))
    )


class Backbone(nn.Module):
    """A network. Its constructor takes the workload's `VoxelSpec`, then the keys of its `network` section.

    `forward` takes a SparseTensor and returns the named outputs that a deployment would read.
    """

    checkpoint_style = "spconv"  # or "minkowski" or "torchsparse": the layout of the authors' checkpoints
    known_checkpoints: ClassVar[Mapping[str, str]] = {}  # a pattern for an entry's name: what holds such an entry
    unused_entries: tuple[str, ...] = ()  # beginnings of names that a checkpoint may hold to no purpose
    parts: tuple[str, ...] = ()  # stages to time apart, in order; `forward` calls `end_part` after each

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.in_channels = in_channels
        # Optional: (point features, each point's row, site coordinates) -> a row of features per site.
        self.point_encoder: Callable[[torch.Tensor, torch.Tensor, torch.Tensor], Any] | None = None
        self.end_part: Callable[[], None] = lambda: None

    def other_namings(self) -> list[Naming]:
        """Other code bases, or other engines of the authors', whose checkpoints hold this network."""
        return []

    def check_variant(self, stored: Mapping[str, np.ndarray]) -> None:
        """Raise InputError if a checkpoint's entries fit several variants, and the workload does not say which."""


def units(module: nn.Module) -> list[Unit]:
    """A unit may turn into several when it is bound; from then on, those count in its place."""
    found = [unit for unit in module.modules() if isinstance(unit, Unit)]
    return [unit for unit in found if not any(isinstance(child, Unit) for child in unit.children())]


def nest(module: nn.Module, prefix: str) -> None:
    """Rename a module's units as a checkpoint does that holds it under `prefix`."""
    for unit in units(module):
        unit.name = f"{prefix}.{unit.name}"
        unit.norm_spec = unit.norm_spec and replace(unit.norm_spec, name=f"{prefix}.{unit.norm_spec.name}")
