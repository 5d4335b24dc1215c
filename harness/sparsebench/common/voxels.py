"""Voxelisation: from points to the sites and features that every engine receives."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.common.frame import Frame, batch

MAX_VOXELS = 20_000_000
MAX_CELLS_PER_AXIS = 2**20
MAX_GRID_VOLUME = 2**56
BLOCK = 16_384  # points whose temporaries stay in the processor's cache


@dataclass(frozen=True)
class VoxelSpec:
    """The `voxels` section of a workload file. Lengths are in x, y, z order, whatever `axes` is."""

    size: tuple[float, float, float]
    features: tuple[str, ...]
    range: tuple[float, float, float, float, float, float] | None = None
    axes: Literal["xyz", "zyx", "yx", "xy", "xyzt"] = "xyz"
    pooling: Literal["mean", "first", "none"] = "mean"
    max_points_per_voxel: int | None = None
    max_voxels: int | None = None
    extra_z_planes: int = 0
    arithmetic: Literal["float64", "float32"] = "float64"
    rounding: Literal["floor", "nearest"] = "floor"
    origin: Literal["zero", "lowest"] = "zero"  # `lowest` numbers the cells from the cloud's own minima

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
            if self.axes == "xyzt" or self.rounding != "floor" or self.origin != "zero":
                raise ValueError("a range needs `rounding: floor`, `origin: zero` and no time axis")
            if not all(-math.inf < low < high < math.inf for low, high in zip(self.range, self.range[3:])):
                raise ValueError("range must be x, y, z minima followed by larger x, y, z maxima")
            check_grid(self._cells(self.range))

    @property
    def columns(self) -> list[int]:
        return ["xyzt".index(axis) for axis in self.axes]

    def cells_of(self, positions: np.ndarray, column: int) -> np.ndarray:
        """Along one axis. Time is already counted in sweeps."""
        scaled = positions / positions.dtype.type((*self.size, 1)[column])
        return np.floor(scaled) if self.rounding == "floor" else np.rint(scaled)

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
    """Sites come in the order of their first point, as a detector's own voxeliser gives them.

    With a time axis, `xyz` has a fourth column: the number of each point's sweep.
    """
    corner, extents = _bounds(xyz, spec)
    keys = np.empty(len(xyz), np.int64)
    for block in _blocks(len(xyz)):
        keys[block] = _keys(xyz[block], spec, corner, extents)
    outside = int(np.count_nonzero(keys < 0))
    if spec.range is not None and outside == len(xyz):
        raise InputError(
            f"no point is in range: the points span {_box(xyz.min(0), xyz.max(0))} and the workload's range is "
            f"{_box(spec.range[:3], spec.range[3:])}. Check the units and axes, or set `range` or `transform` "
            "in a workload file"
        )
    if outside:
        inside = np.flatnonzero(keys >= 0)
        keys, feats, labels = keys[inside], feats.T.take(inside, axis=1).T, None if labels is None else labels[inside]
    order, starts = _group(keys, math.prod(extents))
    voxels = min(len(starts), spec.max_voxels or len(starts))
    if voxels > MAX_VOXELS:
        raise InputError(f"{voxels:,} voxels are past the limit of {MAX_VOXELS:,}; use larger voxels or a range")

    firsts, counts = order[starts], np.diff(starts, append=len(order))
    is_first = np.zeros(len(order), bool)
    is_first[firsts] = True
    leaders = np.flatnonzero(is_first)
    rows = np.empty(len(order), np.int32)
    rows[leaders] = np.arange(len(leaders), dtype=np.int32)
    rows[order] = np.repeat(rows[firsts], counts)
    leaders = leaders[:voxels]
    coords = np.zeros((voxels, 1 + len(extents)), np.int32)
    numbered_from = corner if spec.origin == "zero" else [0] * len(corner)
    for block in _blocks(voxels):
        _fill_cells(coords[block, 1:], keys[leaders[block]], numbered_from, extents)

    kept = rows < voxels if voxels < len(starts) else slice(None)
    if spec.pooling == "none":
        feats = feats[kept]
    elif spec.pooling == "first":
        feats = feats[leaders]
    else:
        follows = ~is_first if voxels == len(starts) else ~is_first & kept
        if cap := spec.max_points_per_voxel:
            # A point is past the cap if the one `cap` places before it in sorted order shares its voxel.
            sorted_rows = rows[order]
            follows[order[cap:][sorted_rows[cap:] == sorted_rows[:-cap]]] = False
        feats = _means(feats, leaders, np.flatnonzero(follows), rows)
    frame = Frame(
        coords,
        np.ascontiguousarray(feats, np.float32),
        None if spec.shape is None else np.array(spec.shape),
        rows[kept],
        None if labels is None else labels[kept],
        per_point=spec.pooling == "none",
    )
    return Voxelised(frame, outside, len(starts) - voxels)


def _blocks(count: int) -> list[slice]:
    return [slice(start, start + BLOCK) for start in range(0, count, BLOCK)]


def _bounds(xyz: np.ndarray, spec: VoxelSpec) -> tuple[list[int], list[int]]:
    """The lowest cell and the number of cells along each axis of the grid, or else of the points."""
    if spec.range is not None:
        return [0] * len(spec.axes), spec._cells(spec.range)
    blocks = (xyz[block].T.copy() for block in _blocks(len(xyz)))
    ends = np.concatenate([(block.min(1), block.max(1)) for block in blocks])
    cells = np.column_stack([spec.cells_of(ends[:, i].astype(spec.arithmetic), i) for i in spec.columns])
    low, high = ([int(cell) for cell in end] for end in (cells.min(0), cells.max(0)))
    try:
        check_grid([max(b, 0) - min(a, 0) + 1 for a, b in zip(low, high)])
    except ValueError as error:
        raise InputError(f"the points span {_box(ends.min(0), ends.max(0))}: {error}") from None
    return low, [b - a + 1 for a, b in zip(low, high)]


def _keys(xyz: np.ndarray, spec: VoxelSpec, corner: list[int], extents: list[int]) -> np.ndarray:
    """The number of each point's cell; -1 outside the range."""
    axes = xyz.T.astype(spec.arithmetic, order="C")
    outside = np.zeros(len(xyz), bool)
    if spec.range is not None:
        low, high = np.array(spec.range, axes.dtype).reshape(2, 3, 1)
        outside = ((axes < low) | (axes >= high)).any(0)
        axes -= low
    keys = np.zeros(len(xyz), np.int64)
    for column, first, cells in zip(spec.columns, corner, extents):
        cell = spec.cells_of(axes[column], column)
        keys *= cells
        keys += np.clip(cell - first, 0, cells - 1).astype(np.int64)  # rounding can carry a point past the last cell
    keys[outside] = -1
    return keys


