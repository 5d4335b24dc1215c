"""A job's frames: made once, and kept in the cache."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.common.files import save_arrays, whole_file
from sparsebench.common.frame import Frame, batch
from sparsebench.common.voxels import MAX_VOXELS, Voxelised, voxelise
from sparsebench.config.workload import Workload
from sparsebench.digests import digest
from sparsebench.inputs.points import Points, prepare
from sparsebench.inputs.source import Sample, Source, load_cloud
from sparsebench.locations import cache_dir
from sparsebench.records import FrameFacts, InputFacts, StrideFacts
from sparsebench.scans.sparsity import sparsity_by_stride
from sparsebench.sources import code_digest

TOO_FEW_VOXELS = 500
UNUSUAL_DENSITY = 2.5
PICTURE_SITES = 1500


def frames_key(workload: Workload, source: Source) -> str:
    reading = workload.input.model_dump(exclude={"scans", "poses", "positions"})
    code = code_digest("common", "inputs", "scans", "simulator")
    return digest(source.content, len(source.frames[0]), source.available, reading, workload.voxels, code)


@dataclass(frozen=True)
class Frames:
    directory: Path
    facts: InputFacts

    @property
    def paths(self) -> list[Path]:
        return [self.directory / f"frame-{i}.npz" for i in range(len(self.facts.frames))]

    @property
    def point_paths(self) -> list[list[Path]]:
        samples = [range(len(frame.samples)) for frame in self.facts.frames]
        return [[self.directory / f"points-{i}-{j}.npz" for j in frame] for i, frame in enumerate(samples)]


def voxelise_sample(sample: Sample, workload: Workload) -> tuple[Points, Voxelised]:
    cloud = load_cloud(sample, workload.input)
    try:
        points = prepare(cloud, workload)
        return points, voxelise(points.xyz, points.feats, workload.voxels, points.labels)
    except InputError as error:
        raise InputError(f"{sample.name} as {workload.name}: {error}") from None


def ensure_frames(workload: Workload, source: Source) -> Frames:
    directory = cache_dir() / "frames" / frames_key(workload, source)
    marker = directory / "facts.json"
    if not marker.exists():
        facts = _make_frames(workload, source, directory)
        with whole_file(marker) as file:
            file.write(facts.model_dump_json().encode())
    return Frames(directory, InputFacts.model_validate_json(marker.read_bytes()))


def _make_frames(workload: Workload, source: Source, directory: Path) -> InputFacts:
    frames, notes, content = [], [], hashlib.sha256()
    for i, samples in enumerate(source.frames):
        made = [voxelise_sample(sample, workload) for sample in samples]
        frame = batch([voxels.frame for _, voxels in made])
        if len(frame.coords) > MAX_VOXELS:
            raise InputError(f"a batch of {len(frame.coords):,} voxels is past the limit of {MAX_VOXELS:,}")
        frame.save(directory / f"frame-{i}.npz")
        for j, (points, voxels) in enumerate(made):
            save_arrays(directory / f"points-{i}-{j}.npz", {"xyz": points.xyz, "feats": points.feats})
            notes += points.notes + density_notes(workload, len(voxels.frame.coords))
        content.update(frame.coords.tobytes() + frame.feats.tobytes())
        frames.append(
            FrameFacts(
                samples=[sample.name for sample in samples],
                points=sum(len(points.xyz) for points, _ in made),
                outside=sum(voxels.outside for _, voxels in made),
                voxels=len(frame.coords),
                capped=sum(voxels.capped for _, voxels in made),
            )
        )
        if i == 0:
            first = made[0][1].frame
    used = len({file for sample in source.samples for file in sample.files})
    if source.available and used < source.available:
        notes.append(f"{used} of the {source.available:,} scans are used, evenly spaced; --frames takes more")
    return InputFacts(
        digest=digest(content.hexdigest(), workload.voxels.shape),
        simulated=source.available is None,
        frames=frames,
        notes=list(dict.fromkeys(notes)),
        sparsity=[StrideFacts(**vars(level)) for level in sparsity_by_stride(first.coords[:, 1:])],
        top_down=_top_down(first, workload),
    )


def density_notes(workload: Workload, voxels: int) -> list[str]:
    usual, spec = workload.input.usual_voxels, workload.input
    if voxels < TOO_FEW_VOXELS:
        return [f"a frame has fewer than {TOO_FEW_VOXELS} voxels, so its times show overheads and little else"]
    if not usual or spec.max_points or 1 / UNUSUAL_DENSITY < voxels / usual < UNUSUAL_DENSITY:
        return []
    sweeps = f"; it expects {spec.sweeps} merged sweeps (see --poses)" if spec.sweeps > 1 and voxels < usual else ""
    how = "sparser" if voxels < usual else "denser"
    return [f"a frame is much {how} than this workload's usual {usual:,} voxels{sweeps}"]


def _top_down(frame: Frame, workload: Workload) -> list[tuple[int, int]]:
    rows = np.random.RandomState(0).permutation(len(frame.coords))[:PICTURE_SITES]
    x, y = (frame.coords[rows, 1 + workload.voxels.axes.index(axis)].tolist() for axis in "xy")
    return list(zip(x, y, strict=True))
