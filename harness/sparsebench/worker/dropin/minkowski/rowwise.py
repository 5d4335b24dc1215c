"""MinkowskiEngine's layers and functions that hand the feature matrix to torch."""

from __future__ import annotations

import functools
import operator
from abc import ABC
from typing import Any, Callable, ClassVar

import torch
from torch import nn
from torch.nn import functional

from sparsebench.worker.dropin.minkowski.base import Tensor
from sparsebench.worker.dropin.minkowski.tensors import SparseTensor, TensorField, union
from sparsebench.worker.dropin.minkowski.windows import MinkowskiModuleBase

NONLINEAR_LAYERS = """AlphaDropout CELU Dropout ELU GELU Hardshrink Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid
LogSoftmax PReLU RReLU ReLU ReLU6 SELU SiLU Sigmoid Softmax Softmin Softplus Softshrink Softsign Tanh Tanhshrink
Threshold"""
FUNCTIONS = """alpha_dropout batch_norm celu dropout elu gelu glu gumbel_softmax hardshrink hardsigmoid hardswish
hardtanh leaky_relu linear log_softmax logsigmoid normalize prelu relu relu6 rrelu selu sigmoid silu softmax softmin
softplus softshrink softsign tanh tanhshrink threshold"""
LOSSES = """binary_cross_entropy binary_cross_entropy_with_logits cross_entropy hinge_embedding_loss kl_div l1_loss
mse_loss multi_margin_loss multilabel_margin_loss multilabel_soft_margin_loss nll_loss poisson_nll_loss smooth_l1_loss
soft_margin_loss"""


class MinkowskiNetwork(nn.Module, ABC):
    def __init__(self, D: int) -> None:
        super().__init__()
        self.D = D


class MinkowskiNonlinearityBase(MinkowskiModuleBase):
    MODULE: ClassVar[Callable[..., nn.Module]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.module = self.MODULE(*args, **kwargs)

    def forward(self, input: Tensor) -> Tensor:
        return input.holding(self.module(input.F))


NONLINEARITIES = {
    f"Minkowski{name}": type(f"Minkowski{name}", (MinkowskiNonlinearityBase,), {"MODULE": getattr(nn, name)})
    for name in NONLINEAR_LAYERS.split()
}


def _on_features(name: str, keeps_places: bool) -> Callable[..., Any]:
    def call(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        result = getattr(functional, name)(input.F, *args, **kwargs)
        return input.holding(result) if keeps_places else result

    return call


FUNCTIONAL = {
    **{name: _on_features(name, keeps_places=True) for name in FUNCTIONS.split()},
    **{name: _on_features(name, keeps_places=False) for name in LOSSES.split()},
}


class MinkowskiBatchNorm(nn.Module):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__()
        self.bn = nn.BatchNorm1d(num_features, eps, momentum, affine, track_running_stats)

    def forward(self, input: Tensor) -> Tensor:
        return input.holding(self.bn(input.F))


class MinkowskiSyncBatchNorm(MinkowskiBatchNorm):
    """Outside training it is an ordinary batch norm."""

    def __init__(self, *args: Any, process_group: Any = None, **kwargs: Any) -> None:
        super().__init__(*args[:5], **kwargs)

    @classmethod
    def convert_sync_batchnorm(cls, module: nn.Module, process_group: Any = None) -> nn.Module:
        return module


class MinkowskiLinear(nn.Module):
    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__()
        self.linear = nn.Linear(in_features, out_features, bias)

    def forward(self, input: Tensor) -> Tensor:
        return input.holding(self.linear(input.F))


class MinkowskiSinusoidal(MinkowskiModuleBase):
    def __init__(self, in_channel: int, out_channel: int) -> None:
        super().__init__()
        self.in_channel, self.out_channel = in_channel, out_channel
        self.kernel, self.bias, self.coef = (nn.Parameter(torch.rand(rows, out_channel)) for rows in (in_channel, 1, 1))

    def forward(self, input: Tensor) -> Tensor:
        return input.holding(self.coef * torch.sin(input.F @ self.kernel + self.bias))


def _of_several(combine: Callable[[list[torch.Tensor]], torch.Tensor]) -> Callable[..., Tensor]:
    def call(*sparse_tensors: Any) -> Tensor:
        first, *others = sparse_tensors[0] if len(sparse_tensors) == 1 else sparse_tensors
        for other in others:
            first.check_same_places(other)
        result: Tensor = first.holding(combine([first.F, *(other.F for other in others)]))
        return result

    return call


def _total(feats: list[torch.Tensor]) -> torch.Tensor:
    return functools.reduce(operator.add, feats)


def _variance(feats: list[torch.Tensor]) -> torch.Tensor:
    middle = _total(feats) / len(feats)
    return _total([(one - middle) * (one - middle) for one in feats]) / len(feats)


cat = _of_several(lambda feats: torch.cat(feats, dim=1))
total = _of_several(_total)
mean = _of_several(lambda feats: _total(feats) / len(feats))
var = _of_several(_variance)


def _stack(name: str, combine: Callable[..., Tensor]) -> type:
    return type(name, (nn.Sequential,), {"forward": lambda self, x: combine([branch(x) for branch in self])})


STACKS = {
    f"MinkowskiStack{name}": _stack(f"MinkowskiStack{name}", combine)
    for name, combine in {"Cat": cat, "Sum": total, "Mean": mean, "Var": var}.items()
}


class MinkowskiUnion(nn.Module):
    def forward(self, *inputs: SparseTensor) -> SparseTensor:
        return union(list(inputs), operator.add)


class MinkowskiToFeature(MinkowskiModuleBase):
    def forward(self, x: Tensor) -> torch.Tensor:
        return x.F


class MinkowskiToDenseTensor(MinkowskiModuleBase):
    def __init__(self, shape: torch.Size | None = None) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, input: SparseTensor) -> torch.Tensor:
        return input.dense(self.shape)[0]


class MinkowskiToSparseTensor(MinkowskiModuleBase):
    def __init__(self, remove_zeros: bool = True, coordinates: torch.Tensor | None = None) -> None:
        super().__init__()
        self.remove_zeros, self.coordinates = remove_zeros, coordinates

    def forward(self, input: TensorField | torch.Tensor) -> SparseTensor:
        if isinstance(input, TensorField):
            return input.sparse()
        return to_sparse(input) if self.remove_zeros else to_sparse_all(input, self.coordinates)


def to_sparse(x: torch.Tensor, format: str | None = None, coordinates: Any = None, device: Any = None) -> SparseTensor:
    """The cells where any channel is not zero. `format` is such as "BCXX" or "BXXC"."""
    cells = x.movedim(1 if format is None else format.index("C"), -1)
    occupied = (cells != 0).any(-1)
    return SparseTensor(cells[occupied], occupied.nonzero().int())


def dense_coordinates(shape: Any) -> torch.Tensor:
    return torch.ones(shape[0], *shape[2:], dtype=torch.bool).nonzero().int()


def to_sparse_all(dense_tensor: torch.Tensor, coordinates: torch.Tensor | None = None) -> SparseTensor:
    coords = dense_coordinates(dense_tensor.shape) if coordinates is None else coordinates
    return SparseTensor(dense_tensor.movedim(1, -1).flatten(0, -2), coords, device=dense_tensor.device)
