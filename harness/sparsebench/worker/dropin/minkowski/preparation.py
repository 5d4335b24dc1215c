"""MinkowskiEngine.utils: preparing weights and inputs."""

from __future__ import annotations

import math
from typing import Any, Sequence

import numpy as np
import torch

from sparsebench.worker.dropin.api import NotCovered
from sparsebench.worker.dropin.bridges import distinct
from sparsebench.worker.dropin.minkowski.options import PACKAGE


def kaiming_normal_(
    tensor: torch.Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: Any = "leaky_relu"
) -> torch.Tensor:
    """It reads a kernel as (tap, in, out), and a matrix as torch does, (out, in)."""
    taps, ins, outs = tensor.shape if tensor.dim() == 3 else (1, *reversed(tensor.shape))
    fan = taps * {"fan_in": ins, "fan_out": outs}[mode.lower()]
    return torch.nn.init.normal_(tensor, 0, torch.nn.init.calculate_gain(nonlinearity, a) / math.sqrt(fan))


def batched_coordinates(coords: Sequence[Any], dtype: torch.dtype = torch.int32, device: Any = None) -> torch.Tensor:
    parts = []
    for sample, part in enumerate(map(torch.as_tensor, coords)):
        if part.is_floating_point() and not dtype.is_floating_point:
            part = part.floor()
        parts.append(torch.nn.functional.pad(part.to(dtype), (1, 0), value=sample))
    return torch.cat(parts).to(device or "cpu")


def sparse_collate(
    coords: Sequence[Any],
    feats: Sequence[Any],
    labels: Sequence[Any] | None = None,
    dtype: torch.dtype = torch.int32,
    device: Any = None,
) -> tuple[Any, ...]:
    sites = batched_coordinates(coords, dtype, device or torch.as_tensor(coords[0]).device)
    columns = [feats] if labels is None else [feats, labels]
    return (sites, *(torch.cat([torch.as_tensor(part) for part in column]) for column in columns))


def batch_sparse_collate(data: Sequence[Any], dtype: torch.dtype = torch.int32, device: Any = None) -> tuple[Any, ...]:
    coords, feats, *labels = zip(*data)
    return sparse_collate(coords, feats, labels[0] if labels else None, dtype, device)


def sparse_quantize(
    coordinates: Any,
    features: Any = None,
    labels: Any = None,
    ignore_label: int = -100,
    return_index: bool = False,
    return_inverse: bool = False,
    return_maps_only: bool = False,
    quantization_size: Any = None,
    device: Any = "cpu",
) -> Any:
    """The first point of each cell. The cells are a torch tensor even for numpy's input."""
    if labels is not None:
        raise NotCovered(f"{PACKAGE}.utils.sparse_quantize(labels=...)")
    size = quantization_size
    if size is not None and not np.isscalar(size):
        size = np.array([float(one) for one in size])
        if isinstance(coordinates, torch.Tensor):
            size = torch.tensor(size, dtype=torch.float32, device=coordinates.device)
    cells = torch.as_tensor(coordinates if size is None else coordinates / size)
    cells = (cells.floor() if cells.is_floating_point() else cells).int().to(device)
    firsts, places = distinct(cells)
    if return_maps_only:
        return (firsts, places) if return_inverse else firsts
    results = [cells[firsts]]
    if features is not None:
        results.append(features[firsts.cpu().numpy() if isinstance(features, np.ndarray) else firsts])
    if return_index:
        results.append(firsts)
    if return_inverse:
        results.append(places)
    return results[0] if len(results) == 1 else tuple(results)
