"""The oracle: sparse convolution as gather, multiply and scatter in plain torch. It is never tuned."""

from __future__ import annotations

import itertools
from typing import ClassVar, ContextManager, Iterator

import torch

from sparsebench.common.errors import Unsupported
from sparsebench.worker.adapter import Adapter, Convolve
from sparsebench.worker.clocks import MapClock
from sparsebench.worker.geometry import Geometry, Layer, Level


class Reference(Adapter):
    """Its tensor is the feature matrix alone; sites and kernel maps are kept on the level."""

    precisions: ClassVar = {
        "cpu": ("fp64", "fp32", "fp16", "bf16"),
        "cuda": ("fp64", "fp32", "tf32", "fp16", "bf16"),
    }

    def tensor(self, coords: torch.Tensor, feats: torch.Tensor, level: Level) -> torch.Tensor:
        level.state["sites"] = coords.long()
        return feats

    def coords(self, x: torch.Tensor, level: Level) -> torch.Tensor:
        return level.state["sites"]

    def feats(self, x: torch.Tensor) -> torch.Tensor:
        return x

    def with_feats(self, x: torch.Tensor, feats: torch.Tensor) -> torch.Tensor:
        return feats

    def convolution(self, layer: Layer) -> Convolve:
        geometry = layer.geometry
        weights = layer.weight.flatten(2).permute(2, 1, 0).contiguous()  # (tap, in, out)
        if geometry.pointwise:
            return lambda x, source, target: x @ weights[0]

        def convolve(x: torch.Tensor, source: Level, target: Level) -> torch.Tensor:
            backwards = geometry.kind == "transposed"
            fine, coarse = (target, source) if backwards else (source, target)
            key = (geometry.kernel, geometry.stride, geometry.padding, fine is coarse)
            if key not in coarse.state:
                coarse.state[key] = self.kernel_map(geometry, fine, coarse)
            y = x.new_zeros((len(target.state["sites"]), weights.shape[2]))
            for weight, pairs in zip(weights, coarse.state[key]):
                reads, writes = reversed(pairs) if backwards else pairs
                y.index_add_(0, writes, x[reads] @ weight)
            return y

        return convolve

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


def _offsets(geometry: Geometry, like: torch.Tensor) -> Iterator[torch.Tensor]:
    for tap in itertools.product(*map(range, geometry.kernel)):
        yield like.new_tensor([0] + [t - p for t, p in zip(tap, geometry.padding)])


def _output_sites(sites: torch.Tensor, geometry: Geometry, shape: tuple[int, ...] | None) -> torch.Tensor:
    stride = sites.new_tensor((1, *geometry.stride))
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
