"""TorchSparse's convolution. Its sites and taps depend on the release, and in 2.1 on the kernel-map mode.

Both releases accept a dilation, and build their kernel maps without it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Callable, Tuple

import torch
from torch import nn

from sparsebench.common.errors import InputError
from sparsebench.worker.dropin.api import NotCovered
from sparsebench.worker.dropin.bridges import across, in_place, mirrored
from sparsebench.worker.dropin.layers import SparseLayer, convolve
from sparsebench.worker.dropin.rows import Rows
from sparsebench.worker.dropin.torchsparse.release import NEW, OLD, PACKAGE, release
from sparsebench.worker.dropin.torchsparse.tensors import Sites, SparseTensor, make_ntuple
from sparsebench.worker.geometry import Geometry, dilating, floor, inverse, subm
from sparsebench.worker.sites import dilated_sites, floor_div

Axes = Tuple[int, ...]
Run = Callable[[Geometry, Rows, torch.Tensor], Tuple[Rows, torch.Tensor]]


@dataclass(frozen=True)
class Step:
    """The strided layer that made some sites, for a transposed layer to undo."""

    geometry: Geometry
    entered: Sites
    spatial_range: tuple[int, ...] | None


def _centred(kernel: Axes) -> Axes:
    return tuple((size - 1) // 2 for size in kernel)


def _geometry(kernel: Axes, stride: Axes, padding: Axes, config: dict[str, Any], bounded: bool) -> Geometry:
    """`bounded` says whether the input has a spatial range."""
    on_the_fly = config["kmap_mode"] != "hashmap"
    layer = f"a kernel of {list(kernel)} with a stride of {list(stride)}"
    if max(stride) == 1:
        if math.prod(kernel) % 2 == 0 and max(kernel) > 2 and release().needed_for(layer) == NEW and on_the_fly:
            return subm(kernel, padding=0)
        return subm(kernel, padding=_centred(kernel))
    # Given no range, 2.1's default mode takes one from the cloud, and can lose its last plane. That is not copied.
    if kernel == stride and max(stride) == 2 and not any(padding) and not (bounded and on_the_fly):
        return floor(3, stride)
    new = release().needed_for(layer) == NEW
    if new and on_the_fly:
        return dilating(kernel, stride, padding)
    if all(step in (1, size) for size, step in zip(kernel, stride)) or (new and config["downsample_mode"] != "spconv"):
        return floor(3, stride, kernel, _centred(kernel))
    if new and padding != _centred(kernel):
        raise NotCovered(f"{layer} and a padding of {list(padding)} in {PACKAGE}'s hashmap mode")
    return dilating(kernel, stride, _centred(kernel))


def _forwards(run: Run, geometry: Geometry, padding: Axes, x: SparseTensor) -> SparseTensor:
    rows = x.sites.rows
    if geometry.kind == "subm":
        return x.holding(run(geometry, rows, x.feats)[1])
    if geometry.kind == "floor":
        rows, feats = run(geometry, rows, x.feats)
    elif release().known == NEW:
        rows, feats = run(geometry, _on_grid(rows, x.spatial_range), x.feats)
    else:
        source, rows = rows, _dilated_within_cloud(rows, geometry)
        feats = across(run, geometry, False, source, x.feats, rows)
    spatial_range = x.spatial_range
    if spatial_range is not None:
        spatial_range = (spatial_range[0], *replace(geometry, padding=padding).shape_after(spatial_range[1:]))
    return SparseTensor(feats, Sites(rows, Step(geometry, x.sites, x.spatial_range)), rows.level.stride, spatial_range)


def _on_grid(rows: Rows, spatial_range: tuple[int, ...] | None) -> Rows:
    """2.1's grid starts at zero. Without a range, it ends where the cloud does."""
    shape = tuple(spatial_range[1:] if spatial_range else (rows.coords[:, 1:].amax(0) + 1).tolist())
    return rows if shape == rows.level.shape else Rows.of(rows.coords, rows.level.batch_size, shape, rows.level.stride)


def _dilated_within_cloud(rows: Rows, geometry: Geometry) -> Rows:
    """1.4 has no grid. It adds its taps to the sites, and keeps those that do not lie below the cloud's minimum."""
    coords, steps = rows.coords, rows.coords.new_tensor([1, *geometry.stride])
    low, high = torch.aminmax(coords, dim=0)
    start = floor_div(low, steps)
    shape = floor_div(high, steps)[1:] - start[1:] + coords.new_tensor(geometry.kernel)
    reaching = replace(geometry, padding=in_place(geometry, backwards=True).padding)
    cells = dilated_sites(coords - start * steps, reaching, tuple(shape.tolist())) + start
    stride = [own * step for own, step in zip(rows.level.stride, geometry.stride)]
    return Rows.of(cells[(cells * steps >= low).all(1)], rows.level.batch_size, None, stride)


