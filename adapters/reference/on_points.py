"""The oracle's layers on points."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from fractions import Fraction

import torch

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

from .site_index import SiteIndex


class OnPoints(PointAdapter):
    def subsample(self, fine: Points) -> Points:
        return self.partition(fine, Fraction(2))[0]

    def partition(self, fine: Points, ratio: Fraction) -> tuple[Points, torch.Tensor]:
        parents = _cells_of(fine, fine.side * ratio)
        cells = SiteIndex(parents).distinct()
        rows, _ = SiteIndex(cells)(parents)
        counted = torch.cat([fine.positions, torch.ones_like(rows)[:, None]], dim=1)
        sums = torch.zeros_like(cells).index_add_(0, rows, counted)
        return Points(cells, torch.div(sums[:, :3], sums[:, 3:], rounding_mode="floor"), fine, ratio), rows

    def search(self, search: Search) -> _Pairs:
        """A cell holds one support, so looking into every cell within reach finds them all."""
        queries, supports = search.queries, search.supports
        homes = _cells_of(queries, supports.side)
        find, cells, found = SiteIndex(supports.cells), math.ceil(search.reach / supports.side), []
        for shift in itertools.product(range(-cells, cells + 1), repeat=3):
            reads, writes = find(homes + homes.new_tensor((0, *shift)))
            steps = supports.positions[reads] - queries.positions[writes]
            squares = (steps * steps).sum(1)
            found.append(torch.column_stack([writes, squares, reads, steps])[squares < search.reach**2])
        pairs = torch.cat(found)
        for column in (2, 1, 0):  # by query, then by distance, then by support
            pairs = pairs[pairs[:, column].sort(stable=True).indices]
        writes = pairs[:, 0].contiguous()
        ranks = torch.arange(len(pairs), device=pairs.device) - torch.searchsorted(writes, writes)
        kept = ranks < (search.limit or len(pairs))
        offsets = pairs[kept, 3:].to(self.dtype) / supports.steps
        return _Pairs(len(homes), pairs[kept, 2], writes[kept], ranks[kept], offsets)

    def nearest(self, fine: Points, coarse: Points) -> torch.Tensor:
        return self.search(Search(fine, coarse, 2, limit=1)).reads  # its own cell's point is nearer than 2 cells

    def point_convolution(self, layer: PointLayer) -> ConvolvePoints:
        def convolve(x: torch.Tensor, pairs: _Pairs, shifts: torch.Tensor | None) -> torch.Tensor:
            y = x.new_zeros((pairs.queries, layer.weight.shape[2]))
            for k, (point, weight) in enumerate(zip(layer.kernel_points, layer.weight)):
                place = point if shifts is None else point + shifts[pairs.writes, k]
                influence = 1 - (pairs.offsets - place).norm(dim=1) / layer.extent
                near = influence > 0
                weighted = x[pairs.reads[near]] * influence[near, None]
                y += x.new_zeros((len(y), x.shape[1])).index_add_(0, pairs.writes[near], weighted) @ weight
            return y

        return convolve

    def max_pool(self, feats: torch.Tensor, neighbours: _Pairs) -> torch.Tensor:
        y = feats.new_full((neighbours.queries, feats.shape[1]), -math.inf)
        for rank in range(int(neighbours.ranks.max()) + 1):
            column, these = torch.zeros_like(y), neighbours.ranks == rank
            column[neighbours.writes[these]] = feats[neighbours.reads[these]]
            y = torch.maximum(y, column)
        return y

    def assign(self, search: Search, neighbours: _Pairs, kernel: Kernel) -> _Assigned:
        steps = search.supports.positions[neighbours.reads] - search.queries.positions[neighbours.writes]
        least = torch.full_like(neighbours.reads, torch.iinfo(torch.int64).max)
        owners = torch.zeros_like(least)
        for k, point in enumerate(steps.new_tensor(kernel.points)):
            squares = (steps - point).square().sum(1)
            owners[squares < least] = k
            least = torch.minimum(least, squares)
        influences = (1 - least.double().sqrt() / kernel.extent).clamp(min=0)
        return _Assigned(neighbours, owners, influences.to(self.dtype))

    def nearest_convolution(self, layer: NearestLayer) -> ConvolveNearest:
        def convolve(x: torch.Tensor, assigned: _Assigned, gates: torch.Tensor | None) -> torch.Tensor:
            pairs = assigned.pairs
            y = x.new_zeros((pairs.queries, layer.weight.shape[-1]))
            for k, weight in enumerate(layer.weight):
                own = assigned.owners == k
                terms, writes = x[pairs.reads[own]] * assigned.influences[own, None], pairs.writes[own]
                if gates is not None:
                    terms = terms * gates[writes, k].repeat_interleave(x.shape[1] // gates.shape[2], dim=1)
                y.index_add_(0, writes, terms * weight if layer.depthwise else terms @ weight)
            return y

        return convolve


@dataclass(frozen=True)
class _Pairs:
    queries: int
    reads: torch.Tensor  # each pair's support
    writes: torch.Tensor  # and its query
    ranks: torch.Tensor  # how many of the query's neighbours come before it
    offsets: torch.Tensor


@dataclass(frozen=True)
class _Assigned:
    pairs: _Pairs
    owners: torch.Tensor  # each pair's kernel point
    influences: torch.Tensor


def _cells_of(points: Points, side: Fraction) -> torch.Tensor:
    cells = torch.div(points.positions * side.denominator, side.numerator, rounding_mode="floor")
    return torch.column_stack([points.cells[:, 0], cells])
