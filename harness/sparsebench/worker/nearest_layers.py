"""Layers on points that give each neighbour to its nearest kernel point alone, and pooling by the cells of a grid."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import torch
from torch import nn

from sparsebench.worker.adapter import Adapter
from sparsebench.worker.layers import Norm
from sparsebench.worker.point_adapter import STEPS, Kernel, NearestLayer, Points, Search
from sparsebench.worker.point_layers import Neighbours, PointConv, point_engine


def partition(adapter: Adapter, fine: Points, ratio: Fraction) -> tuple[Points, torch.Tensor]:
    """The barycentres on a grid whose cells are `ratio` times as wide, and the row of each fine point's cell."""
    with adapter.map_work():
        return point_engine(adapter).partition(fine, ratio)


def cell_max(feats: torch.Tensor, coarse: Points, rows: torch.Tensor) -> torch.Tensor:
    """The maximum over each cell of a partition."""
    pooled = feats.new_full((len(coarse.cells), feats.shape[1]), -math.inf)
    return pooled.scatter_reduce_(0, rows[:, None].expand_as(feats), feats, "amax")


class AssignedNeighbours(Neighbours):
    """The first layer with a kernel assigns the neighbours to its points, and others with that kernel share that."""

    def __init__(self, adapter: Adapter, search: Search) -> None:
        super().__init__(adapter, search)
        self._assigned: dict[Kernel, Any] = {}

    def to(self, kernel: Kernel) -> Any:
        if kernel not in self._assigned:
            found = self.found
            with self.adapter.map_work(new_map=False):
                self._assigned[kernel] = self.adapter.assign(self.search, found, kernel)
        return self._assigned[kernel]

    def count_pairs(self) -> int:
        """Convolving ones, with one kernel point whose influence never falls, counts them."""
        engine = self.adapter
        ones = torch.ones((len(self.search.supports.cells), 1), device=engine.device, dtype=engine.dtype)
        convolve = engine.nearest_convolution(NearestLayer("count", ones[:1]))
        return int(convolve(ones, self.to(Kernel(((0, 0, 0),), math.inf)), None).sum())


class NearestConv(PointConv):
    """A convolution with each neighbour's nearest kernel point (see NearestLayer), then its norm.

    It is depthwise where `in_channels` is None. `stride` is `cell_m` counted in cells of the input.
    """

    def __init__(
        self,
        name: str,
        in_channels: int | None,
        out_channels: int,
        kernel_points: torch.Tensor,
        cell_m: float,
        extent: float,
        norm: Norm | None = None,
        stride: float = 1.0,
    ) -> None:
        super().__init__(name, in_channels or 1, out_channels, kernel_points, cell_m, extent, norm)
        self.depthwise, self.side = in_channels is None, stride * STEPS
        # Checkpoints hold (kernel point, channel), or (kernel point, 1, in, out).
        weights = self.weights.detach()
        self.weights = nn.Parameter(weights[:, 0] if self.depthwise else weights[:, None])

    def bind(self, adapter: Adapter) -> None:
        in_cells = self.kernel_points.double() / self.cell_m
        points = (in_cells * self.side).round().long().tolist()
        self.in_steps = Kernel(tuple(map(tuple, points)), self.extent * self.side)
        self.reach = self.extent + float(in_cells.norm(dim=1).max())  # in cells; no neighbour beyond has influence
        self.weights = nn.Parameter(self.weights.detach().reshape(-1, self.in_channels, self.out_channels))
        super().bind(adapter)

    def _bind(self, adapter: Adapter, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        laid_out = weight[:, 0].T if self.depthwise else weight.permute(2, 1, 0)
        layer = NearestLayer(self.name, laid_out.contiguous())
        self.convolve, self.layer_bias = point_engine(adapter).nearest_convolution(layer), bias

    def forward(self, feats: torch.Tensor, neighbours: Neighbours, gates: torch.Tensor | None = None) -> torch.Tensor:
        """`gates` scale a depthwise one's weights for each query: (query, kernel point, gate)."""
        assert isinstance(neighbours, AssignedNeighbours)
        y = self.convolve(feats, neighbours.to(self.in_steps), gates)
        return y if self.layer_bias is None else y.add_(self.layer_bias)
