"""Which scans, or which seeds of the simulator, make up a job's frames."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from pydantic import Field

from sparsebench.common.errors import InputError
from sparsebench.config.input import Input
from sparsebench.config.schema import Strict
from sparsebench.config.workload import Workload
from sparsebench.digests import digest
from sparsebench.inputs.recording import Recording, Scan, conventions, find_recording, read_for_network, scan_digest
from sparsebench.scans.cloud import Cloud
from sparsebench.scans.limits import explained
from sparsebench.scans.paths import scan_name
from sparsebench.scans.positions import read_positions
from sparsebench.scans.sweeps import merge_sweeps
from sparsebench.simulator import simulate


class Sample(Strict):
    name: str
    seed: int = 0
    files: list[Scan] = Field(default_factory=list)  # oldest sweep first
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
        if spec.poses or spec.positions or spec.scan_dataset or spec.topic:
            raise InputError("--poses, --positions, --dataset and --topic describe scans: give those with --scan")
        samples = [Sample(name=f"{spec.simulate} seed {seed}", seed=seed) for seed in range(frames * batch)]
        return Source(frames=_batched(samples, batch), available=None, content=digest(samples, spec.trained_on))
    recording = find_recording(spec)
    candidates = _candidates(recording, spec)
    count = max(1, min(frames, len(candidates) // batch)) * batch
    # Spread over the whole drive; a batch larger than the scans repeats them.
    picks = np.linspace(0, len(candidates) - 1, count).round() if count <= len(candidates) else np.arange(count)
    samples = [candidates[int(pick) % len(candidates)] for pick in picks]
    used = [scan for sample in samples for scan in sample.files]
    hashes = {scan: scan_digest(scan, spec) for scan in set(used)}
    described = [sample.model_dump(exclude={"files"}) for sample in samples]
    content = digest(described, [hashes[scan] for scan in used], conventions(spec))
    return Source(frames=_batched(samples, batch), available=len(recording.scans), content=content)


def _batched(samples: list[Sample], batch: int) -> list[list[Sample]]:
    return [samples[start : start + batch] for start in range(0, len(samples), batch)]


def _candidates(recording: Recording, spec: Input) -> list[Sample]:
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
    return [sample.model_copy(update={"position": _position(sample, positions, spec)}) for sample in samples]


def _position(sample: Sample, positions: dict[str, tuple[float, float]], spec: Input) -> tuple[float, float]:
    key = scan_name(sample.name)
    if key not in positions:
        raise InputError(f"{spec.positions} has no row for {sample.name}")
    return positions[key]


def load_cloud(sample: Sample, spec: Input) -> Cloud:
    if not sample.files:
        return simulate(spec.simulate, sample.seed)
    clouds = [read_for_network(scan, spec) for scan in sample.files]
    if not sample.poses:
        return clouds[0]
    datasets = filter(None, (clouds[-1].dataset, spec.trained_on))
    ego = next((dataset.ego_returns for dataset in datasets if dataset.ego_returns), None)
    return merge_sweeps(clouds, np.array(sample.poses), np.array(sample.times), ego)
