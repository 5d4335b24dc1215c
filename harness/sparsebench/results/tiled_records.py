"""The result format of maps. A record is one map in one tiling, on each engine in turn. See docs/maps.md."""

from __future__ import annotations

from datetime import datetime

from pydantic import Field

from sparsebench.common.records import FORMAT_VERSION, Host, ParityFacts, Part, Stack, Status


class MapWorkload(Part):
    name: str
    weights: str | None  # the checkpoint's file name; None for seeded, untrained weights
    digest: str  # of the network, its weights and its features


class MapFacts(Part):
    name: str
    digest: str
    simulated: bool
    points: int
    tiles: int
    notes: list[str]


class MapMemory(Part):
    """The most that each process held in RAM, libraries included."""

    driver_mb: float
    worker_mb: float
    device_mb: float | None = None
    oracle_mb: float | None = None  # what checking took beside them

    @property
    def total_mb(self) -> float:
        return self.driver_mb + self.worker_mb


class MapCase(Part):
    engine: str
    own: bool = False  # this project wrote the engine
    status: Status = "ok"
    reason: str = ""
    stack: Stack | None = None
    parity: ParityFacts | None = None  # its passes are the tiles that the oracle computed too
    checked_voxels: int | None = None
    voxels: int | None = None  # of all tiles, so halos count several times
    seconds: dict[str, float] = Field(default_factory=dict)  # by stage; empty unless the status is ok
    resumed_tiles: int = 0
    memory: MapMemory | None = None
    labels_digest: str | None = None
    agreement: float | None = None  # the share of points with the label of this engine's untiled pass
    untiled_worker_mb: float | None = None


class MapRecord(Part):
    format_version: int = FORMAT_VERSION
    id: str
    identity: str
    created: datetime
    sparsebench_version: str
    code: str
    command: str
    target: str
    host: Host
    workload: MapWorkload
    map: MapFacts
    voxel_m: float
    tile_m: float
    halo_m: float
    local_xy: bool
    precision: str
    threads: int
    cases: list[MapCase]

    def setting(self) -> tuple[object, ...]:
        """All that was asked, but for the tile's size."""
        engines = tuple(case.engine for case in self.cases)
        machine = self.target, *self.host.hardware.model_dump().values(), self.precision, self.threads
        subject = self.workload.name, self.workload.digest, self.map.digest
        return *subject, *machine, engines, self.local_xy, self.voxel_m, self.halo_m

    def points_per_s(self, case: MapCase) -> float | None:
        return self.map.points / sum(case.seconds.values()) if case.status == "ok" else None
