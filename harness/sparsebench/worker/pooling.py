"""The engine-neutral layers without weights: pooling over a window or a whole sample, and broadcast."""

from __future__ import annotations

from typing import Any, get_args

import torch
from torch import nn

from sparsebench.common.errors import InputError
from sparsebench.worker.adapter import ANY_GEOMETRY, Adapter, Convolve
from sparsebench.worker.geometry import Geometry, Pooling, not_offered
from sparsebench.worker.tensor import SparseTensor


class SparsePool(nn.Module):
    """The maximum, average or sum of the sites in each output's window. Empty cells do not count.

    It outputs the sites of a convolution of that geometry, and zeros where a window holds no site.
    """

    def __init__(self, name: str, geometry: Geometry, how: Pooling) -> None:
        super().__init__()
        self.name, self.geometry, self.how = name, geometry, _known(how)
        self.pool: Convolve | None = None

    def bind(self, adapter: Adapter) -> Convolve:
        if ANY_GEOMETRY not in adapter.offers:
            raise not_offered(self.name, f"{self.how} pooling")
        self.pool = adapter.pooling(self.name, self.geometry, self.how)
        return self.pool

    def forward(self, x: SparseTensor) -> SparseTensor:
        pool, target = self.pool or self.bind(x.within.adapter), x.level.after(self.name, self.geometry)
        return SparseTensor(pool(x.data, x.level, target), target, x.within)


def global_pool(x: SparseTensor, how: Pooling) -> torch.Tensor:
    """A row for each sample of the batch: the maximum, average or sum over its sites, or zeros if it has none."""
    reduce: Any = {"max": torch.amax, "average": torch.mean, "sum": torch.sum}[_known(how)]
    feats, samples = x.feats, [x.feats]
    if x.level.batch_size > 1:
        numbers = x.coords[:, 0]
        samples = [feats[numbers == sample] for sample in range(x.level.batch_size)]
    return torch.stack([reduce(rows, 0) if len(rows) else rows.sum(0) for rows in samples])


def broadcast(x: SparseTensor, values: torch.Tensor) -> torch.Tensor:
    """For each row of `x`, its sample's row of `values`."""
    if x.level.batch_size == 1:
        return values.expand(len(x.matrix), -1)
    return values[x.coords[:, 0].long()]


def _known(how: Pooling) -> Pooling:
    if how not in get_args(Pooling):
        raise InputError(f"pooling is one of {', '.join(get_args(Pooling))}, not {how!r}")
    return how
