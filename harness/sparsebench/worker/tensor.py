"""The sparse tensor that backbones see: an engine's own tensor, and the level that it is on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Dict, Sequence

import torch

from sparsebench.common.errors import InputError
from sparsebench.worker.adapter import Adapter
from sparsebench.worker.geometry import Level
from sparsebench.worker.quantisation import Scale, dequantise
from sparsebench.worker.sites import distinct_sites

Outputs = Dict[str, Any]
"""A network's, by name: each a SparseTensor or a torch tensor."""


@dataclass(frozen=True)
class Pass:
    """What the tensors of one forward pass share."""

    adapter: Adapter
    exposed: Outputs | None = None


class SparseTensor:
    """Between int8 layers the engine's tensor, `stored`, holds integers at `scale`. `data` and `feats` never do."""

    __slots__ = ("level", "scale", "stored", "within")

    def __init__(self, data: Any, level: Level, within: Pass, scale: Scale | None = None) -> None:
        self.stored = data
        self.level = level
        self.within = within
        self.scale = scale

    @property
    def data(self) -> Any:
        """The engine's tensor, with real values."""
        if self.scale is not None:  # for good, since whoever asks may change them in place
            adapter = self.within.adapter
            self.stored = adapter.with_feats(self.stored, dequantise(adapter.feats(self.stored), self.scale))
            self.scale = None
        return self.stored

    @property
    def matrix(self) -> torch.Tensor:
        """The features as they are stored. Ask this for their shape: `feats` makes an int8 layer's output wide."""
        return self.within.adapter.feats(self.stored)

    def data_at(self, scale: Scale | None) -> Any:
        """The engine's tensor, with integers at `scale`, or real values for None."""
        if scale is None:
            return self.data
        if scale == self.scale:
            return self.stored
        real = self.matrix if self.scale is None else dequantise(self.matrix, self.scale)
        return self.within.adapter.with_feats(self.stored, self.within.adapter.quantise(real, scale))

    @property
    def coords(self) -> torch.Tensor:
        return self.within.adapter.coords(self.stored, self.level)

    @property
    def feats(self) -> torch.Tensor:
        return self.within.adapter.feats(self.data)

    def with_feats(self, feats: torch.Tensor) -> SparseTensor:
        return SparseTensor(self.within.adapter.with_feats(self.stored, feats), self.level, self.within)

    def feats_on(self, level: Level, scale: Scale | None = None) -> torch.Tensor:
        """The features, to be combined row by row with others on `level`. With a scale, as integers."""
        if self.level is not level:
            raise InputError(f"cannot combine a tensor on the sites of {self.level.name} with one on {level.name}")
        return self.within.adapter.feats(self.data_at(scale))

    def cat(self, other: SparseTensor) -> SparseTensor:
        """This tensor's channels, then the other's. If either is narrow, so is the result."""
        scale = self.scale or other.scale
        joined = self.with_feats(torch.cat([one.feats_on(self.level, scale) for one in (self, other)], dim=1))
        joined.scale = scale
        return joined

    def expose(self, name: str) -> SparseTensor:
        """Offer this tensor as an output of `infer`. Timed passes do not keep it."""
        if self.within.exposed is not None:
            self.within.exposed[name] = self
        return self

    def dense(self) -> torch.Tensor:
        """Scatter into zeros of (batch, channels, *grid)."""
        feats, coords = self.feats, self.coords.long()
        batch_size, shape, channels = self.level.batch_size, grid_of(self.level), feats.shape[1]
        if self.within.adapter.dense_layers and len(shape) == 2:  # an engine's own kernels read a cell at a time
            grid = feats.new_zeros((batch_size, *shape, channels)).movedim(-1, 1)
        else:
            grid = feats.new_zeros((batch_size, channels, *shape))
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
