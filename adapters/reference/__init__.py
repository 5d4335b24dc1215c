"""The oracle: convolution, on voxels or on points, as gather, multiply and scatter in plain torch. Never tuned."""

from __future__ import annotations

import itertools
from typing import ClassVar, ContextManager, Iterator

import torch

from sparsebench.worker.adapter import ANY_GEOMETRY, Convolve
from sparsebench.worker.clocks import MapClock
from sparsebench.worker.geometry import Geometry, Layer, Level, Pooling

from . import on_points
from .site_index import SiteIndex


class Reference(on_points.OnPoints):
    """Its tensor is the feature matrix alone; sites and kernel maps are kept on the level."""

    offers: ClassVar = ("voxels", ANY_GEOMETRY, "points")
    trains_on: ClassVar = ("cpu", "cuda")
    precisions: ClassVar = {
        "cpu": ("fp64", "fp32", "fp16", "bf16", "int8"),
        "cuda": ("fp64", "fp32", "tf32", "fp16", "bf16", "int8"),
    }

    def convolution(self, layer: Layer) -> Convolve:
        geometry = layer.geometry
        weight = layer.weight if layer.int8 is None else layer.int8.weight.double()  # in which its sums are exact
        weights = self.parameter(weight.flatten(2).permute(2, 1, 0).contiguous())  # (tap, in, out)
        if geometry.pointwise:
            return lambda x, source, target: x.to(weights.dtype) @ weights[0]

        def convolve(x: torch.Tensor, source: Level, target: Level) -> torch.Tensor:
            taps, x = self._taps(geometry, source, target), x.to(weights.dtype)
            y = x.new_zeros((len(target.state["sites"]), weights.shape[2]))
            for weight, (reads, writes) in zip(weights, taps):
                y.index_add_(0, writes, x[reads] @ weight)
            return y

        return convolve

    def pooling(self, name: str, geometry: Geometry, how: Pooling) -> Convolve:
        def pool(x: torch.Tensor, source: Level, target: Level) -> torch.Tensor:
            taps = self._taps(geometry, source, target)
            y = x.new_zeros((len(target.state["sites"]), x.shape[1]))
            counts = x.new_zeros((len(y), 1))
            for reads, writes in taps:
                if how == "max":
                    y[writes] = torch.where(counts[writes] == 0, x[reads], torch.maximum(y[writes], x[reads]))
                else:
                    y[writes] += x[reads]
                counts[writes] += 1
            return y / counts.clamp(min=1) if how == "average" else y

        return pool

    def _taps(self, geometry: Geometry, source: Level, target: Level) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """For each tap, the rows that it reads and the rows that it writes."""
        backwards = geometry.kind == "transposed"
        fine, coarse = (target, source) if backwards else (source, target)
        key = (geometry.kernel, geometry.stride, geometry.padding, geometry.dilation, fine is coarse)
        if key not in coarse.state:
            coarse.state[key] = self.kernel_map(geometry, fine, coarse)
        return [(writes, reads) for reads, writes in coarse.state[key]] if backwards else coarse.state[key]

    def kernel_map(self, geometry: Geometry, fine: Level, coarse: Level) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """For each tap, the rows of `fine` and the rows of `coarse` that it joins."""
        sites = fine.state["sites"]
        stride = sites.new_tensor((1, *geometry.stride))
        if "sites" not in coarse.state:
            coarse.state["sites"] = _output_sites(sites, geometry, coarse.shape)
        find = SiteIndex(sites)
        return [find(coarse.state["sites"] * stride + offset) for offset in _offsets(geometry, sites)]

    def watch_maps(self, clock: MapClock) -> ContextManager[None]:
        return clock.wrapping(self, "kernel_map")


def _offsets(geometry: Geometry, like: torch.Tensor) -> Iterator[torch.Tensor]:
    for tap in itertools.product(*map(range, geometry.kernel)):
        yield like.new_tensor([0] + [t * d - p for t, d, p in zip(tap, geometry.spacing, geometry.padding)])


def _output_sites(sites: torch.Tensor, geometry: Geometry, shape: tuple[int, ...] | None) -> torch.Tensor:
    stride = sites.new_tensor((1, *geometry.stride))
    if geometry.kind == "floor":
        return SiteIndex(torch.div(sites, stride, rounding_mode="floor")).distinct()
    shifted = [sites - offset for offset in _offsets(geometry, sites)]
    cells = torch.cat([part[(part % stride == 0).all(1)] for part in shifted])
    cells = torch.div(cells, stride, rounding_mode="floor")
    if shape is not None:
        cells = cells[((cells[:, 1:] >= 0) & (cells[:, 1:] < cells.new_tensor(shape))).all(1)]
    return SiteIndex(cells).distinct()
