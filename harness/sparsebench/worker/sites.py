"""Site arithmetic in plain torch, for steps that an engine has no layer for."""

from __future__ import annotations

import torch

from sparsebench.worker.geometry import Geometry


def floor_div(values: torch.Tensor, divisor: torch.Tensor | int) -> torch.Tensor:
    return torch.div(values, divisor, rounding_mode="floor")  # `//` truncates before torch 1.13


def _coords_of(keys: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    columns = []
    for cells in reversed(shape):
        columns.append(keys % cells)
        keys = floor_div(keys, cells)
    return torch.stack([keys, *reversed(columns)], dim=1).int()


def distinct_sites(coords: torch.Tensor, shape: tuple[int, ...]) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the distinct rows of in-grid `coords`, and where each given row went."""
    keys = coords[:, 0].long()
    for axis, cells in enumerate(shape, start=1):
        keys = keys * cells + coords[:, axis]
    keys, rows = torch.unique(keys, return_inverse=True)
    return _coords_of(keys, shape), rows


def find_sites(sites: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    """Return the row of `sites` that equals each row of `wanted`, or -1. Neither needs a grid."""
    both = torch.cat([sites, wanted]).long()
    low, high = torch.aminmax(both, dim=0)
    keys = torch.zeros_like(both[:, 0])
    for column, cells in zip((both - low).T, high - low + 1):
        keys = keys * cells + column
    known, rows = keys[: len(sites)].sort()
    places = torch.searchsorted(known, keys[len(sites) :]).clamp_(max=len(sites) - 1)
    return rows[places].masked_fill_(known[places] != keys[len(sites) :], -1)


def dilated_sites(coords: torch.Tensor, geometry: Geometry, shape: tuple[int, ...]) -> torch.Tensor:
    """Return the sites that a dilating layer outputs on a grid of `shape`."""
    keys, rows = coords[:, 0].long(), torch.arange(len(coords), device=coords.device)
    axes = zip(shape, geometry.extent, geometry.stride, geometry.padding, geometry.spacing)
    for axis, (cells, extent, stride, padding, spacing) in enumerate(axes, start=1):
        padded = coords[rows, axis][:, None] + padding
        reached = floor_div(padded, stride) - torch.arange(-(-extent // stride), device=coords.device)
        within = padded - reached * stride
        valid = (within < extent) & (reached >= 0) & (reached < cells)
        if spacing > 1:
            valid &= within % spacing == 0
        row, step = valid.nonzero(as_tuple=True)
        keys, rows = keys[row] * cells + reached[row, step], rows[row]
    return _coords_of(torch.unique(keys), shape)


def floor_sites(coords: torch.Tensor, stride: tuple[int, ...]) -> torch.Tensor:
    """Return the sites that a floor layer outputs."""
    cells = floor_div(coords, coords.new_tensor((1, *stride)))
    if not len(cells):
        return cells
    low, high = torch.aminmax(cells, dim=0)
    return distinct_sites(cells - low, tuple((high - low + 1).tolist()[1:]))[0] + low.int()


def neighbour_rows(fine: torch.Tensor, coarse: torch.Tensor, geometry: Geometry) -> torch.Tensor:
    """Return, by tap and site of `coarse`, the row of `fine` that the tap joins it to, or -1."""
    offsets = fine.new_tensor([[0, *tap] for tap in geometry.taps]) - fine.new_tensor((0, *geometry.padding))
    if not len(fine) or not len(coarse):
        return torch.full((len(offsets), len(coarse)), -1, device=fine.device)
    wanted = coarse * coarse.new_tensor((1, *geometry.stride)) + offsets[:, None]
    return find_sites(fine, wanted.flatten(0, 1)).view(len(offsets), -1)
