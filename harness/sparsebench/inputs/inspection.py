"""What a scan holds, as facts and as a picture."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.common.voxels import VoxelSpec, voxelise
from sparsebench.config.workload import Workload
from sparsebench.inputs.frames import density_notes
from sparsebench.inputs.points import prepare, recentred
from sparsebench.scans.cloud import Cloud
from sparsebench.scans.sparsity import sparsity_by_stride

DEFAULT_VOXEL_M = 0.05
PICTURE_POINTS = 300_000


def describe(cloud: Cloud, workload: Workload | None, voxel_size: float | None) -> dict[str, Any]:
    spec = workload.voxels if workload else VoxelSpec((DEFAULT_VOXEL_M,) * 3, ("one",), pooling="first")
    if voxel_size is not None:
        try:
            spec = replace(spec, size=(voxel_size,) * 3)
        except ValueError as error:
            raise InputError(f"--voxel-size: {error}") from None
    notes = cloud.drop_notes
    if workload:
        points = prepare(cloud, workload)
        notes, voxels = points.notes, voxelise(points.xyz, points.feats, spec)
        if voxels.outside:
            notes.append(f"{voxels.outside:,} points are outside the range")
        notes += density_notes(workload, len(voxels.frame.coords))
    else:
        try:
            voxels = voxelise(recentred(cloud, notes).xyz, np.empty((len(cloud.xyz), 0)), spec)
        except InputError as error:  # the file's facts are still what the user came for
            notes.append(f"no sparsity at this --voxel-size: {error}")
            voxels = None
    return {
        "format": cloud.format,
        "points": len(cloud.xyz),
        "dropped": cloud.dropped,
        "no_returns": cloud.no_returns,
        "min_xyz": cloud.xyz.min(axis=0).tolist(),
        "max_xyz": cloud.xyz.max(axis=0).tolist(),
        "attributes": list(cloud.attributes),
        "intensity_range": cloud.intensity_range,
        "labelled": cloud.labels is not None,
        "voxel_size": list(spec.size),
        "sparsity": [asdict(level) for level in sparsity_by_stride(voxels.frame.coords[:, 1:])] if voxels else [],
        "notes": notes,
    }


def draw(cloud: Cloud, title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    if path.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg"):
        raise InputError(f"--picture {path}: the name must end in .png, .jpg, .svg or .pdf")
    xyz = cloud.xyz[:: len(cloud.xyz) // PICTURE_POINTS + 1]
    x, y, z = xyz[np.argsort(xyz[:, 2])].T
    low, high = np.percentile(z, [1, 99])
    figure = Figure(figsize=(8, 7), layout="compressed")
    axes = figure.subplots()
    dots = axes.scatter(x, y, c=z, s=min(12, 4e4 / len(x)), vmin=low, vmax=high, linewidths=0, rasterized=True)
    axes.set(xlabel="x", ylabel="y", aspect="equal")
    axes.set_title(title, parse_math=False)
    figure.colorbar(dots, label="z")
    figure.savefig(path, dpi=150, bbox_inches="tight")
