"""TorchSparse's layers and functions that hand the feature matrix to torch."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from sparsebench.worker.dropin.torchsparse.tensors import SparseTensor, fapply


def _on_features(name: str, layer: Any) -> type:
    return type(name, (layer,), {"forward": lambda self, input: input.holding(layer.forward(self, input.feats))})


LAYERS = {
    name: _on_features(name, layer)
    for name, layer in {
        "BatchNorm": nn.BatchNorm1d,
        "InstanceNorm": nn.InstanceNorm1d,
        "LeakyReLU": nn.LeakyReLU,
        "ReLU": nn.ReLU,
        "SiLU": nn.SiLU,
    }.items()
}


def relu(input: SparseTensor, inplace: bool = True) -> SparseTensor:
    return fapply(input, functional.relu, inplace=inplace)


def silu(input: SparseTensor, inplace: bool = True) -> SparseTensor:
    return fapply(input, functional.silu, inplace=inplace)


def leaky_relu(input: SparseTensor, negative_slope: float = 0.1, inplace: bool = True) -> SparseTensor:
    return fapply(input, functional.leaky_relu, negative_slope, inplace=inplace)


def _samples(x: SparseTensor) -> list[torch.Tensor]:
    """For each sample, which rows are its own."""
    rows = x.sites.rows
    return [rows.coords[:, 0] == sample for sample in range(rows.level.batch_size)]


def global_avg_pool(inputs: SparseTensor) -> torch.Tensor:
    return torch.stack([inputs.feats[own].mean(0) for own in _samples(inputs)])


def global_max_pool(inputs: SparseTensor) -> torch.Tensor:
    return torch.stack([inputs.feats[own].amax(0) for own in _samples(inputs)])


class GlobalAvgPool(nn.Module):
    def forward(self, input: SparseTensor) -> torch.Tensor:
        return global_avg_pool(input)


class GlobalMaxPool(nn.Module):
    def forward(self, input: SparseTensor) -> torch.Tensor:
        return global_max_pool(input)


class GroupNorm(nn.GroupNorm):
    def forward(self, input: Any) -> Any:
        feats = torch.empty_like(input.feats)
        for own in _samples(input):
            feats[own] = super().forward(input.feats[own].T[None])[0].T
        return input.holding(feats)
