"""What to segment, and whether it can be."""

from __future__ import annotations

from dataclasses import dataclass

from sparsebench.common.errors import InputError
from sparsebench.common.voxels import MAX_VOXELS
from sparsebench.config.engine import Engine
from sparsebench.config.target import Target
from sparsebench.config.tiling import MapSettings
from sparsebench.config.workload import Workload
from sparsebench.run.plan import Job


@dataclass(frozen=True)
class MapJob:
    command: str
    workload: Workload
    engines: list[Engine]
    target: Target
    precision: str
    threads: int
    settings: MapSettings
    timeout_s: float | None = None

    def __post_init__(self) -> None:
        name, task, voxels = self.workload.name, self.workload.task, self.workload.voxels
        if task is None or task.kind != "segmentation":
            raise InputError(f"{name} does not label points: a map needs a workload whose task is segmentation")
        if voxels.range or len(voxels.axes) != 3 or voxels.size[0] != voxels.size[1]:
            raise InputError(f"{name}: a map needs voxels in three dimensions, as long in x as in y, and no range")
        if not self.workload.input.scans:
            self.check_size(self.settings.points)

    def check_size(self, points: int) -> None:
        if self.settings.untiled and points > MAX_VOXELS:
            raise InputError(f"an untiled pass takes at most {MAX_VOXELS:,} points, and this map has {points:,}")

    @property
    def cell_m(self) -> float:
        return self.workload.voxels.size[0]


def map_job(job: Job) -> MapJob:
    assert job.map is not None
    swept = job.sweep[0] if job.sweep else None
    if job.sustain_s or len(job.source.frames[0]) > 1 or swept in ("batch", "points"):
        raise InputError(f"suite {job.suite} segments one whole map: it takes no --sustain, batch or sweep over points")
    timeout_s = job.schedule.timeout_s
    return MapJob(job.command, job.workload, job.engines, job.target, job.precision, job.threads, job.map, timeout_s)