def _fill_cells(cells: np.ndarray, keys: np.ndarray, corner: list[int], extents: list[int]) -> None:
    for axis in reversed(range(len(extents))):
        rest = keys // extents[axis]
        cells[:, axis] = keys - rest * extents[axis] + corner[axis]
        keys = rest


def _group(keys: np.ndarray, volume: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the points sorted by cell, ties in scan order, and where each cell's run starts."""
    bits = len(keys).bit_length()
    if volume << bits < 2**63:
        # With the index in the low bits, numpy's vectorised sort does the work of a stable argsort.
        order, keys = np.arange(len(keys)), keys << bits
        keys |= order
        keys.sort()
        np.bitwise_and(keys, (1 << bits) - 1, out=order)
        keys >>= bits
    else:
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
    return order, np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))


def _means(feats: np.ndarray, leaders: np.ndarray, followers: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Most voxels hold one point, so each starts as its first and only the shared ones are summed."""
    means = np.empty((len(leaders), feats.shape[1]), np.float32)
    for block in _blocks(len(leaders)):
        means[block] = feats[leaders[block]]
    is_shared = np.zeros(len(leaders), bool)
    is_shared[rows[followers]] = True
    shared = np.flatnonzero(is_shared)
    bins = (np.cumsum(is_shared, dtype=np.int32)[rows[followers]] - 1).astype(np.intp)
    counts = np.bincount(bins) + 1
    for column, values in zip(means.T, feats.T):
        column[shared] = (column[shared] + np.bincount(bins, values[followers])) / counts
    return means


def _box(low: np.ndarray | tuple[float, ...], high: np.ndarray | tuple[float, ...]) -> str:
    return ", ".join(f"{axis} {a:.6g} to {b:.6g}" for axis, a, b in zip("xyz", low, high))


def voxelise_batch(clouds: list[dict[str, np.ndarray]], spec: VoxelSpec) -> Frame:
    """From each sample's `xyz` and `feats`, as a deployment would for every frame."""
    return batch([voxelise(cloud["xyz"], cloud["feats"], spec).frame for cloud in clouds])
