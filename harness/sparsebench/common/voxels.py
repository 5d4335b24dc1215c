"""Voxelisation: from points to the sites and features that every engine receives."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.common.frame import Frame

MAX_VOXELS = 20_000_000
MAX_CELLS_PER_AXIS = 2**20
MAX_GRID_VOLUME = 2**56


@dataclass(frozen=True)
class VoxelSpec:
    """The `voxels` section of a workload file. Lengths are in x, y, z order, whatever `axes` is."""

    size: tuple[float, float, float]
    features: tuple[str, ...]
    range: tuple[float, float, float, float, float, float] | None = None
    axes: Literal["xyz", "zyx", "yx", "xy"] = "xyz"
    pooling: Literal["mean", "first", "none"] = "mean"
    max_points_per_voxel: int | None = None
    max_voxels: int | None = None
    extra_z_planes: int = 0
    arithmetic: Literal["float64", "float32"] = "float64"

    def __post_init__(self) -> None:
        if not all(0 < size < math.inf for size in self.size):
            raise ValueError("size must be three positive lengths")
        if not self.features:
            raise ValueError("features must name at least one feature")
        for name in ("max_points_per_voxel", "max_voxels"):
            if getattr(self, name) is not None and getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1")
        if self.extra_z_planes < 0:
            raise ValueError("extra_z_planes cannot be negative")
        if self.range is not None:
            if not all(-math.inf < low < high < math.inf for low, high in zip(self.range, self.range[3:])):
                raise ValueError("range must be x, y, z minima followed by larger x, y, z maxima")
            check_grid(self._cells(self.range))

    @property
    def columns(self) -> list[int]:
        return ["xyz".index(axis) for axis in self.axes]

    @property
    def shape(self) -> list[int] | None:
        """The sparse tensor's grid, in the order of `axes`."""
        if self.range is None:
            return None
        cells = self._cells(self.range)
        return [n + self.extra_z_planes * (axis == "z") for n, axis in zip(cells, self.axes)]

    def _cells(self, box: tuple[float, ...]) -> list[int]:
        # A last, partial cell counts; a rounding error of the division does not.
        return [math.ceil(round((box[i + 3] - box[i]) / self.size[i], 4)) for i in self.columns]


@dataclass(frozen=True)
class Voxelised:
    frame: Frame
    outside: int  # points beyond the range
    capped: int  # voxels beyond max_voxels


def check_grid(cells: list[int]) -> None:
    if max(cells) > MAX_CELLS_PER_AXIS or math.prod(cells) > MAX_GRID_VOLUME:
        raise ValueError(
            f"a grid of {' x '.join(f'{n:,}' for n in cells)} cells is past the limit of "
            f"{MAX_CELLS_PER_AXIS:,} per axis and 2^56 in all; use larger voxels or a smaller range"
        )


def voxelise(xyz: np.ndarray, feats: np.ndarray, spec: VoxelSpec, labels: np.ndarray | None = None) -> Voxelised:
    """Sites come in the order of their first point, as a detector's own voxeliser gives them."""
    cells, inside = _cells_in_range(xyz, spec)
    outside = len(xyz) - len(cells[0])
    if outside:
        feats, labels = feats[inside], None if labels is None else labels[inside]
    order, starts = _group(cells)
    firsts = order[starts]
    is_first = np.zeros(len(order), bool)
    is_first[firsts] = True
    voxels = min(len(starts), spec.max_voxels or len(starts))
    if voxels > MAX_VOXELS:
        raise InputError(f"{voxels:,} voxels are past the limit of {MAX_VOXELS:,}; use larger voxels or a range")

    counts = np.diff(starts, append=len(order))
    rows = np.empty(len(order), np.intp)
    rows[order] = np.repeat((np.cumsum(is_first) - 1)[firsts], counts)
    leaders = np.flatnonzero(is_first)[:voxels]
    coords = np.zeros((voxels, 1 + len(cells)), np.int32)
    for column, axis in enumerate(cells, start=1):
        coords[:, column] = axis[leaders]

    kept = rows < voxels if voxels < len(starts) else slice(None)
    if spec.pooling == "none":
        feats = feats[kept]
    elif spec.pooling == "first":
        feats = feats[leaders]
    else:
        # Points that a cap leaves out are summed into a spare row.
        bins = np.minimum(rows, voxels)
        if spec.max_points_per_voxel:
            place = np.arange(len(order)) - np.repeat(starts, counts)
            bins[order[place >= spec.max_points_per_voxel]] = voxels
        feats = _means(feats, bins, voxels)
    frame = Frame(
        coords,
        np.ascontiguousarray(feats, np.float32),
        None if spec.shape is None else np.array(spec.shape),
        rows[kept],
        None if labels is None else labels[kept],
        per_point=spec.pooling == "none",
    )
    return Voxelised(frame, outside, len(starts) - voxels)


def _cells_in_range(xyz: np.ndarray, spec: VoxelSpec) -> tuple[list[np.ndarray], np.ndarray | slice]:
    real = np.dtype(spec.arithmetic).type
    axes = [xyz[:, i].astype(real) for i in range(3)]
    inside: np.ndarray | slice = slice(None)
    if spec.range is not None:
        low, high = spec.range[:3], spec.range[3:]
        inside = np.logical_and.reduce([(p >= real(a)) & (p < real(b)) for p, a, b in zip(axes, low, high)])
        if not inside.any():
            raise InputError(
                f"no point is in range: the points span {_box(xyz.min(0), xyz.max(0))} and the workload's range "
                f"is {_box(low, high)}. Check the units and axes, or set `range` or `transform` in a workload file"
            )
        axes = [p[inside] - real(a) for p, a in zip(axes, low)]
    cells = [np.floor(axes[i] / real(spec.size[i])) for i in spec.columns]
    if spec.range is not None:
        cells = [np.minimum(axis, n - 1) for axis, n in zip(cells, spec._cells(spec.range))]
    else:
        try:
            check_grid([int(max(axis.max(), 0) - min(axis.min(), 0)) + 1 for axis in cells])
        except ValueError as error:
            raise InputError(f"the points span {_box(xyz.min(0), xyz.max(0))}: {error}") from None
    return [axis.astype(np.int64) for axis in cells], inside


def _group(cells: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the points sorted by cell, ties in scan order, and where each cell's run starts."""
    keys, volume = np.zeros_like(cells[0]), 1
    for axis in cells:
        low = int(axis.min())
        extent = int(axis.max()) - low + 1
        keys *= extent
        keys += axis - low
        volume *= extent
    bits = len(keys).bit_length()
    if volume << bits < 2**63:
        # With the index in the low bits, numpy's vectorised sort does the work of a stable argsort.
        packed = np.sort(keys << bits | np.arange(len(keys)))
        order, keys = packed & ((1 << bits) - 1), packed >> bits
    else:
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
    return order, np.flatnonzero(np.diff(keys, prepend=-1))


def _means(feats: np.ndarray, bins: np.ndarray, voxels: int) -> np.ndarray:
    counts = np.bincount(bins)[:voxels]
    means = np.empty((voxels, feats.shape[1]), np.float32)
    for column in range(feats.shape[1]):
        means[:, column] = np.bincount(bins, feats[:, column])[:voxels] / counts
    return means


def _box(low: np.ndarray | tuple[float, ...], high: np.ndarray | tuple[float, ...]) -> str:
    return ", ".join(f"{axis} {a:.6g} to {b:.6g}" for axis, a, b in zip("xyz", low, high))
