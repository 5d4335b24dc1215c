"""Layers between two sets of sites that no strided layer joins, composed from a submanifold layer on both."""

from __future__ import annotations

from typing import Callable

import torch

from sparsebench.worker.dropin.api import NotCovered
from sparsebench.worker.dropin.features import plain
from sparsebench.worker.dropin.rows import Rows
from sparsebench.worker.geometry import Geometry, subm
from sparsebench.worker.sites import find_sites


def distinct(coords: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The rows that repeat no earlier one, and for each row the place among those of its site."""
    rows = torch.arange(len(coords), device=coords.device)
    equals = find_sites(coords, coords) if len(coords) else rows
    if torch.equal(equals, rows):
        return rows, rows
    groups, order = equals.sort(stable=True)
    firsts = order[groups.diff(prepend=groups.new_full((1,), -1)) > 0].sort().values
    places = torch.empty_like(rows).index_put_((equals[firsts],), rows[: len(firsts)])
    return firsts, places[equals]


def united(coords: list[torch.Tensor], like: Rows) -> tuple[Rows, list[torch.Tensor]]:
    """All these sites, which are in the cells of `like`, and where each list's rows are among them."""
    every = torch.cat(coords)
    firsts, places = distinct(every)
    return rows_of(every[firsts], like.level.stride), list(places.split([len(part) for part in coords]))


def rows_of(coords: torch.Tensor, stride: tuple[int, ...], shape: tuple[int, ...] | None = None) -> Rows:
    """For APIs whose tensors state no batch size."""
    return Rows.of(coords, int(coords[:, 0].max()) + 1 if len(coords) else 1, shape, stride)


def in_place(geometry: Geometry, backwards: bool) -> Geometry:
    """The submanifold layer with this one's window. Backwards, it needs the weight `mirrored`."""
    padding = geometry.padding
    if backwards:
        padding = tuple(extent - 1 - before for extent, before in zip(geometry.extent, padding))
    return subm(geometry.kernel, geometry.dims, geometry.spacing, padding)


def mirrored(weight: torch.Tensor) -> torch.Tensor:
    return weight.flip(list(range(2, weight.dim())))


def across(
    layer: Callable[[Geometry, Rows, torch.Tensor], tuple[Rows, torch.Tensor]],
    geometry: Geometry,
    backwards: bool,
    source: Rows,
    feats: torch.Tensor,
    target: Rows,
) -> torch.Tensor:
    """Run a linear `layer` from any sites onto any others: on both at once, with zeros where there is no input."""
    fine, coarse = (target, source) if backwards else (source, target)
    strides = list(zip(coarse.level.stride, fine.level.stride))
    if any(own % base for own, base in strides):
        raise NotCovered(f"a layer from the stride {list(source.level.stride)} to {list(target.level.stride)}")
    anchors = coarse.coords * coarse.coords.new_tensor([1, *(own // base for own, base in strides)])
    both, places = united([fine.coords, anchors], fine)
    reads, writes = reversed(places) if backwards else places
    feats = plain(feats)
    padded = feats.new_zeros((both.count, feats.shape[1])).index_copy_(0, reads, feats)
    return plain(layer(in_place(geometry, backwards), both, padded)[1])[writes]
