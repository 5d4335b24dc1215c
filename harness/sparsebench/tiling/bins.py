"""A map on disk, as a file of points for each tile. Memory holds one part of the source, or one tile, at a time."""

from __future__ import annotations

import itertools
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from sparsebench.common import system
from sparsebench.common.errors import InputError
from sparsebench.common.files import whole_file
from sparsebench.common.frame import Frame
from sparsebench.common.voxels import MAX_CELLS_PER_AXIS, VoxelSpec, voxelise
from sparsebench.config.workload import Workload
from sparsebench.inputs.points import prepare, recentred
from sparsebench.scans.cloud import Cloud
from sparsebench.tiling.source import CloudSource
from sparsebench.tiling.tiles import Tile, Tiling, around

MAX_TILES = 200_000
BLOCK = 1_000_000  # points
GAPS = "gaps"


class Index(BaseModel):
    tiles: list[tuple[Tile, int]]  # with their own points, most first
    origin: tuple[float, float, float]  # what was subtracted from the points
    reach_m: float  # the farthest x or y from there
    notes: list[str]
    seconds: float  # without reading or simulating
    peak_mb: float

    @cached_property
    def counts(self) -> dict[Tile, int]:
        return dict(self.tiles)

    @property
    def points(self) -> int:
        return sum(self.counts.values())


@dataclass(frozen=True)
class Bins:
    directory: Path
    voxels: VoxelSpec
    tiling: Tiling
    index: Index

    def path(self, tile: Tile) -> Path:
        return _path(self.directory, tile)

    def own_points(self, tile: Tile) -> np.ndarray:
        return np.fromfile(self.path(tile), point_layout(self.voxels))

    def with_halo(self, tile: Tile) -> np.ndarray:
        parts = (self.own_points(one) for one in around(tile) if one in self.index.counts)
        return np.concatenate([part[self.tiling.holds(tile, part["cell"])] for part in parts])

    def gaps(self) -> np.ndarray:
        """For each row of the source that was not finite, the number of the point that follows it."""
        return np.fromfile(self.directory / GAPS, np.int64)

    def everything(self) -> np.ndarray:
        return np.concatenate([self.own_points(tile) for tile, _ in self.index.tiles])


def point_layout(voxels: VoxelSpec) -> np.dtype:
    """`number` is the point's place in the source. A cell's points are in one bin, and keep that order."""
    return np.dtype([("number", "i8"), ("xyz", "f8", 3), ("cell", "i4", 3), ("feats", "f4", (len(voxels.features),))])


def frame_of(points: np.ndarray, voxels: VoxelSpec, centre: np.ndarray | None = None) -> Frame:
    """With `centre`, x and y count from that cell."""
    shift = np.zeros(3) if centre is None else np.append(centre, 0)
    feats = points["feats"].copy()
    for column, name in enumerate(voxels.features):
        if name in ("x", "y", "z"):
            axis = "xyz".index(name)
            feats[:, column] = points["xyz"][:, axis] - shift[axis] * voxels.size[axis]
    on_cells = VoxelSpec((1, 1, 1), voxels.features, None, voxels.axes, voxels.pooling, voxels.max_points_per_voxel)
    return voxelise(points["cell"] - shift, feats, on_cells).frame


def ensure_bins(source: CloudSource, workload: Workload, tiling: Tiling, directory: Path) -> Bins:
    """They are made again if a run was interrupted before their end, or a power cut has shortened one."""
    marker, size = directory / "index.json", point_layout(workload.voxels).itemsize
    with suppress(OSError, ValueError):
        index = Index.model_validate_json(marker.read_bytes())
        if (directory / GAPS).exists() and all(_path(directory, t).stat().st_size == n * size for t, n in index.tiles):
            return Bins(directory, workload.voxels, tiling, index)
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    index = _fill(source, workload, tiling, directory)
    with whole_file(marker) as file:
        file.write(index.model_dump_json().encode())
    return Bins(directory, workload.voxels, tiling, index)


def _path(directory: Path, tile: Tile) -> Path:
    return directory / f"{tile[0]}_{tile[1]}.points"


def _fill(source: CloudSource, workload: Workload, tiling: Tiling, directory: Path) -> Index:
    whole = workload.overridden({"input": {"transform": None, "max_points": None, "submap_points": None}}, "map")
    counts: dict[Tile, int] = {}
    notes: list[str] = []
    origin, seconds, reach_m, dropped = None, 0.0, 0.0, 0
    for cloud in source.parts(workload.input):
        start = time.perf_counter()
        if origin is None:
            sample = cloud.select(np.arange(0, len(cloud.xyz), len(cloud.xyz) // 1000 + 1))
            origin = (sample.xyz[0] - recentred(sample, notes).xyz[0]).round()
        dropped += cloud.dropped
        with (directory / GAPS).open("ab") as file:
            if cloud.gaps is not None:
                file.write((sum(counts.values()) + cloud.gaps - np.arange(len(cloud.gaps))).astype(np.int64).data)
        for first in range(0, len(cloud.xyz), BLOCK):
            block = cloud.select(np.arange(first, min(first + BLOCK, len(cloud.xyz))))
            points = _points(block, origin, whole, sum(counts.values()), notes)
            reach_m = max(reach_m, float(np.abs(points["xyz"][:, :2]).max()))
            _append(points, tiling, directory, counts)
        seconds += time.perf_counter() - start
    assert origin is not None
    if dropped:
        notes.append(f"{dropped:,} points are not finite, or no return: their label is -1, and a .ply leaves them out")
    tiles = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    notes = list(dict.fromkeys(notes))
    return Index(tiles=tiles, origin=origin, reach_m=reach_m, notes=notes, seconds=seconds, peak_mb=system.peak_mb())


def _points(cloud: Cloud, origin: np.ndarray, workload: Workload, first: int, notes: list[str]) -> np.ndarray:
    points = np.empty(len(cloud.xyz), point_layout(workload.voxels))
    points["number"], points["xyz"] = np.arange(first, first + len(points)), cloud.xyz - origin
    cells = np.column_stack([workload.voxels.cells_of(points["xyz"][:, axis], axis) for axis in range(3)])
    if np.abs(cells).max() >= MAX_CELLS_PER_AXIS // 2:
        raise InputError(
            f"a point lies {np.abs(points['xyz']).max():,.0f} m from the map's origin, which is past the limit of "
            f"{MAX_CELLS_PER_AXIS // 2:,} voxels. Check that all files share one frame, or split the map"
        )
    # Positions become features in `frame_of`, where the tile is known.
    prepared = prepare(replace(cloud, xyz=np.zeros_like(cloud.xyz), labels=None, dropped=0), workload)
    points["cell"], points["feats"] = cells, prepared.feats
    notes += prepared.notes
    return points


def _append(points: np.ndarray, tiling: Tiling, directory: Path, counts: dict[Tile, int]) -> None:
    tiles = points["cell"][:, :2] // tiling.side
    order = np.lexsort(tiles.T)
    starts = np.flatnonzero(np.diff(tiles[order], axis=0).any(1)) + 1
    runs = {tuple(tiles[order[a]].tolist()): order[a:b] for a, b in itertools.pairwise([0, *starts, len(order)])}
    if len(counts.keys() | runs.keys()) > MAX_TILES:
        raise InputError(f"the map has more than {MAX_TILES:,} tiles; use larger ones")
    for tile, rows in runs.items():
        counts[tile] = counts.get(tile, 0) + len(rows)
        with _path(directory, tile).open("ab") as file:
            file.write(points.take(rows).data)
