"""Layers on points in plain torch, with SciPy's k-d tree for the neighbours. The search always runs on the host."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from scipy.sparse import csr_matrix
from scipy.spatial import cKDTree

from sparsebench.worker.point_adapter import ConvolvePoints, PointAdapter, PointLayer, Points, Search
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


class KDTree(PointAdapter):
    precisions: ClassVar = {"cpu": ("fp32",), "cuda": ("fp32", "tf32")}

    def subsample(self, fine: Points) -> Points:
        cells = torch.cat([fine.cells[:, :1], floor_div(fine.cells[:, 1:], 2)], dim=1)
        low, high = torch.aminmax(cells, dim=0)
        cells, rows = distinct_sites(cells - low, tuple((high - low + 1).tolist()[1:]))
        sums = fine.positions.new_zeros((len(cells), 3)).index_add_(0, rows, fine.positions)
        return Points(cells + low, floor_div(sums, torch.bincount(rows)[:, None]), fine)

    def search(self, search: Search) -> Found:
        supports = _tree(search.supports)
        queries = supports if search.queries is search.supports else _tree(search.queries)
        # Squared distances are whole numbers, so no pair lies on this radius.
        pairs = queries.sparse_distance_matrix(supports, math.sqrt(search.reach**2 - 0.5), output_type="ndarray")
        lists = csr_matrix((pairs["v"], (pairs["i"], pairs["j"])), shape=(queries.n, supports.n))
        starts, counts, members = lists.indptr[:-1], np.diff(lists.indptr), lists.indices
        if search.limit and counts.max() > search.limit:
            members = members[np.lexsort((members, lists.data, np.repeat(np.arange(queries.n), counts)))]
            counts = counts.clip(max=search.limit)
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


def _gather(values: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    return values.index_select(0, rows.flatten()).view(*rows.shape, -1)


def _placed(points: Points) -> np.ndarray:
    placed = points.positions.clone()
    placed[:, 0] += points.cells[:, 0] * SAMPLE_GAP
    return placed.cpu().double().numpy()


def _tree(points: Points) -> cKDTree:
    return cKDTree(_placed(points), balanced_tree=False)
