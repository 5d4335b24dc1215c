"""spconv's containers, and its layers that only call torch."""

from __future__ import annotations

import functools
import operator
from collections import OrderedDict
from typing import Any, Iterator, Sequence

import torch
from torch import nn

from sparsebench.worker.dropin.spconv.tensor import SparseConvTensor
from sparsebench.worker.sites import distinct_sites


class SparseModule(nn.Module):
    """SparseSequential gives such a module the sparse tensor, and any other its features."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name, self._sparse_unique_name = name, ""


class SparseSequential(SparseModule):
    def __init__(self, *args: Any, **kwargs: nn.Module) -> None:
        super().__init__()
        ordered = args[0].items() if len(args) == 1 and isinstance(args[0], OrderedDict) else enumerate(args)
        for name, module in [*ordered, *kwargs.items()]:
            self.add_module(str(name), module)

    def __getitem__(self, index: int) -> Any:
        return list(self._modules.values())[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __len__(self) -> int:
        return len(self._modules)

    def add(self, module: nn.Module, name: str | None = None) -> None:
        self.add_module(str(len(self)) if name is None else name, module)

    def forward(self, input: Any) -> Any:
        for module in self:
            if isinstance(input, SparseConvTensor) and not is_spconv_module(module):
                input = input.replace_feature(module(input.features))
            else:
                input = module(input)
        return input


def _on_features(name: str, base: type[nn.Module]) -> type[nn.Module]:
    def forward(self: nn.Module, input: Any) -> Any:
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(base.forward(self, input.features))
        return base.forward(self, input)

    return type(name, (base,), {"forward": forward})


SparseBatchNorm = _on_features("SparseBatchNorm", nn.BatchNorm1d)
SparseSyncBatchNorm = _on_features("SparseSyncBatchNorm", nn.SyncBatchNorm)
SparseReLU = _on_features("SparseReLU", nn.ReLU)
SparseIdentity = _on_features("SparseIdentity", nn.Identity)


def is_spconv_module(module: nn.Module) -> bool:
    return isinstance(module, (SparseModule, SparseBatchNorm, SparseReLU))


def assign_name_for_sparse_modules(module: nn.Module) -> None:
    for path, child in module.named_modules():
        if isinstance(child, SparseModule):
            child._sparse_unique_name = path


class Identity(nn.Module):
    def forward(self, input: Any) -> Any:
        return input


class ToDense(SparseModule):
    def forward(self, x: SparseConvTensor) -> torch.Tensor:
        return x.dense()


class RemoveGrid(SparseModule):
    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        return x


class JoinTable(SparseModule):
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return input[0].replace_feature(torch.cat([x.features for x in input], 1))


class AddTable(SparseModule):
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return functools.reduce(operator.add, input)


class AddTableMisaligned(SparseModule):
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return sparse_add(*input)


class ConcatTable(SparseModule):
    def add(self, module: nn.Module) -> ConcatTable:
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list[Any]:
        return [module(input) for module in self._modules.values() if module is not None]


def sparse_add(*tensors: SparseConvTensor) -> SparseConvTensor:
    """On the union of their sites, sorted. If that is one tensor's sites, the sum keeps its keys."""
    first, largest = tensors[0], max(tensors, key=lambda x: len(x.indices))
    coords, rows = distinct_sites(torch.cat([x.indices for x in tensors]), tuple(first.spatial_shape))
    feats = torch.cat([x.features for x in tensors])
    summed = feats.new_zeros((len(coords), feats.shape[1])).index_add_(0, rows, feats)
    if len(coords) > len(largest.indices):
        return SparseConvTensor(summed, coords, first.spatial_shape, first.batch_size)
    own_rows = rows.split([len(x.indices) for x in tensors])[tensors.index(largest)]
    return largest.replace_feature(summed[own_rows])
