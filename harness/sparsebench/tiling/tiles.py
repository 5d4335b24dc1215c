"""Tiles: columns of the map's own lattice, whose edges and halos fall between the network's coarsest cells."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.common.voxels import MAX_CELLS_PER_AXIS
from sparsebench.config.tiling import HALO_CELLS, TILE_CELLS

Tile = tuple[int, int]


@dataclass(frozen=True)
class Tiling:
    """Lengths are in cells, and `xy` is an array of the x and y cells of points."""

    side: int
    halo: int
    stride: int

    def corner(self, tile: Tile) -> np.ndarray:
        return np.array(tile) * self.side

    def centre(self, tile: Tile) -> np.ndarray:
        return self.corner(tile) + self.side // 2 // self.stride * self.stride

    def holds(self, tile: Tile, xy: np.ndarray) -> np.ndarray:
        """With its halo."""
        low, high = self.corner(tile) - self.halo, self.corner(tile) + self.side + self.halo
        return (xy[:, 0] >= low[0]) & (xy[:, 0] < high[0]) & (xy[:, 1] >= low[1]) & (xy[:, 1] < high[1])

    def weights(self, tile: Tile, xy: np.ndarray) -> np.ndarray:
        """A tile's share in the average. It fades across the edge, and over all tiles the shares sum to 1.

        The outer three quarters of the halo are context alone: scores there have seen too little of the map.
        """
        inside = self.side / 2 - np.abs(xy + 0.5 - self.corner(tile) - self.side / 2)
        return np.clip(0.5 + inside / max(self.halo / 2, 1), 0, 1).prod(axis=1)


def around(tile: Tile) -> list[Tile]:
    """The tile and the eight that touch it."""
    return [(tile[0] + dx, tile[1] + dy) for dx in (-1, 0, 1) for dy in (-1, 0, 1)]


def aligned_tiling(tile_m: float | None, halo_m: float | None, cell_m: float, stride: int) -> Tiling:
    """Both lengths are rounded up to whole cells of the coarsest level."""

    def cells(length_m: float | None, default: int) -> int:
        wanted = default if length_m is None else min(length_m / cell_m, 2 * MAX_CELLS_PER_AXIS)
        return math.ceil(round(wanted / stride, 6)) * stride

    side = max(cells(tile_m, TILE_CELLS), stride)
    halo = cells(halo_m, min(HALO_CELLS, side))
    if halo > side:
        raise InputError(f"a halo of {halo_m:g} m is wider than the tile of {side * cell_m:g} m; use larger tiles")
    return Tiling(side, halo, stride)
