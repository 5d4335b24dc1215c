"""A training step: a forward pass on batch statistics, a loss, and every parameter's gradient. No weight changes."""

from __future__ import annotations

import math
from functools import lru_cache, partial
from typing import Any, Callable

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from sparsebench.common.errors import InputError, Unsupported
from sparsebench.common.parity import BOXES, GRADIENT, STEP_TOLERANCES
from sparsebench.common.specs import NetworkSpec
from sparsebench.worker.adapter import Adapter
from sparsebench.worker.layers import Backbone, Unit, units
from sparsebench.worker.model.batch_norm import normalised
from sparsebench.worker.model.network import DeviceFrame, Network
from sparsebench.worker.model.plugins import build_backbone
from sparsebench.worker.model.user_model import bound_model
from sparsebench.worker.model.weights import load_weights
from sparsebench.worker.tensor import Outputs, SparseTensor

DIRECTIONS = 8


class Tail(nn.Module):
    """What inference folds or fuses: a unit's bias, norm, residual and ReLU, taken off it and done in plain torch."""

    def __init__(self, unit: Unit) -> None:
        super().__init__()
        self.name, self.bias, self.norm, self.relu = unit.name, unit.bias, unit.norm, unit.relu
        unit.bias, unit.norm, unit.relu = None, None, False

    def forward(self, bare: Callable[..., Any], x: Any, *others: Any) -> Any:
        if not isinstance(x, SparseTensor):
            return self._finished(bare(x, *others), None)
        y, (residual,) = bare(x), others or (None,)
        return y.with_feats(self._finished(y.feats, None if residual is None else residual.feats_on(y.level)))

    def _finished(self, y: torch.Tensor, residual: torch.Tensor | None) -> torch.Tensor:
        if self.bias is not None:
            y = y + self.bias.to(y.dtype).view(-1, *[1] * (y.dim() - 2))
        if self.norm is not None:
            if y.numel() < 2 * y.shape[1]:
                raise InputError(f"{self.name} outputs fewer than two sites, too few for batch statistics")
            y = normalised(y, self.norm)
        if residual is not None:
            y = y + residual
        return y.relu_() if self.relu else y


class TrainingNetwork(Network):
    """Its pass is a step, and also returns the gradients, as the engine lays them out."""

    def __init__(self, backbone: Backbone, adapter: Adapter) -> None:
        if adapter.device.type not in adapter.trains_on:
            raise Unsupported(f"the engine cannot train on {adapter.device.type}: {adapter.why_not_training}")
        if adapter.precision not in STEP_TOLERANCES:
            raise Unsupported(f"in {adapter.precision}, rounding moves gradients too far to tell right from wrong")
        self.learning, self.tails = units(backbone), nn.ModuleList()
        super().__init__(backbone, adapter)
        self.tails.to(adapter.device, self._full_dtype)
        for module in backbone.modules():  # two engines would not drop the same rows
            module.training = "Dropout" not in type(module).__name__
        # A bias before a norm has no gradient but rounding, so a unit's vectors are judged as one.
        groups: dict[str, list[Any]] = {
            **{f"{unit.name} (weight)": [unit.learned] for unit in self.learning},
            **{f"{tail.name} (bias and norm)": list(tail.parameters()) for tail in self.tails},
            **{name: [value] for name, value in backbone.named_parameters() if value.requires_grad},
        }
        self.groups = {name: group for name, group in groups.items() if group}
        self.neutral = [value for group in self.groups.values() for value in group]
        self.copies = list(adapter.copies)
        self.leaves = [*self.neutral, *(copy for copy, _ in self.copies)]
        self.end_part: Callable[[], None] = lambda: None

    def _bind(self, unit: Unit) -> None:
        self.tails.append(Tail(unit))
        unit.learns = True
        super()._bind(unit)
        bare = unit.forward
        if self.adapter.dtype == torch.float64 and units(unit) == [unit]:
            bare = partial(checkpoint, bare, use_reentrant=False)  # or the oracle would keep each tap's rows
        unit.forward = partial(self.tails[-1], bare)

    @torch.enable_grad()
    def run(self, frame: DeviceFrame, everything: bool = False) -> Outputs:
        outputs = self._forward(frame, everything)
        loss = sum(
            _loss(one.feats if isinstance(one, SparseTensor) else one)
            for name, one in outputs.items()
            if not name.endswith(BOXES)
        )
        if not isinstance(loss, torch.Tensor) or not loss.requires_grad:
            raise InputError("no output of the backbone depends on a parameter, so there is nothing to train")
        self.end_part()
        found = torch.autograd.grad(loss, self.leaves, allow_unused=True)
        self.end_part()
        kept = {
            name: one.with_feats(one.feats.detach()) if isinstance(one, SparseTensor) else one.detach()
            for name, one in outputs.items()
        }
        return {**kept, **{f"{i}{GRADIENT}": one for i, one in enumerate(found) if one is not None}}

    def gradients(self, outputs: Outputs, of: list[torch.Tensor]) -> list[torch.Tensor]:
        """In our own layout. Autograd undoes whatever the adapter did to lay a weight out for its engine."""
        laid_out = [*self.neutral, *(source for _, source in self.copies)]
        given = [(one, outputs[key]) for i, one in enumerate(laid_out) if (key := f"{i}{GRADIENT}") in outputs]
        ends, seeds = zip(*given)
        found = torch.autograd.grad(ends, of, seeds, retain_graph=True, allow_unused=True)
        return [torch.zeros_like(value) if gradient is None else gradient for value, gradient in zip(of, found)]

    def compared(self, outputs: Outputs) -> Outputs:
        found = dict(zip(self.neutral, self.gradients(outputs, self.neutral)))
        sketches = {
            f"{name}{GRADIENT}": torch.cat([_sketch(found[value]) for value in group])
            for name, group in self.groups.items()
        }
        return {**{name: one for name, one in outputs.items() if not name.endswith(GRADIENT)}, **sketches}


def bound(spec: NetworkSpec, adapter: Adapter, as_written: bool = False) -> Network:
    """A backbone or a user's model, with its weights, on an engine."""
    adapter.calibration = spec.int8
    if spec.model is not None:
        return bound_model(spec, adapter, as_written)
    backbone = build_backbone(spec)
    load_weights(backbone, spec.weights)
    return (TrainingNetwork if spec.training else Network)(backbone, adapter)


def _loss(output: torch.Tensor) -> torch.Tensor:
    """Binary cross-entropy against labels of 0. A mean's gradients would underflow in fp16, and a sum's overflow."""
    wide = output.to(torch.promote_types(output.dtype, torch.float32))
    return functional.softplus(wide).sum() / math.sqrt(max(output.numel(), 1))


def _sketch(gradient: torch.Tensor) -> torch.Tensor:
    """A weight's input channels, projected on a few fixed directions: every element still counts, in far less room."""
    gradient = gradient.double()
    if gradient.dim() > 1 and gradient.shape[1] > DIRECTIONS:
        gradient = gradient.movedim(1, -1) @ _directions(gradient.shape[1]).to(gradient.device)
    return gradient.flatten()


@lru_cache(maxsize=None)
def _directions(channels: int) -> torch.Tensor:
    signs = np.random.RandomState(channels).choice([-1.0, 1.0], (channels, DIRECTIONS))
    return torch.from_numpy(signs / math.sqrt(DIRECTIONS))
