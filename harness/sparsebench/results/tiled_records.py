"""The result format of tiled jobs. A record is one cloud in one tiling, on each engine in turn."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar

from sparsebench.common.records import EngineResult, Host, Part, Record, Stamp


@dataclass
class TiledWorkload(Part):
    name: str
    weights: str | None  # the checkpoint's file name; None for seeded, untrained weights
    digest: str  # of the network, its weights and its features
    code: str | None = None  # a hash of the network's code; not in format 1
    training: ClassVar[bool] = False
    reduced: ClassVar[bool] = False


@dataclass
class CloudFacts(Part):
    name: str
    digest: str
    simulated: bool
    points: int
    tiles: int
    notes: list[str]


@dataclass
class TiledMemory(Part):
    """The most that each process held in RAM, libraries included."""

    driver_mb: float
    worker_mb: float
    device_mb: float | None = None
    oracle_mb: float | None = None  # what checking took beside them

    @property
    def total_mb(self) -> float:
        return self.driver_mb + self.worker_mb


@dataclass
class TiledCase(EngineResult):
    """The passes of its parity are the tiles that the oracle computed too."""

    checked_voxels: int | None = None
    voxels: int | None = None  # of all tiles, so halos count several times
    seconds: dict[str, float] = field(default_factory=dict)  # by stage; empty unless the status is ok
    resumed_tiles: int = 0
    memory: TiledMemory | None = None
    labels_digest: str | None = None
    agreement: float | None = None  # the share of points with the label of this engine's untiled pass
    untiled_worker_mb: float | None = None


@dataclass
class Labelled(Part):
    """What labelling a cloud finds."""

    map: CloudFacts
    voxel_m: float
    tile_m: float
    halo_m: float
    local_xy: bool
    cases: list[TiledCase]


@dataclass(kw_only=True)
class TiledRecord(Stamp, Labelled):
    run: str | None = None  # shared by the records of one command; not in format 1
    sparsebench_version: str
    code: str
    command: str
    target: str
    host: Host
    workload: TiledWorkload
    precision: str
    threads: int
    sweep: ClassVar[None] = None  # a swept voxel size is just its voxel_m

    def points_per_s(self, case: TiledCase) -> float | None:
        return self.map.points / sum(case.seconds.values()) if case.status == "ok" else None


AnyRecord = Record | TiledRecord
