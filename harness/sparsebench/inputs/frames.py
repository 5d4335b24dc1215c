"""A job's frames: made once, and kept in the cache."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from sparsebench.cache import entries
from sparsebench.cache.digests import digest
from sparsebench.cache.staging import code_digest
from sparsebench.common import channel
from sparsebench.common.errors import InputError
from sparsebench.common.files import save_arrays
from sparsebench.common.frame import Frame, batch
from sparsebench.common.records import FrameFacts, InputFacts
from sparsebench.common.voxels import MAX_VOXELS, Voxelised, voxelise
from sparsebench.config.workload import Workload
from sparsebench.inputs.points import Points, prepare
from sparsebench.inputs.recording import conventions
from sparsebench.inputs.source import Sample, Source, load_cloud
from sparsebench.scans.sparsity import sparsity_by_stride

TOO_FEW_VOXELS = 500
UNUSUAL_DENSITY = 2.5
PICTURE_SITES = 1500
FRAME, FACTS = "frame.npz", "facts"


def _reading(workload: Workload) -> str:
    """All that makes a sample into voxels."""
    spec, code = workload.input, code_digest("common", "inputs", "scans", "simulator")
    return digest(spec.model_dump(exclude={"scans", "poses", "positions"}), conventions(spec), workload.voxels, code)


@dataclass(frozen=True)
class Frames:
    paths: list[Path]
    point_paths: list[list[Path]]  # of each frame's samples
    facts: InputFacts


def voxelise_sample(sample: Sample, workload: Workload) -> tuple[Points, Voxelised]:
    cloud = load_cloud(sample, workload.input)
    try:
        points = prepare(cloud, workload)
        return points, voxelise(points.xyz, points.feats, workload.voxels, points.labels)
    except InputError as error:
        raise InputError(f"{sample.name} as {workload.name}: {error}") from None


def ensure_frames(workload: Workload, source: Source) -> Frames:
    """Each frame is an entry of its own, so a run with more frames makes only the new ones."""
    reading, folders = _reading(workload), []
    for samples in source.frames:
        key = digest(reading, [sample.model_dump(exclude={"files", "position"}) for sample in samples])
        folders.append(entries.ensure("frames", key, partial(_make_frame, workload, samples)))
    each: list[InputFacts] = [channel.decode((folder / FACTS).read_bytes()) for folder in folders]
    notes = [note for facts in each for note in facts.notes]
    used = len({file for sample in source.samples for file in sample.files})
    if source.available and used < source.available:
        notes.append(f"{used} of the {source.available:,} scans are used, spread over them all; --frames takes more")
    paths = [folder / FRAME for folder in folders]
    content, frames = _voxels_digest(map(Frame.load, paths), workload), [facts.frames[0] for facts in each]
    points = [[_points_path(folder, i) for i in range(len(source.frames[0]))] for folder in folders]
    return Frames(paths, points, replace(each[0], digest=content, frames=frames, notes=list(dict.fromkeys(notes))))


def _points_path(folder: Path, sample: int) -> Path:
    return folder / f"points-{sample}.npz"


def _voxels_digest(frames: Iterable[Frame], workload: Workload) -> str:
    content = hashlib.sha256()
    for frame in frames:
        content.update(frame.coords.tobytes() + frame.feats.tobytes())
    return digest(content.hexdigest(), workload.voxels.shape)


def _make_frame(workload: Workload, samples: list[Sample], folder: Path) -> None:
    made, notes = [voxelise_sample(sample, workload) for sample in samples], []
    frame, first = batch([voxels.frame for _, voxels in made]), made[0][1].frame
    if len(frame.coords) > MAX_VOXELS:
        raise InputError(f"a batch of {len(frame.coords):,} voxels is past the limit of {MAX_VOXELS:,}")
    frame.save(folder / FRAME)
    for i, (points, voxels) in enumerate(made):
        save_arrays(_points_path(folder, i), {"xyz": points.xyz, "feats": points.feats})
        notes += points.notes + density_notes(workload, len(voxels.frame.coords))
    counts = FrameFacts(
        samples=[sample.name for sample in samples],
        points=sum(len(points.xyz) for points, _ in made),
        outside=sum(voxels.outside for _, voxels in made),
        voxels=len(frame.coords),
        capped=sum(voxels.capped for _, voxels in made),
    )
    facts = InputFacts(
        digest=_voxels_digest([frame], workload),
        simulated=not samples[0].files,
        frames=[counts],
        notes=notes,
        sparsity=sparsity_by_stride(first.coords[:, 1:]),
        top_down=_top_down(first, workload),
    )
    (folder / FACTS).write_bytes(channel.encode(facts))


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
