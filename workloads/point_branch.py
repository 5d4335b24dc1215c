"""Features between the input's sites, taken as points, and a coarser level. Plain torch, for every engine."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import torch
from torch.nn import functional

from sparsebench.worker.sites import find_sites, floor_div
from sparsebench.worker.tensor import SparseTensor


@dataclass(frozen=True)
class Link:
    """Each point's eight surrounding cells of one tensor. The first holds the point; an absent one has no weight."""

    voxels: SparseTensor
    rows: torch.Tensor
    weights: torch.Tensor

    def interpolated(self) -> torch.Tensor:
        feats = self.voxels.feats
        return functional.embedding_bag(self.rows, feats, per_sample_weights=self.weights.to(feats.dtype), mode="sum")

    def pooled(self, feats: torch.Tensor) -> SparseTensor:
        """The mean of each cell's points. Half precision could not hold the sum of thousands."""
        homes, cells = self.rows[:, 0], len(self.voxels.feats)
        sums = self.weights.new_zeros((cells, feats.shape[1])).index_add_(0, homes, feats.to(self.weights.dtype))
        return self.voxels.with_feats((sums / torch.bincount(homes, minlength=cells)[:, None]).to(feats.dtype))


class PointBranch:
    def __init__(self, x: SparseTensor) -> None:
        self.points = x.coords.long()

    def at(self, x: SparseTensor) -> Link:
        """Trilinear weights, shared out among the cells that exist."""
        with x.within.adapter.map_work():
            sites, stride = x.coords.long(), self.points.new_tensor((1, *x.level.stride))
            homes = floor_div(self.points, stride)
            corners = sites.new_tensor([(0, *corner) for corner in itertools.product((0, 1), repeat=3)])
            rows = find_sites(sites, (sites[:, None] + corners).flatten(0, 1)).view(-1, 8)[find_sites(sites, homes)]
            inside = (self.points - homes * stride).to(torch.promote_types(x.feats.dtype, torch.float32)) / stride
            u, v, w = torch.stack([1 - inside, inside], dim=2)[:, 1:].unbind(1)
            weights = (u[:, :, None, None] * v[:, None, :, None] * w[:, None, None, :]).flatten(1) * (rows >= 0)
            return Link(x, rows.clamp(min=0), weights / (weights.sum(dim=1, keepdim=True) + 1e-8))
