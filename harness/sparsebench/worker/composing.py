"""For engines that lack some layers: those are composed in plain torch, between the engine's own."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache
from typing import Any, ClassVar

import torch

from sparsebench.worker.adapter import ANY_GEOMETRY, Adapter, Compute, Convolve
from sparsebench.worker.geometry import Geometry, Layer, Level, Pooling
from sparsebench.worker.sites import dilated_sites, floor_sites, neighbour_rows
from sparsebench.worker.tensor import grid_of

BLANK = "a tensor without channels"  # in a level's state: what a later layer onto its sites starts from
OWN = "the engine's layer that made it"


class ComposingAdapter(Adapter):
    """Takes any geometry. `convolution` and `own_unit` get only those that `has` accepts.

    `tensor` may then also be asked for a level that has a parent.
    """

    offers: ClassVar[tuple[str, ...]] = ("voxels", ANY_GEOMETRY)

    def has(self, geometry: Geometry) -> bool:
        return geometry.basic

    def can_join(self, geometry: Geometry, source: Level, target: Level) -> bool:
        """Whether the engine's layer can run between these two levels, given how they were made."""
        if geometry.kind == "transposed":
            return source.state.get(OWN) == replace(geometry, kind="floor")
        return geometry.kind == "subm" or BLANK not in target.state

    def own_unit(self, layer: Layer) -> Compute:
        return super().unit(layer)

    def own_pooling(self, geometry: Geometry, how: Pooling) -> Convolve | None:
        return None

    def unit(self, layer: Layer) -> Compute:
        own = self.own_unit(layer) if self.has(layer.geometry) else None
        if own is not None and layer.geometry.kind == "subm":
            return own

        @lru_cache(maxsize=None)
        def composed() -> Compute:
            return self.finished(layer, self._convolution(layer))

        if own is None:
            composed()
        return self._either(layer.geometry, own, lambda *inputs: composed()(*inputs))

    def pooling(self, name: str, geometry: Geometry, how: Pooling) -> Convolve:
        def composed(x: Any, source: Level, target: Level) -> Any:
            self.composed.add(f"{how} pooling, {geometry}: in torch")
            blank, rows = self._rows(geometry, x, source, target)
            return self.with_feats(blank, pooled(self.feats(x), rows, how))

        return self._either(geometry, self.own_pooling(geometry, how), composed)

    def _either(self, geometry: Geometry, own: Any, composed: Any) -> Any:
        def compute(x: Any, source: Level, target: Level, *residual: torch.Tensor | None) -> Any:
            self._keep_blank(x, source)
            if own is None or not self.can_join(geometry, source, target):
                return composed(x, source, target, *residual)
            y = own(x, source, target, *residual)
            if BLANK not in target.state:
                target.state[OWN] = geometry
                self._keep_blank(y, target)
            return y

        return compute

    def _keep_blank(self, x: Any, level: Level) -> None:
        """The latest tensor knows the most kernel maps."""
        feats = self.feats(x)
        level.state[BLANK] = self.with_feats(x, feats.new_empty((len(feats), 0)))

    def _convolution(self, layer: Layer) -> Convolve:
        self.composed.add(f"{layer.geometry}: in torch")
        weights = self.parameter(layer.weight.flatten(2).permute(2, 1, 0).contiguous())  # (tap, in, out)

        def convolve(x: Any, source: Level, target: Level) -> Any:
            blank, rows = self._rows(layer.geometry, x, source, target)
            feats = self.feats(x)
            y = feats.new_zeros((rows.shape[1], weights.shape[2]))
            for weight, reads in zip(weights, rows):
                writes = (reads >= 0).nonzero()[:, 0]
                y.index_add_(0, writes, feats[reads[writes]] @ weight)
            return self.with_feats(blank, y)

        return convolve

    def _rows(self, geometry: Geometry, x: Any, source: Level, target: Level) -> tuple[Any, torch.Tensor]:
        """A tensor on the output's sites, and `input_rows` for them."""
        key = "rows", geometry
        home = source if geometry.kind == "transposed" else target  # two coarse levels may share a fine one
        if key not in home.state:
            with self.map_work():
                sites = self.coords(x, source)
                if BLANK not in target.state:
                    made = (
                        floor_sites(sites, geometry.stride)
                        if geometry.kind == "floor"
                        else dilated_sites(sites, geometry, grid_of(target))
                    )
                    target.state[BLANK] = self.tensor(made, self.feats(x).new_empty((len(made), 0)), target)
                home.state[key] = input_rows(geometry, sites, self.coords(target.state[BLANK], target))
        return target.state[BLANK], home.state[key]


def input_rows(geometry: Geometry, sources: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """By tap and output site, the row of the input site that it reads, or -1."""
    if geometry.kind != "transposed":
        return neighbour_rows(sources, targets, geometry)
    writes = neighbour_rows(targets, sources, geometry)
    rows = writes.new_full((len(writes), len(targets) + 1), -1)  # the last column takes the taps that write nowhere
    reads = torch.arange(len(sources), device=writes.device).expand_as(writes)
    return rows.scatter_(1, writes % rows.shape[1], reads)[:, :-1]


def pooled(feats: torch.Tensor, rows: torch.Tensor, how: Pooling) -> torch.Tensor:
    """Over the `input_rows` of each output site."""
    absent = -math.inf if how == "max" else 0.0
    padded = torch.cat([feats, feats.new_full((1, feats.shape[1]), absent)])
    padded = padded if how == "max" else padded.to(torch.promote_types(feats.dtype, torch.float32))
    y = padded[rows[0]]
    for reads in rows[1:]:
        y = torch.maximum(y, padded[reads]) if how == "max" else y + padded[reads]
    counts = (rows >= 0).sum(0)[:, None]
    if how == "max":
        return y.masked_fill(counts == 0, 0)
    return (y / counts.clamp(min=1) if how == "average" else y).to(feats.dtype)
