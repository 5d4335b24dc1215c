"""The oracle: convolution, on voxels or on points, as gather, multiply and scatter in plain torch. Never tuned."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar, ContextManager, Iterator

import torch

from sparsebench.common.errors import Unsupported
from sparsebench.worker.adapter import ANY_GEOMETRY, Convolve
from sparsebench.worker.clocks import MapClock
from sparsebench.worker.geometry import Geometry, Layer, Level, Pooling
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


class Reference(PointAdapter):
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
        find = _SiteIndex(sites)
        return [find(coarse.state["sites"] * stride + offset) for offset in _offsets(geometry, sites)]

    def watch_maps(self, clock: MapClock) -> ContextManager[None]:
        return clock.wrapping(self, "kernel_map")

    def subsample(self, fine: Points) -> Points:
        return self.partition(fine, Fraction(2))[0]

    def partition(self, fine: Points, ratio: Fraction) -> tuple[Points, torch.Tensor]:
        parents = _cells_of(fine, fine.side * ratio)
        cells = _SiteIndex(parents).distinct()
        rows, _ = _SiteIndex(cells)(parents)
        counted = torch.cat([fine.positions, torch.ones_like(rows)[:, None]], dim=1)
        sums = torch.zeros_like(cells).index_add_(0, rows, counted)
        return Points(cells, torch.div(sums[:, :3], sums[:, 3:], rounding_mode="floor"), fine, ratio), rows

    def search(self, search: Search) -> _Pairs:
        """A cell holds one support, so looking into every cell within reach finds them all."""
        queries, supports = search.queries, search.supports
        homes = _cells_of(queries, supports.side)
        find, cells, found = _SiteIndex(supports.cells), math.ceil(search.reach / supports.side), []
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


def _offsets(geometry: Geometry, like: torch.Tensor) -> Iterator[torch.Tensor]:
    for tap in itertools.product(*map(range, geometry.kernel)):
        yield like.new_tensor([0] + [t * d - p for t, d, p in zip(tap, geometry.spacing, geometry.padding)])


def _output_sites(sites: torch.Tensor, geometry: Geometry, shape: tuple[int, ...] | None) -> torch.Tensor:
    stride = sites.new_tensor((1, *geometry.stride))
    if geometry.kind == "floor":
        return _SiteIndex(torch.div(sites, stride, rounding_mode="floor")).distinct()
    shifted = [sites - offset for offset in _offsets(geometry, sites)]
    cells = torch.cat([part[(part % stride == 0).all(1)] for part in shifted])
    cells = torch.div(cells, stride, rounding_mode="floor")
    if shape is not None:
        cells = cells[((cells[:, 1:] >= 0) & (cells[:, 1:] < cells.new_tensor(shape))).all(1)]
    return _SiteIndex(cells).distinct()


class _SiteIndex:
    """Sites sorted by their place in their own bounding box."""

    def __init__(self, sites: torch.Tensor) -> None:
        self.sites = sites
        box = sites if len(sites) else sites.new_zeros((1, sites.shape[1]))
        self.low, self.high = box.amin(0), box.amax(0)
        if (self.high - self.low + 1).double().prod() >= 2.0**63:
            raise Unsupported("the sites' bounding box has more cells than a 64-bit key can number")
        self.keys, self.rows = self._keys(sites).sort()

    def _keys(self, cells: torch.Tensor) -> torch.Tensor:
        keys = torch.zeros_like(cells[:, 0])
        for column, low, high in zip(cells.T, self.low, self.high):
            keys = keys * (high - low + 1) + (column - low)
        return keys

    def distinct(self) -> torch.Tensor:
        first = torch.ones_like(self.keys, dtype=torch.bool)
        first[1:] = self.keys[1:] != self.keys[:-1]
        return self.sites[self.rows[first]]

    def __call__(self, cells: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the rows of the sites that are among `cells`, and their rows in `cells`."""
        asked = ((cells >= self.low) & (cells <= self.high)).all(1).nonzero()[:, 0]
        keys = self._keys(cells[asked])
        places = torch.searchsorted(self.keys, keys).clamp_(max=len(self.keys) - 1)
        hit = self.keys[places] == keys
        return self.rows[places[hit]], asked[hit]
