"""A map's points, a part at a time: the user's files in one frame, or the simulator's stretches."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.config.workload import Input
from sparsebench.digests import digest, file_digest
from sparsebench.scans.cloud import Cloud
from sparsebench.scans.limits import reading
from sparsebench.scans.paths import find_scans
from sparsebench.scans.readers import read_scan
from sparsebench.scans.sweeps import read_poses
from sparsebench.simulator.town import simulate_map


@dataclass(frozen=True)
class MapSource:
    spec: Input
    files: list[Path]  # none for the simulator
    poses: list[np.ndarray]
    simulated_points: int
    content: str  # a hash of the data, wherever its files lie

    @property
    def name(self) -> str:
        more = f" and {len(self.files) - 1:,} more" * (len(self.files) > 1)
        return self.files[0].name + more if self.files else "simulated"

    def parts(self) -> Iterator[Cloud]:
        spec = self.spec
        for number, cloud in enumerate(self._clouds() if self.files else simulate_map(self.simulated_points)):
            for matrix in self.poses[number : number + 1] + [np.array(spec.transform)] * bool(spec.transform):
                cloud = replace(cloud, xyz=cloud.xyz @ matrix[:3, :3].T + matrix[:3, 3])
            yield cloud

    def _clouds(self) -> Iterator[Cloud]:
        """A reader guesses intensity's full scale from the values, and would brighten a survey's darkest file."""
        read = partial(read_scan, columns=self.spec.columns, dtype=self.spec.dtype)
        scales: dict[str, float] = {}
        for path in self.files if len(self.files) > 1 else []:
            scales[path.suffix.lower()] = max(scales.get(path.suffix.lower(), 0), read(path).intensity_max or 0)
        for path in self.files:
            cloud = read(path)
            yield replace(cloud, intensity_max=scales.get(path.suffix.lower()) or cloud.intensity_max)


def find_map(spec: Input, simulated_points: int) -> MapSource:
    if not spec.scans:
        if spec.poses:
            raise InputError("poses describe scans: give those too")
        return MapSource(spec, [], [], simulated_points, digest(simulated_points))
    files = find_scans(spec.scans)
    for path in files:
        with reading(path, "a scan"):  # refuses an empty or oversized file before any is read
            pass
    poses = list(read_poses(Path(spec.poses).expanduser()).matrices) if spec.poses else []
    if spec.poses and len(poses) != len(files):
        raise InputError(f"{spec.poses} has {len(poses)} poses for {len(files)} scans; give one per scan")
    return MapSource(spec, files, poses, 0, digest(list(map(file_digest, files)), [pose.tolist() for pose in poses]))