def _backwards(run: Run, kernel: Axes, stride: Axes, x: SparseTensor) -> SparseTensor:
    rows, step = x.sites.rows, x.sites.made_by
    if step is None or (step.geometry.kernel, step.geometry.stride) != (kernel, stride):
        raise InputError(
            f"a transposed {PACKAGE} layer reuses the kernel map of the layer that made its input's sites, "
            f"which must have the same kernel {list(kernel)} and stride {list(stride)}"
        )
    target = step.entered.rows
    if rows.parent is None:
        feats = across(run, step.geometry, True, rows, x.feats, target)
    else:
        feats = run(inverse(step.geometry), rows, x.feats)[1]
    return SparseTensor(feats, step.entered, target.level.stride, step.spatial_range)


def _in_torch_layout(weight: torch.Tensor, kernel: Axes) -> torch.Tensor:
    """From (tap, in, out). The first axis runs fastest if the kernel's volume is odd, and the last if it is even."""
    if math.prod(kernel) % 2:
        return weight.reshape(*reversed(kernel), *weight.shape[-2:]).permute(4, 3, 2, 1, 0)
    return weight.reshape(*kernel, *weight.shape[-2:]).permute(4, 3, 0, 1, 2)


def _with_positionals(
    given: tuple[Any, ...], named: dict[str, Any], names: dict[str, str], call: str
) -> dict[str, Any]:
    """After `stride`, the releases take their arguments in different orders."""
    if not given:
        return named
    return {**dict(zip(names[release().needed_for(f"the order of {call}'s arguments")].split(), given)), **named}


def conv3d(
    input: SparseTensor,
    weight: torch.Tensor,
    kernel_size: Any,
    bias: torch.Tensor | None = None,
    stride: Any = 1,
    *given: Any,
    **named: Any,
) -> SparseTensor:
    names = {OLD: "dilation transposed", NEW: "padding dilation config transposed generative training"}
    return _convolve(None, input, weight, kernel_size, bias, stride, **_with_positionals(given, named, names, "conv3d"))


def _convolve(
    owner: nn.Module | None,
    x: SparseTensor,
    weight: torch.Tensor,
    kernel_size: Any,
    bias: torch.Tensor | None,
    stride: Any,
    padding: Any = 0,
    dilation: Any = 1,
    config: dict[str, Any] | None = None,
    transposed: bool = False,
    generative: bool = False,
    training: bool = False,
) -> SparseTensor:
    if generative:
        raise NotCovered(f"{PACKAGE}.nn.Conv3d(generative=True)")
    kernel, stride, padding = (make_ntuple(values, 3) for values in (kernel_size, stride, padding))

    def run(geometry: Geometry, rows: Rows, feats: torch.Tensor) -> tuple[Rows, torch.Tensor]:
        def lay_out(taps: torch.Tensor) -> torch.Tensor:
            laid_out = _in_torch_layout(taps, kernel)
            return mirrored(laid_out) if transposed and geometry.kind == "subm" else laid_out

        return convolve(owner, geometry, rows, feats, weight, bias, lay_out)

    if transposed and max(stride) > 1:
        return _backwards(run, kernel, stride, x)
    geometry = _geometry(kernel, stride, padding, release().config(config), x.spatial_range is not None)
    return _forwards(run, in_place(geometry, backwards=True) if transposed else geometry, padding, x)


class Conv3d(SparseLayer):
    package, weight_name = PACKAGE, "kernel"

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Any = 3, stride: Any = 1, *given: Any, **named: Any
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.stride = make_ntuple(kernel_size, 3), make_ntuple(stride, 3)
        self.kernel_volume = math.prod(self.kernel_size)
        names = {OLD: "dilation bias transposed", NEW: "padding dilation bias transposed generative config"}
        self._set_up(**_with_positionals(given, named, names, "Conv3d"))

    def _set_up(
        self,
        padding: Any = 0,
        dilation: Any = 1,
        bias: bool = False,
        transposed: bool = False,
        generative: bool = False,
        config: dict[str, Any] | None = None,
    ) -> None:
        axes = zip(self.kernel_size, self.stride, make_ntuple(padding, 3))
        self.padding = tuple(size // 2 if size % 2 and step == 1 else given for size, step, given in axes)
        self.dilation, self.transposed, self.generative, self._config = dilation, transposed, generative, config
        matrix = self.kernel_volume == 1 and (max(self.stride) == 1 or release().find() == OLD)
        taps = [] if matrix else [self.kernel_volume]
        self.kernel = nn.Parameter(torch.empty(*taps, self.in_channels, self.out_channels))
        self.bias = nn.Parameter(torch.empty(self.out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt((self.out_channels if self.transposed else self.in_channels) * self.kernel_volume)
        for values in (self.kernel, self.bias):
            if values is not None:
                values.data.uniform_(-bound, bound)

    def geometries(self) -> list[Geometry]:
        """A strided layer may turn out to dilate, which needs nothing in advance."""
        kernel, stride = self.kernel_size, self.stride
        if max(stride) == 1:
            return [subm(kernel, padding=_centred(kernel))]
        geometry = floor(3, stride, kernel, _centred(kernel))
        return [inverse(geometry) if self.transposed else geometry]

    def forward(self, input: SparseTensor) -> SparseTensor:
        options: dict[str, Any]
        options = {"config": self._config, "transposed": self.transposed, "generative": self.generative}
        return _convolve(self, input, self.kernel, self.kernel_size, self.bias, self.stride, self.padding, **options)
