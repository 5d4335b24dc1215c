"""The units that a model's layers turn into. Each is made, folded and bound when a pass first needs it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable, Hashable, NamedTuple

import torch
from torch import nn

from sparsebench.worker.dropin.stamps import Stamp, Stamps, without_values
from sparsebench.worker.geometry import Geometry, Pooling
from sparsebench.worker.layers import Norm, SparseConv, Unit
from sparsebench.worker.pooling import SparsePool


class Convolved(NamedTuple):
    """One call of a convolution."""

    owner: nn.Module | None
    geometry: Geometry
    weight: torch.Tensor
    bias: torch.Tensor | None
    lay_out: Callable[[torch.Tensor], torch.Tensor]


class Normed(NamedTuple):
    """One call of a batch norm on its running statistics."""

    mean: torch.Tensor
    variance: torch.Tensor
    weight: torch.Tensor | None
    bias: torch.Tensor | None
    eps: float


@dataclass(frozen=True)
class Recipe:
    convolution: Convolved
    norm: Normed | None
    relu: bool

    @property
    def tensors(self) -> list[torch.Tensor | None]:
        return [self.convolution.weight, self.convolution.bias, *(self.norm[:4] if self.norm else ())]

    def unit(self, name: str) -> SparseConv:
        """Unbound, on the host."""
        call, norm = self.convolution, self.norm
        weight = call.lay_out(call.weight.detach())
        out_channels, in_channels = weight.shape[:2]
        spec = None if norm is None else Norm(name, norm.eps)
        unit = SparseConv(name, call.geometry, in_channels, out_channels, spec, call.bias is not None, self.relu)
        targets: list[torch.Tensor | None] = [unit.weight, unit.bias]
        if unit.norm is not None:
            targets += [unit.norm.running_mean, unit.norm.running_var, unit.norm.weight, unit.norm.bias]
        for target, values in zip(targets, [weight, *self.tensors[1:]]):
            if target is not None and values is not None:
                target.data = values.detach().to("cpu", torch.float64, copy=True).reshape(target.shape).contiguous()
        return unit


class _Made(NamedTuple):
    unit: SparseConv
    recipe: Recipe
    stamp: Stamp


class Units(nn.Module):
    """Named as in the model's state dict. A layer that is used in a second way is NAME#2."""

    def __init__(self, model: nn.Module, bind: Callable[[Unit], None]) -> None:
        super().__init__()
        self._bind, self.stamps, self.first_pass = bind, Stamps(model), True
        self._paths = {id(module): path for path, module in model.named_modules()}
        self._buffers_of_model = {id(buffer) for buffer in model.buffers()}
        self._weights = {id(value): key.rpartition(".")[0] or key for key, value in model.named_parameters()}
        self._made: dict[Hashable, _Made] = {}
        self._pools: dict[Hashable, SparsePool] = {}
        self._channels: dict[Hashable, torch.Size] = {}
        self._names: dict[Hashable, str] = {}
        self._loose = 0  # calls in this pass that belong to no module of the model

    def start_pass(self) -> None:
        self._loose = 0
        self.stamps.start_pass()

    def end_pass(self) -> None:
        self.first_pass = False
        if self.stamps.settle():
            self._made = {key: made._replace(stamp=without_values(made.stamp)) for key, made in self._made.items()}

    def holds(self, statistics: torch.Tensor) -> bool:
        return id(statistics) in self._buffers_of_model

    def place(self, owner: nn.Module | None, weight: torch.Tensor | None = None) -> str:
        """Where in the model a call is."""
        if id(owner) in self._paths:
            return self._paths[id(owner)] or type(owner).__name__
        if id(weight) in self._weights:
            return self._weights[id(weight)]
        self._loose += 1
        return f"(call {self._loose})"

    def channels(self, place: str, weight: torch.Tensor, lay_out: Callable[[torch.Tensor], torch.Tensor]) -> torch.Size:
        """Out, then in."""
        key = place, weight.shape
        if key not in self._channels:
            self._channels[key] = lay_out(weight.detach()).shape[:2]
        return self._channels[key]

    def convolution(self, place: str, recipe: Recipe) -> SparseConv:
        call, norm = recipe.convolution, recipe.norm
        weight = id(call.weight) if id(call.weight) in self._weights else None
        key = place, call.geometry, weight, call.bias is None, norm and (id(norm.mean), norm.eps), recipe.relu
        made, now = self._made.get(key), self.stamps.of(recipe.tensors)
        if made is None or not (made.stamp == now or _recomputed(made, recipe, self.stamps)):
            unit = recipe.unit(self._name(key, place))
            self._bind(unit)
            self._adopt(key, unit)
            made = self._made[key] = _Made(unit, recipe, now)
        return made.unit

    def pool(self, place: str, geometry: Geometry, how: Pooling) -> SparsePool:
        key = place, geometry, how
        if key not in self._pools:
            self._pools[key] = SparsePool(self._name(key, place), geometry, how)
            self._adopt(key, self._pools[key])
        return self._pools[key]

    def unbound(self) -> list[Unit]:
        """Fresh copies of the convolutions that passes have met so far."""
        return [made.recipe.unit(made.unit.name) for made in self._made.values()]

    def _adopt(self, key: Hashable, layer: nn.Module) -> None:
        self.add_module(str(list(self._names).index(key)), layer)

    def _name(self, key: Hashable, place: str) -> str:
        if key not in self._names:
            uses = sum(name.partition("#")[0] == place for name in self._names.values())
            self._names[key] = f"{place}#{uses + 1}" if uses else place
        return self._names[key]


def _recomputed(made: _Made, recipe: Recipe, stamps: Stamps) -> bool:
    """Whether the model makes the same weights anew in each pass, as weight normalisation does."""
    pairs = zip(made.recipe.tensors, recipe.tensors)
    return stamps.of(made.recipe.tensors) == made.stamp and all(
        old is new or (old is not None and new is not None and torch.equal(old, new)) for old, new in pairs
    )
