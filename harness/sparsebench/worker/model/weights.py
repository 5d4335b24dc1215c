"""A backbone's weights: seeded, or read from arrays in our own layout."""

from __future__ import annotations

import math
import zlib
from typing import Mapping, Sequence

import numpy as np
import torch
from torch import nn

from sparsebench.common.files import load_arrays
from sparsebench.worker.dropin.layers import SparseLayer
from sparsebench.worker.dropin.model import Model, build_model
from sparsebench.worker.layers import Backbone, SparseConv, Unit


def load_weights(backbone: Backbone, path: str | None) -> None:
    if isinstance(backbone, Model):
        assign(backbone.module, model_weights(backbone, path))
    elif path is None:
        seed_weights(backbone)
    else:
        backbone.load_state_dict({name: torch.from_numpy(array) for name, array in load_arrays(path).items()})


@torch.no_grad()
def seed_weights(backbone: Backbone) -> None:
    """Fill in weights that keep activations near the input's size through the whole depth.

    Each tensor is drawn by its name from numpy's frozen generator, so every environment gets the same.
    """
    for prefix, module in backbone.named_modules():
        gain, middle = (module.seed_gain, module.seed_bias) if isinstance(module, Unit) else (1.0, 0.0)
        for name, value in module.named_parameters(recurse=False):
            if value.dim() > 1:
                taps = _live_taps(module) if isinstance(module, Unit) else math.prod(value.shape[2:])
                bound = gain * _bound(taps * value.shape[1])
                _draw(value, f"{prefix}.{name}", -bound, bound)
            elif name == "bias":
                _draw(value, f"{prefix}.{name}", middle - 0.1, middle + 0.1)
        if isinstance(module, Unit) and module.norm is not None:
            for name, low, high in (
                ("weight", 0.8, 1.2),
                ("running_mean", -0.1, 0.1),
                ("running_var", 0.8, 1.2),
            ):
                _draw(getattr(module.norm, name), f"{prefix}.norm.{name}", low, high)


def state_of(module: nn.Module) -> dict[str, torch.Tensor]:
    return {name: value for name, value in module.state_dict().items() if isinstance(value, torch.Tensor)}


def as_array(value: torch.Tensor) -> np.ndarray:
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy()


@torch.no_grad()
def assign(module: nn.Module, arrays: Mapping[str, np.ndarray]) -> None:
    """Not through `load_state_dict`, whose hooks in some code bases would take them for an older layout."""
    for name, value in state_of(module).items():
        value.copy_(torch.from_numpy(arrays[name]))


def model_weights(model: Model, path: str | None) -> dict[str, np.ndarray]:
    """A user's model's, by its own names. Without a file, its layers' random weights are drawn again by name.

    They are the ones that change with the seed. What the model's own code loads or sets does not, and is kept.
    """
    if path is not None:
        return load_arrays(path)
    own, reseeded = state_of(model.module), state_of(build_model(model.spec, seed=1).module)
    modules, drawn_for = dict(model.module.named_modules()), {}  # by address, since names may share a tensor
    for name, value in own.items():
        path, _, leaf = name.rpartition(".")
        bound = _bound_in_model(modules.get(path), leaf, value)
        if bound and name in reseeded and reseeded[name].shape == value.shape:
            drawn = torch.empty_like(value)
            _draw(drawn, name, -bound, bound)
            drawn_for[value.data_ptr(), value.shape] = torch.where(value == reseeded[name], value, drawn)
    return {name: as_array(drawn_for.get((value.data_ptr(), value.shape), value)) for name, value in own.items()}


def _bound_in_model(module: nn.Module | None, leaf: str, value: torch.Tensor) -> float | None:
    """None for a tensor whose part in the model is unknown, which keeps the model's own draw."""
    if not isinstance(module, (SparseLayer, nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)) or not value.numel():
        return None
    if leaf == "bias":
        return 0.1
    if not isinstance(module, SparseLayer):
        return _bound(value[0].numel()) if leaf == "weight" else None
    if leaf != module.weight_name:
        return None
    taps = 1.0
    for geometry in module.geometries()[:1]:
        blocks = geometry.kind == "dilating" and geometry.kernel == geometry.stride
        taps = min(_occupied("floor" if blocks else geometry.kind, geometry.kernel), geometry.volume)
    return _bound(taps * module.in_channels)


def _bound(terms: float) -> float:
    return math.sqrt(3.6 / terms)


def _live_taps(unit: Unit) -> float:
    if not unit.sparse:
        return math.prod(unit.kernel)
    return _occupied(unit.geometry.kind if isinstance(unit, SparseConv) else "subm", unit.kernel)


def _occupied(kind: str, kernel: Sequence[int]) -> float:
    """How many taps meet an occupied cell: on a surface, only part of a 3D kernel does."""
    volume = math.prod(kernel)
    return volume if len(kernel) == 2 else {"transposed": 1.0, "floor": 2.0}.get(kind, volume**0.8)


def _draw(value: torch.Tensor, name: str, low: float, high: float) -> None:
    uniform = np.random.RandomState(zlib.crc32(name.encode())).uniform(low, high, tuple(value.shape))
    value.copy_(torch.from_numpy(uniform))
