"""The sparse tensor that backbones see: an engine's own tensor, and the level that it is on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Dict, Sequence

import torch

from sparsebench.common.errors import InputError
from sparsebench.worker.adapter import Adapter
from sparsebench.worker.geometry import Level
from sparsebench.worker.sites import distinct_sites

Outputs = Dict[str, Any]
"""A network's, by name: each a SparseTensor or a torch tensor."""


@dataclass(frozen=True)
class Pass:
    """What the tensors of one forward pass share."""

    adapter: Adapter
    exposed: Outputs | None = None


class SparseTensor:
    __slots__ = ("data", "level", "within")

    def __init__(self, data: Any, level: Level, within: Pass) -> None:
        self.data = data
        self.level = level
        self.within = within

    @property
    def coords(self) -> torch.Tensor:
        return self.within.adapter.coords(self.data, self.level)

    @property
    def feats(self) -> torch.Tensor:
        return self.within.adapter.feats(self.data)

    def with_feats(self, feats: torch.Tensor) -> SparseTensor:
        return SparseTensor(self.within.adapter.with_feats(self.data, feats), self.level, self.within)

    def feats_on(self, level: Level) -> torch.Tensor:
        """The features, to be combined row by row with others on `level`."""
        if self.level is not level:
            raise InputError(f"cannot combine a tensor on the sites of {self.level.name} with one on {level.name}")
        return self.feats

    def cat(self, other: SparseTensor) -> SparseTensor:
        """This tensor's channels, then the other's."""
        return self.with_feats(torch.cat([self.feats, other.feats_on(self.level)], dim=1))

    def expose(self, name: str) -> SparseTensor:
        """Offer this tensor as an output of `infer`. Timed passes do not keep it."""
        if self.within.exposed is not None:
            self.within.exposed[name] = self
        return self

    def dense(self) -> torch.Tensor:
        """Scatter into zeros of (batch, channels, *grid)."""
        feats, coords = self.feats, self.coords.long()
        grid = feats.new_zeros((self.level.batch_size, feats.shape[1], *grid_of(self.level)))
        grid.movedim(1, -1)[tuple(coords.T)] = feats
        return grid


def grid_of(level: Level) -> tuple[int, ...]:
    if level.shape is None:
        raise InputError("this backbone needs a grid: give the workload a `range`")
    return level.shape


def flatten_and_sum(name: str, tensors: Sequence[SparseTensor]) -> SparseTensor:
    """Drop the first spatial axis of each tensor, and sum them all on the first one's grid."""
    finest, within = tensors[0].level, tensors[0].within
    shape, stride = grid_of(finest)[1:], finest.stride[1:]
    placed = []
    for tensor in tensors:
        coords = tensor.coords
        scales = [own // base for own, base in zip(tensor.level.stride[1:], stride)]  # a tensor of them would wait
        cells = [column * scale for column, scale in zip(coords.T[2:], scales)]
        placed.append(torch.stack([coords[:, 0], *cells], dim=1))
    coords, rows = distinct_sites(torch.cat(placed), shape)
    feats = torch.cat([tensor.feats for tensor in tensors])
    summed = feats.new_zeros((len(coords), feats.shape[1])).index_add_(0, rows, feats)
    level = Level(name, finest.batch_size, shape, stride)
    return SparseTensor(within.adapter.tensor(coords, summed, level), level, within)
