"""What a scan holds, as facts and as a picture."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.common.records import StrideFacts
from sparsebench.common.voxels import VoxelSpec, voxelise
from sparsebench.config.dataset import IntensityRange
from sparsebench.config.input import Input
from sparsebench.config.request import Request
from sparsebench.config.schema import from_flags
from sparsebench.config.workload import Workload, load_workload
from sparsebench.inputs.frames import density_notes
from sparsebench.inputs.points import prepare, recentred
from sparsebench.inputs.recording import find_recording, read_for_network
from sparsebench.scans.cloud import Cloud
from sparsebench.scans.sparsity import sparsity_by_stride

PLAIN_VOXELS = VoxelSpec((0.05, 0.05, 0.05), ("one",), pooling="first")
PICTURE_POINTS = 300_000


@dataclass(frozen=True)
class ScanFacts:
    format: str
    points: int
    dropped: int
    no_returns: int
    min_xyz: list[float]
    max_xyz: list[float]
    attributes: list[str]
    intensity_range: IntensityRange | None
    labelled: bool
    voxel_size: list[float]
    sparsity: list[StrideFacts]
    notes: list[str]
    scans: int  # of which these facts are the first one's


def inspect_scan(request: Request, name: str | None, voxel_size: float | None, picture: Path | None) -> ScanFacts:
    """The request's first scan, read and voxelised as the workload of that name would, if there is one."""
    workload = load_workload(name) if name else None
    own = workload.input.model_dump(exclude={"poses"}) if workload else {}
    spec = from_flags(Input, **(own | request.input_keys()))
    scans = find_recording(spec).scans
    cloud = read_for_network(scans[0], spec)
    voxels = workload.voxels if workload else PLAIN_VOXELS
    if voxel_size is not None:
        try:
            voxels = replace(voxels, size=(voxel_size,) * 3)
        except ValueError as error:
            raise InputError(f"--voxel-size: {error}") from None
    sparsity, notes = _sparsity_as(workload, cloud, voxels) if workload else _plain_sparsity(cloud, voxels)
    if len(scans) > 1:
        notes.insert(0, f"this is {scans[0].name}, the first of {len(scans):,} scans")
    if picture:
        _draw(cloud, Path(request.scan[0]).name, picture)
    return ScanFacts(
        format=cloud.format,
        points=len(cloud.xyz),
        dropped=cloud.dropped,
        no_returns=cloud.no_returns,
        min_xyz=cloud.xyz.min(axis=0).tolist(),
        max_xyz=cloud.xyz.max(axis=0).tolist(),
        attributes=list(cloud.attributes),
        intensity_range=cloud.intensity_range,
        labelled=cloud.labels is not None,
        voxel_size=list(voxels.size),
        sparsity=sparsity,
        notes=notes,
        scans=len(scans),
    )


def _sparsity_as(workload: Workload, cloud: Cloud, spec: VoxelSpec) -> tuple[list[StrideFacts], list[str]]:
    points = prepare(cloud, workload)
    notes, voxels = points.notes, voxelise(points.xyz, points.feats, spec)
    if voxels.outside:
        notes.append(f"{voxels.outside:,} points are outside the range")
    return sparsity_by_stride(voxels.frame.coords[:, 1:]), notes + density_notes(workload, len(voxels.frame.coords))


def _plain_sparsity(cloud: Cloud, spec: VoxelSpec) -> tuple[list[StrideFacts], list[str]]:
    notes = cloud.drop_notes
    try:
        voxels = voxelise(recentred(cloud, notes).xyz, np.empty((len(cloud.xyz), 0)), spec)
    except InputError as error:  # the file's facts are still what the user came for
        return [], [*notes, f"no sparsity at this --voxel-size: {error}"]
    return sparsity_by_stride(voxels.frame.coords[:, 1:]), notes


def _draw(cloud: Cloud, title: str, path: Path) -> None:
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
