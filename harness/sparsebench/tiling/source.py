"""A map's points, a part at a time: the user's files in one frame, or the simulator's stretches."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sparsebench.cache.digests import digest
from sparsebench.common.errors import InputError
from sparsebench.config.input import Input
from sparsebench.inputs.recording import Scan, conventions, find_recording, read, scan_digest
from sparsebench.scans.cloud import Cloud
from sparsebench.simulator.town import simulate_map


@dataclass(frozen=True)
class MapSource:
    spec: Input
    scans: list[Scan]  # none for the simulator
    poses: list[np.ndarray]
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

    def parts(self) -> Iterator[Cloud]:
        spec = self.spec
        clouds = (read(scan, spec) for scan in self.scans) if self.scans else simulate_map(self.simulated_points)
        for number, cloud in enumerate(clouds):
            if self.poses:
                cloud = cloud.moved(self.poses[number])
            yield cloud if spec.transform is None else cloud.moved(np.array(spec.transform))


def find_map(spec: Input, simulated_points: int) -> MapSource:
    if not spec.scans:
        if spec.poses or spec.scan_dataset or spec.topic:
            raise InputError("--poses, --dataset and --topic describe scans: give those too")
        return MapSource(spec, [], [], simulated_points, digest(simulated_points, spec.trained_on))
    recording = find_recording(spec)
    poses = list(recording.poses.matrices) if recording.poses else []
    contents = [scan_digest(scan, spec) for scan in recording.scans]
    content = digest(contents, [pose.tolist() for pose in poses], conventions(spec))
    return MapSource(spec, recording.scans, poses, 0, content)
