"""Which scans, or which seeds of the simulator, make up a job's frames."""

from __future__ import annotations

import bisect
import itertools
from pathlib import Path

import numpy as np
from pydantic import Field

from sparsebench.cache.digests import digest
from sparsebench.common.errors import InputError
from sparsebench.config.input import Input
from sparsebench.config.schema import Strict
from sparsebench.config.workload import Workload
from sparsebench.inputs.recording import Recording, Scan, conventions, find_recording, read_for_network, scan_digest
from sparsebench.scans.cloud import Cloud
from sparsebench.scans.limits import explained
from sparsebench.scans.paths import scan_name
from sparsebench.scans.positions import read_positions
from sparsebench.scans.sweeps import merge_sweeps
from sparsebench.simulator import PRESETS, simulate


class Sample(Strict):
    name: str
    seed: int = 0
    files: list[Scan] = Field(default_factory=list)  # oldest sweep first
    poses: list[list[list[float]]] = Field(default_factory=list)
    times: list[float] = Field(default_factory=list)
    position: tuple[float, float] | None = None
    content: list[str] = Field(default_factory=list)  # a hash of each scan, as it was when the run was planned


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
        if spec.poses or spec.positions or spec.scan_dataset or spec.topic:
            raise InputError("--poses, --positions, --dataset and --topic describe scans: give those with --scan")
        return simulated(workload, range(frames * batch), batch)
    recording = find_recording(spec)
    offered = candidates(recording, spec)
    count = max(1, min(frames, len(offered) // batch)) * batch
    return chosen(recording, [offered[pick] for pick in spread(len(offered), count)], spec, batch)


def simulated(workload: Workload, seeds: range, batch: int) -> Source:
    spec = workload.input
    if spec.simulate not in PRESETS:
        raise InputError(f"{workload.name}: input.simulate: {spec.simulate!r} is not one of {', '.join(PRESETS)}")
    samples = [Sample(name=f"{spec.simulate} seed {seed}", seed=seed) for seed in seeds]
    return Source(frames=_batched(samples, batch), available=None, content=digest(samples, spec.trained_on))


def chosen(recording: Recording, picked: list[Sample], spec: Input, batch: int) -> Source:
    hashes = {scan: scan_digest(scan, spec) for scan in {scan for sample in picked for scan in sample.files}}
    samples = [sample.model_copy(update={"content": [hashes[scan] for scan in sample.files]}) for sample in picked]
    content = digest([sample.model_dump(exclude={"files"}) for sample in samples], conventions(spec))
    return Source(frames=_batched(samples, batch), available=len(recording.scans), content=content)


def spread(available: int, count: int) -> list[int]:
    """Over the whole drive, and so that a larger count holds every pick of a smaller one, whose frames are cached."""
    if count >= available:  # a batch larger than the scans repeats them
        return [pick % available for pick in range(count)]
    picks = [round(thirds * (available - 1) / 3) for thirds in (0, 3, 1, 2)]
    picks = sorted(list(dict.fromkeys(picks))[:count])
    while len(picks) < count:
        low, high = max(itertools.pairwise(picks), key=lambda gap: gap[1] - gap[0])
        bisect.insort(picks, (low + high) // 2)
    return picks


def _batched(samples: list[Sample], batch: int) -> list[list[Sample]]:
    return [samples[start : start + batch] for start in range(0, len(samples), batch)]


def candidates(recording: Recording, spec: Input) -> list[Sample]:
    scans, poses = recording.scans, recording.poses
    if poses is None:
        samples = [Sample(name=scan.name, files=[scan]) for scan in scans]
    else:
        sweeps = min(spec.sweeps, len(scans))
        stated = spec.scans_from
        dataset = stated or spec.trained_on
        times = np.zeros(len(scans))
        if sweeps > 1:
            with explained(Path(str(spec.poses)), "a table of poses"):
                times = poses.seconds(stated.rate_hz if stated else spec.rate_hz, dataset.time_unit if dataset else "s")
        windows = [slice(end - sweeps, end) for end in range(sweeps, len(scans) + 1)]
        samples = [
            Sample(name=scans[w][-1].name, files=scans[w], poses=poses.matrices[w].tolist(), times=times[w].tolist())
            for w in windows
        ]
    if spec.positions is None:
        return samples
    positions = read_positions(Path(spec.positions).expanduser())
    for sample in samples:
        if scan_name(sample.name) not in positions:
            raise InputError(f"{spec.positions} has no row for {sample.name}")
    return [sample.model_copy(update={"position": positions[scan_name(sample.name)]}) for sample in samples]


def load_cloud(sample: Sample, spec: Input) -> Cloud:
    if not sample.files:
        return simulate(spec.simulate, sample.seed)
    clouds = [read_for_network(scan, spec) for scan in sample.files]
    if [scan_digest(scan, spec) for scan in sample.files] != sample.content:
        raise InputError(f"{sample.name} has changed since this command began; repeat the command")
    if not sample.poses:
        return clouds[0]
    datasets = filter(None, (clouds[-1].dataset, spec.trained_on))
    ego = next((dataset.ego_returns for dataset in datasets if dataset.ego_returns), None)
    return merge_sweeps(clouds, np.array(sample.poses), np.array(sample.times), ego)
