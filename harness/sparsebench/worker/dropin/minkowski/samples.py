"""MinkowskiEngine's layers over whole samples: global pools, broadcast and instance norm."""

from __future__ import annotations

from typing import Any, ClassVar

import torch
from torch import nn

from sparsebench.common.errors import InputError
from sparsebench.worker.dropin.api import NotCovered
from sparsebench.worker.dropin.features import Features, on_engine, plain
from sparsebench.worker.dropin.minkowski.base import Tensor
from sparsebench.worker.dropin.minkowski.options import PACKAGE
from sparsebench.worker.dropin.minkowski.tensors import SparseTensor
from sparsebench.worker.dropin.minkowski.windows import MinkowskiModuleBase
from sparsebench.worker.dropin.pending import Value
from sparsebench.worker.dropin.running import current
from sparsebench.worker.geometry import Pooling
from sparsebench.worker.pooling import broadcast, global_pool

POOLS: dict[str, Pooling] = {"SUM": "sum", "AVG": "average", "MAX": "max"}
INSTANCE_NORM_EPS = 1e-8


def pooled(x: Tensor, how: Pooling) -> torch.Tensor:
    """A row for each sample that occurs, by rising batch index. The engine's own order is that of a hash table."""
    samples = x.coordinate_manager.samples
    if not isinstance(x, SparseTensor):
        reduce: Any = {"max": torch.amax, "average": torch.mean, "sum": torch.sum}[how]
        parts = x.decomposed_features
        return torch.stack([reduce(parts[sample], 0) for sample in samples.tolist()])
    if x.pooled:
        return plain(x.F).clone()
    tensor = on_engine(x.F, x.rows)
    with current().on_engine():
        values = global_pool(tensor, how)
    return values if len(values) == len(samples) else values[samples]


def spread(x: SparseTensor, values: torch.Tensor) -> torch.Tensor:
    """For each row of `x`, its sample's row of `values`."""
    samples, values = x.coordinate_manager.samples, plain(values)
    if len(values) != len(samples):
        raise InputError(f"{PACKAGE} broadcasts one row to each of {len(samples)} samples, but got {len(values):,}")
    if len(samples) != x.rows.level.batch_size:
        values = values.new_zeros((int(samples[-1]) + 1, values.shape[1])).index_copy_(0, samples, values)
    tensor = on_engine(x.F, x.rows)
    with current().on_engine():
        matrix = broadcast(tensor, values).clone(memory_format=torch.contiguous_format)
    return Features.of(Value(x.rows, values.shape[1], matrix))


class MinkowskiGlobalPooling(MinkowskiModuleBase):
    default: ClassVar[Pooling] = "average"

    def __init__(self, mode: Any = None) -> None:
        super().__init__()
        self.how = self.default if mode is None else POOLS[mode.name.split("_")[1]]

    def forward(self, input: Tensor, coordinates: Any = None) -> SparseTensor:
        if coordinates is not None:
            raise NotCovered(f"{PACKAGE}.MinkowskiGlobalPooling onto given coordinates")
        manager = input.coordinate_manager
        return SparseTensor(pooled(input, self.how), coordinate_map_key=manager.origin(), coordinate_manager=manager)


class MinkowskiGlobalAvgPooling(MinkowskiGlobalPooling):
    pass


class MinkowskiGlobalSumPooling(MinkowskiGlobalPooling):
    default = "sum"


class MinkowskiGlobalMaxPooling(MinkowskiGlobalPooling):
    default = "max"


class MinkowskiBroadcast(MinkowskiModuleBase):
    def forward(self, input: SparseTensor, input_glob: SparseTensor) -> SparseTensor:
        return input.holding(self._combine(input.F, spread(input, input_glob.F)))

    def _combine(self, own: torch.Tensor, shared: torch.Tensor) -> torch.Tensor:
        return shared


class MinkowskiBroadcastAddition(MinkowskiBroadcast):
    def _combine(self, own: torch.Tensor, shared: torch.Tensor) -> torch.Tensor:
        return own + shared


class MinkowskiBroadcastMultiplication(MinkowskiBroadcast):
    def _combine(self, own: torch.Tensor, shared: torch.Tensor) -> torch.Tensor:
        return own * shared


class MinkowskiBroadcastConcatenation(MinkowskiBroadcast):
    def _combine(self, own: torch.Tensor, shared: torch.Tensor) -> torch.Tensor:
        return torch.cat([own, shared], dim=1)


class MinkowskiInstanceNorm(MinkowskiModuleBase):
    def __init__(self, num_features: int) -> None:
        super().__init__()
        self.num_features = num_features
        self.weight, self.bias = nn.Parameter(torch.ones(1, num_features)), nn.Parameter(torch.zeros(1, num_features))

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, input: SparseTensor) -> SparseTensor:
        centred = input.F - spread(input, pooled(input, "average"))
        variance = pooled(input.holding(centred * centred), "average")
        wide = variance.to(torch.promote_types(variance.dtype, torch.float32))  # half precision would lose the epsilon
        scale = ((wide + INSTANCE_NORM_EPS).rsqrt() * self.weight).to(variance.dtype)
        return input.holding(centred * spread(input, scale) + self.bias)
