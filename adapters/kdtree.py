"""Layers on points in plain torch, with SciPy's k-d tree for the neighbours. The search always runs on the host."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar

import numpy as np
import torch
from scipy.sparse import csr_matrix
from scipy.spatial import cKDTree

from sparsebench.worker.point_adapter import (
    ConvolveNearest,
    ConvolvePoints,
    Kernel,
    NearestLayer,
    PointAdapter,
    PointLayer,
    Points,
    Search,
)
from sparsebench.worker.sites import distinct_sites, floor_div

SAMPLE_GAP = 2**38  # steps between the samples of a batch: beyond any cloud, and still exact in float64
FAR = 1e3  # cells from a query to its padding
BLOCK_PAIRS = {"cpu": 2**14, "cuda": 2**21}  # on a CPU, a block's influences stay in the cache


@dataclass(frozen=True)
class Block:
    """Queries with about as many neighbours each, so that little of their lists is padding."""

    queries: torch.Tensor
    supports: torch.Tensor  # (query, neighbour); padding repeats the last one
    offsets: torch.Tensor  # (axis, query, 1, neighbour), in cells


@dataclass(frozen=True)
class Found:
    blocks: list[Block]
    counts: torch.Tensor


@dataclass(frozen=True)
class Assigned:
    """A block's neighbours, each with its kernel point. Padding has no influence."""

    queries: torch.Tensor
    supports: torch.Tensor  # these three are (query, neighbour)
    kernel_points: torch.Tensor
    influences: torch.Tensor


