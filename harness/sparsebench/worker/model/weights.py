"""A backbone's weights: seeded, or read from arrays in our own layout."""

from __future__ import annotations

import math
import zlib

import numpy as np
import torch

from sparsebench.common.files import load_arrays
from sparsebench.worker.layers import Backbone, SparseConv, Unit


def load_weights(backbone: Backbone, path: str | None) -> None:
    if path is None:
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
                bound = gain * math.sqrt(3.6 / (taps * value.shape[1]))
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


def _live_taps(unit: Unit) -> float:
    """How many taps meet an occupied cell: on a surface, only part of a 3D kernel does."""
    volume = math.prod(unit.kernel)
    if not unit.sparse or len(unit.kernel) == 2:
        return volume
    kind = unit.geometry.kind if isinstance(unit, SparseConv) else "subm"
    return {"transposed": 1.0, "floor": 2.0}.get(kind, volume**0.8)


def _draw(value: torch.Tensor, name: str, low: float, high: float) -> None:
    uniform = np.random.RandomState(zlib.crc32(name.encode())).uniform(low, high, tuple(value.shape))
    value.copy_(torch.from_numpy(uniform))
