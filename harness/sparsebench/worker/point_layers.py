"""The engine-neutral layers of networks on points. They take plain matrices, with a row for each point."""

from __future__ import annotations

from functools import cached_property
from typing import Any, cast

import torch
from torch import nn

from sparsebench.common.errors import InputError, Unsupported
from sparsebench.common.precisions import INT8
from sparsebench.common.voxels import VoxelSpec
from sparsebench.worker.adapter import Adapter
from sparsebench.worker.layers import Norm, Unit
from sparsebench.worker.point_adapter import STEPS, ConvolvePoints, PointAdapter, PointLayer, Points, Search
from sparsebench.worker.tensor import SparseTensor

LEAST_RADIUS, MOST_RADIUS = 2, 8  # in cells. Below 2, a coarser point might have no neighbour


def point_engine(adapter: Adapter) -> PointAdapter:
    if "points" not in adapter.offers:
        raise Unsupported("this network works on points and their radius neighbours, and the engine only on voxels")
    if adapter.precision == INT8:
        raise Unsupported("convolutions on points have no int8 form: they weight each neighbour by its distance")
    if torch.finfo(adapter.dtype).bits < 32:
        raise Unsupported(f"the points' positions are features, and {adapter.precision} would move them by whole cells")
    return cast(PointAdapter, adapter)


def cell_size(voxels: VoxelSpec) -> float:
    """Refuses voxels that do not give a point in each cubic cell."""
    if len(set(voxels.size)) > 1 or voxels.axes != "xyz" or tuple(voxels.features[:3]) != ("x", "y", "z"):
        raise InputError("voxels: a network on points needs one size, `axes: xyz`, and features that begin x, y, z")
    return voxels.size[0]


def split_points(x: SparseTensor, voxels: VoxelSpec) -> tuple[Points, torch.Tensor]:
    """The points that the first three features give, and the other features."""
    with x.within.adapter.map_work(new_map=False):
        cells, xyz = x.coords.long(), x.feats[:, :3].double()
        inside = (xyz - xyz.new_tensor((voxels.range or (0, 0, 0))[:3])) / cell_size(voxels) - cells[:, 1:]
        if ((inside - 0.5).abs() > 1).any():
            raise InputError("a site's first three features must be a position inside its own cell, in metres")
        positions = cells[:, 1:] * STEPS + (inside * STEPS).long().clamp(0, STEPS - 1)
    return Points(cells, positions), x.feats[:, 3:]


def subsample(adapter: Adapter, fine: Points) -> Points:
    """The barycentres on a grid of twice the cell size."""
    with adapter.map_work(new_map=False):
        return point_engine(adapter).subsample(fine)


def upsample(adapter: Adapter, feats: torch.Tensor, coarse: Points) -> torch.Tensor:
    """Each point of the next finer level copies the nearest of these."""
    assert coarse.finer is not None
    with adapter.map_work():
        rows = point_engine(adapter).nearest(coarse.finer, coarse)
    return feats[rows]


class Neighbours:
    """A search that the first layer to need it runs, and the others share."""

    def __init__(self, adapter: Adapter, search: Search) -> None:
        if not LEAST_RADIUS <= search.radius <= MOST_RADIUS:
            raise InputError(f"a neighbour radius is from {LEAST_RADIUS} to {MOST_RADIUS} cells, not {search.radius}")
        self.adapter, self.search = point_engine(adapter), search

    @cached_property
    def found(self) -> Any:
        with self.adapter.map_work():
            return self.adapter.search(self.search)

    def max_pool(self, feats: torch.Tensor) -> torch.Tensor:
        return self.adapter.max_pool(feats, self.found)


class PointConv(Unit):
    """A convolution with kernel points (see PointLayer), then its norm.

    `kernel_points` are in metres, as checkpoints hold them; `cell_m` is the supports' cell, and `extent` is in cells.
    """

    kernel_points: torch.Tensor
    convolve: ConvolvePoints

    def __init__(
        self,
        name: str,
        in_channels: int,
        out_channels: int,
        kernel_points: torch.Tensor,
        cell_m: float,
        extent: float,
        norm: Norm | None = None,
    ) -> None:
        super().__init__(name, (out_channels, in_channels, len(kernel_points)), norm, bias=False, relu=False)
        self.cell_m, self.extent = cell_m, extent
        self.spread = float(kernel_points.norm())
        self.register_buffer("kernel_points", kernel_points)
        # Until it is bound, the weight has the name and the axes that checkpoints give it.
        self.weights = nn.Parameter(self.weight.detach().permute(2, 1, 0).contiguous())
        del self.weight

    def bind(self, adapter: Adapter) -> None:
        point_engine(adapter)
        scale = float(self.kernel_points.norm()) / self.spread
        if not 0.9 < scale < 1.1:
            raise InputError(
                f"the kernel points of {self.name} are {scale:.2g} times as far apart as this voxel size implies; "
                "set voxels.size to the size that the checkpoint was trained with"
            )
        self.weight = nn.Parameter(self.weights.detach().permute(2, 1, 0))
        del self.weights
        super().bind(adapter)

    def _bind(self, adapter: Adapter, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        in_cells = (self.kernel_points.double() / self.cell_m).to(weight)
        layer = PointLayer(self.name, weight.permute(2, 1, 0).contiguous(), in_cells, self.extent)
        self.convolve, self.layer_bias = point_engine(adapter).point_convolution(layer), bias

    def forward(self, feats: torch.Tensor, neighbours: Neighbours, shifts: torch.Tensor | None = None) -> torch.Tensor:
        """`shifts` deforms the kernel: (query, kernel point, 3), in cells."""
        y = self.convolve(feats, neighbours.found, shifts)
        return y if self.layer_bias is None else y.add_(self.layer_bias)