class KDTree(PointAdapter):
    precisions: ClassVar = {"cpu": ("fp32",), "cuda": ("fp32", "tf32")}

    def subsample(self, fine: Points) -> Points:
        return self.partition(fine, Fraction(2))[0]

    def partition(self, fine: Points, ratio: Fraction) -> tuple[Points, torch.Tensor]:
        side = fine.side * ratio
        cells = torch.cat([fine.cells[:, :1], floor_div(fine.positions * side.denominator, side.numerator)], dim=1)
        low, high = torch.aminmax(cells, dim=0)
        cells, rows = distinct_sites(cells - low, tuple((high - low + 1).tolist()[1:]))
        sums = fine.positions.new_zeros((len(cells), 3)).index_add_(0, rows, fine.positions)
        return Points(cells + low, floor_div(sums, torch.bincount(rows)[:, None]), fine, ratio), rows

    def search(self, search: Search) -> Found:
        radius = math.sqrt(search.reach**2 - 0.5)  # squared distances are whole numbers, so no pair lies on this
        counts, members = _nearest_within(search, radius, search.limit) if search.limit else _all_within(search, radius)
        starts = np.cumsum(counts) - counts
        order = np.argsort(-counts, kind="stable")
        blocks, done = [], 0
        on_device = [torch.from_numpy(array).to(self.device, torch.int64) for array in (order, starts, counts, members)]
        while done < len(order):
            width = int(counts[order[done]])
            rows = on_device[0][done : done + BLOCK_PAIRS[self.device.type] // width + 1]
            blocks.append(self._block(search, rows, width, *on_device[1:]))
            done += len(rows)
        return Found(blocks, on_device[2])

    def _block(
        self,
        search: Search,
        rows: torch.Tensor,
        width: int,
        starts: torch.Tensor,
        counts: torch.Tensor,
        members: torch.Tensor,
    ) -> Block:
        places, last = torch.arange(width, device=self.device), counts[rows, None] - 1
        supports = members[starts[rows, None] + torch.minimum(places, last)]
        steps = _gather(search.supports.positions, supports) - search.queries.positions[rows, None]
        offsets = steps.permute(2, 0, 1).to(self.dtype).contiguous().div_(search.supports.steps)
        return Block(rows, supports, offsets.masked_fill_(places > last, FAR)[:, :, None])

    def nearest(self, fine: Points, coarse: Points) -> torch.Tensor:
        tree, queries = _tree(coarse), _placed(fine)
        distances, rows = tree.query(queries, k=2, workers=torch.get_num_threads())
        tied = np.flatnonzero(distances[:, 0] == distances[:, 1])
        equals = tree.query_ball_point(queries[tied], np.sqrt(distances[tied, 0] ** 2 + 0.5))
        rows[tied, 0] = [min(candidates) for candidates in equals]
        return torch.from_numpy(rows[:, 0]).to(self.device)

    def point_convolution(self, layer: PointLayer) -> ConvolvePoints:
        weight = layer.weight.flatten(0, 1)

        def convolve(feats: torch.Tensor, found: Found, shifts: torch.Tensor | None) -> torch.Tensor:
            y = feats.new_empty((len(found.counts), weight.shape[1]))
            for block in found.blocks:
                kernel = layer.kernel_points[None] if shifts is None else layer.kernel_points + shifts[block.queries]
                # Not by a matrix product, whose cancellation the root would magnify beside a kernel point.
                dx, dy, dz = block.offsets - kernel.permute(2, 0, 1)[..., None].contiguous()
                distances = dx.square().addcmul_(dy, dy).addcmul_(dz, dz).sqrt_()
                influences = torch.rsub(distances, 1, alpha=1 / layer.extent).relu_()
                y[block.queries] = torch.bmm(influences, _gather(feats, block.supports)).flatten(1) @ weight
            return y

        return convolve

    def max_pool(self, feats: torch.Tensor, neighbours: Found) -> torch.Tensor:
        y = feats.new_empty((len(neighbours.counts), feats.shape[1]))
        for block in neighbours.blocks:
            y[block.queries] = _gather(feats, block.supports).amax(1)
        return torch.where((neighbours.counts < neighbours.counts.max())[:, None], y.relu(), y)

    def assign(self, search: Search, neighbours: Found, kernel: Kernel) -> list[Assigned]:
        # Whole numbers of this size are exact in float64, even in a matrix product.
        points = torch.tensor(kernel.points, dtype=torch.float64, device=self.device)
        lengths, assigned = points.square().sum(1), []
        for block in neighbours.blocks:
            steps = _gather(search.supports.positions, block.supports) - search.queries.positions[block.queries, None]
            offsets = steps.view(-1, 3).double()
            least, nearest = torch.addmm(lengths, offsets, points.T, alpha=-2).min(1)
            distances = (least + offsets.square().sum(1)).sqrt_().view_as(block.supports)
            influences = torch.rsub(distances, 1, alpha=1 / kernel.extent).relu_().to(self.dtype)
            influences.masked_fill_(block.offsets[0, :, 0] == FAR, 0)
            assigned.append(Assigned(block.queries, block.supports, nearest.view_as(block.supports), influences))
        return assigned

    def nearest_convolution(self, layer: NearestLayer) -> ConvolveNearest:
        weight = layer.weight

        def convolve(feats: torch.Tensor, blocks: list[Assigned], gates: torch.Tensor | None) -> torch.Tensor:
            y = feats.new_empty((sum(len(block.queries) for block in blocks), weight.shape[-1]))
            for block in blocks:
                y[block.queries] = (
                    _depthwise(feats, block, weight, gates) if layer.depthwise else _full(feats, block, weight)
                )
            return y

        return convolve


def _depthwise(feats: torch.Tensor, block: Assigned, weight: torch.Tensor, gates: torch.Tensor | None) -> torch.Tensor:
    terms = _gather(feats, block.supports).mul_(_gather(weight, block.kernel_points))
    if gates is not None:
        own = _gather(gates.flatten(0, 1), block.queries[:, None] * len(weight) + block.kernel_points)
        terms.view(*own.shape, -1).mul_(own[..., None])
    return torch.bmm(block.influences[:, None], terms)[:, 0]


def _full(feats: torch.Tensor, block: Assigned, weight: torch.Tensor) -> torch.Tensor:
    influences = feats.new_zeros((len(block.queries), len(weight), block.supports.shape[1]))
    influences.scatter_(1, block.kernel_points[:, None], block.influences[:, None])
    return torch.bmm(influences, _gather(feats, block.supports)).flatten(1) @ weight.flatten(0, 1)


def _all_within(search: Search, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """How many neighbours each query has, and their rows, query by query."""
    supports = _tree(search.supports)
    queries = supports if search.queries is search.supports else _tree(search.queries)
    pairs = queries.sparse_distance_matrix(supports, radius, output_type="ndarray")
    lists = csr_matrix((pairs["v"], (pairs["i"], pairs["j"])), shape=(queries.n, supports.n))
    return np.diff(lists.indptr), lists.indices


def _nearest_within(search: Search, radius: float, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """As `_all_within`. The tree breaks ties as it likes; asking for one more shows a tie for the last place."""
    tree, queries = _tree(search.supports), _placed(search.queries)
    limit = min(limit, tree.n, (2 * math.ceil(search.radius) + 1) ** 3)  # a cell holds one point
    distances, rows = tree.query(queries, limit + 1, distance_upper_bound=radius, workers=torch.get_num_threads())
    last = distances[:, limit - 1]
    tied = np.flatnonzero(np.isfinite(last) & (last == distances[:, limit]))
    balls = tree.query_ball_point(queries[tied], np.sqrt(last[tied] ** 2 + 0.5), return_sorted=True)
    for query, ball in zip(tied, map(np.array, balls)):
        squares = np.square(tree.data[ball] - queries[query]).sum(1)
        rows[query, :limit] = ball[np.argsort(squares, kind="stable")[:limit]]
    found = np.isfinite(distances[:, :limit])
    return found.sum(1), rows[:, :limit][found]


def _gather(values: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    return values.index_select(0, rows.flatten()).view(*rows.shape, -1)


def _placed(points: Points) -> np.ndarray:
    placed = points.positions.clone()
    placed[:, 0] += points.cells[:, 0] * SAMPLE_GAP
    return placed.cpu().double().numpy()


def _tree(points: Points) -> cKDTree:
    return cKDTree(_placed(points), balanced_tree=False)
