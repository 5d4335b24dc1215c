"""Which scans, or which seeds of the simulator, make up a job's frames."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from pydantic import Field

from sparsebench.common.errors import InputError
from sparsebench.config.input import Input
from sparsebench.config.schema import Strict
from sparsebench.config.workload import Workload
from sparsebench.digests import digest, file_digest
from sparsebench.scans.cloud import Cloud
from sparsebench.scans.limits import reading
from sparsebench.scans.paths import find_scans, label_file, scan_name
from sparsebench.scans.positions import read_positions
from sparsebench.scans.readers import read_scan
from sparsebench.scans.sweeps import merge_sweeps, read_poses
from sparsebench.simulator import simulate


class Sample(Strict):
    name: str
    seed: int = 0
    files: list[str] = Field(default_factory=list)  # oldest sweep first
    poses: list[list[list[float]]] = Field(default_factory=list)
    times: list[float] = Field(default_factory=list)
    position: tuple[float, float] | None = None


class Source(Strict):
    frames: list[list[Sample]]
    available: int | None  # scans found; None for the simulator
    content: str  # a hash of the data, wherever its files lie

    @property
    def samples(self) -> list[Sample]:
        return [sample for frame in self.frames for sample in frame]


def find_source(workload: Workload, frames: int, batch: int) -> Source:
    spec = workload.input
    if not spec.scans:
        if spec.poses or spec.positions:
            raise InputError("poses and positions describe scans: give those with --scan")
        samples = [Sample(name=f"{spec.simulate} seed {seed}", seed=seed) for seed in range(frames * batch)]
        return Source(frames=_batched(samples, batch), available=None, content=digest(samples))
    paths = find_scans(spec.scans)
    for path in paths:
        with reading(path, "a scan"):  # refuses an empty or oversized file, used or not
            pass
    candidates = _candidates(paths, spec)
    count = max(1, min(frames, len(candidates) // batch)) * batch
    # Spread over the whole drive; a batch larger than the scans repeats them.
    picks = np.linspace(0, len(candidates) - 1, count).round() if count <= len(candidates) else np.arange(count)
    samples = [candidates[int(pick) % len(candidates)] for pick in picks]
    used = [Path(file) for sample in samples for file in sample.files]
    hashes = {path: [file_digest(file) for file in (path, label_file(path)) if file] for path in set(used)}
    content = digest([s.model_dump(exclude={"files"}) for s in samples], [hashes[path] for path in used])
    return Source(frames=_batched(samples, batch), available=len(paths), content=content)


def _batched(samples: list[Sample], batch: int) -> list[list[Sample]]:
    return [samples[start : start + batch] for start in range(0, len(samples), batch)]


def _candidates(paths: list[Path], spec: Input) -> list[Sample]:
    files = [str(path.absolute()) for path in paths]
    if spec.poses is None:
        samples = [Sample(name=path.name, files=[file]) for path, file in zip(paths, files, strict=True)]
    else:
        poses = read_poses(Path(spec.poses).expanduser())
        if len(poses.matrices) != len(paths):
            raise InputError(f"{spec.poses} has {len(poses.matrices)} poses for {len(paths)} scans; give one per scan")
        times = np.arange(len(paths)) / spec.rate_hz if poses.times is None else poses.times
        sweeps = min(spec.sweeps, len(paths))
        windows = [slice(end - sweeps, end) for end in range(sweeps, len(paths) + 1)]
        samples = [
            Sample(
                name=paths[w][-1].name,
                files=files[w],
                poses=poses.matrices[w].tolist(),
                times=times[w].tolist(),
            )
            for w in windows
        ]
    if spec.positions is None:
        return samples
    positions = read_positions(Path(spec.positions).expanduser())
    return [sample.model_copy(update={"position": _position(sample, positions, spec)}) for sample in samples]


def _position(sample: Sample, positions: dict[str, tuple[float, float]], spec: Input) -> tuple[float, float]:
    key = scan_name(sample.name)
    if key not in positions:
        raise InputError(f"{spec.positions} has no row for {sample.name}")
    return positions[key]


def load_cloud(sample: Sample, spec: Input) -> Cloud:
    if not sample.files:
        return simulate(spec.simulate, sample.seed)
    clouds = [read_scan(Path(file), spec.columns, spec.dtype) for file in sample.files]
    return merge_sweeps(clouds, np.array(sample.poses), np.array(sample.times)) if sample.poses else clouds[0]
