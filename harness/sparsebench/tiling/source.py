"""A map's points, a part at a time: the user's files in one frame, or the simulator's stretches."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sparsebench.cache.digests import digest
from sparsebench.common.errors import InputError
from sparsebench.config.input import Input
from sparsebench.config.schema import Strict
from sparsebench.inputs.recording import Scan, conventions, find_recording, read, scan_digest
from sparsebench.scans.cloud import Cloud
from sparsebench.simulator.town import simulate_town


class CloudSource(Strict):
    scans: list[Scan]  # none for the simulator
    scan_digests: list[str]
    poses: list[list[list[float]]]
    simulated_points: int
    content: str  # a hash of the data, wherever its files lie

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(Path(scan.path) for scan in self.scans))

    @property
    def name(self) -> str:
        if not self.scans:
            return "simulated"
        first, more = self.scans[0].name, len(self.scans) - 1
        return f"{first} and {more:,} more" if more else first

    def parts(self, spec: Input) -> Iterator[Cloud]:
        clouds = (read(scan, spec) for scan in self.scans) if self.scans else simulate_town(self.simulated_points)
        for number, cloud in enumerate(clouds):
            if self.scans and scan_digest(self.scans[number], spec) != self.scan_digests[number]:
                raise InputError(f"{self.scans[number].name} has changed since this command began; repeat the command")
            if self.poses:
                cloud = cloud.moved(np.array(self.poses[number]))
            yield cloud if spec.transform is None else cloud.moved(np.array(spec.transform))


def find_cloud(spec: Input, simulated_points: int) -> CloudSource:
    if not spec.scans:
        if spec.poses or spec.scan_dataset or spec.topic:
            raise InputError("--poses, --dataset and --topic describe scans: give those too")
        content = digest(simulated_points, spec.trained_on)
        return CloudSource(scans=[], scan_digests=[], poses=[], simulated_points=simulated_points, content=content)
    recording = find_recording(spec)
    poses = recording.poses.matrices.tolist() if recording.poses else []
    digests = [scan_digest(scan, spec) for scan in recording.scans]
    content = digest(digests, poses, conventions(spec))
    return CloudSource(scans=recording.scans, scan_digests=digests, poses=poses, simulated_points=0, content=content)
