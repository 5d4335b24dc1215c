"""The other kind of job: a large cloud, labelled in tiles of one size by each engine in turn."""

from __future__ import annotations

from typing import ClassVar, Literal, Self

from pydantic import model_validator

from sparsebench import __version__
from sparsebench.cache.digests import digest
from sparsebench.cache.staging import backbone_digest, code_digest
from sparsebench.common import terminal
from sparsebench.common.errors import InputError
from sparsebench.common.identity import RETRIED, identity
from sparsebench.common.precisions import INT8
from sparsebench.common.records import Stack
from sparsebench.config.tiling import TileSettings
from sparsebench.results.tiled_records import TiledRecord, TiledWorkload
from sparsebench.run.job import AnyRecord, Job, Stacks
from sparsebench.run.oracle import network_spec
from sparsebench.targets.connection import connect
from sparsebench.tiling.source import CloudSource


class TiledJob(Job):
    record_type: ClassVar = TiledRecord

    kind: Literal["tiles"] = "tiles"
    source: CloudSource
    settings: TileSettings
    tile_m: float | None
    output: str | None = None  # for the labels

    @model_validator(mode="after")
    def _can_be_tiled(self) -> Self:
        name, task, voxels = self.workload.name, self.workload.task, self.workload.voxels
        if task is None or task.kind != "segmentation":
            raise InputError(f"{name} does not label points: a map needs a workload whose task is segmentation")
        if voxels.range or len(voxels.axes) != 3 or voxels.size[0] != voxels.size[1]:
            raise InputError(f"{name}: a map needs voxels in three dimensions, as long in x as in y, and no range")
        if self.precision == INT8:
            raise InputError(
                "a map cannot be labelled in int8: a tile's last bits tip roundings, so its seams could not be checked"
            )
        self.settings.check_size(self.source.simulated_points)
        return self

    def subject(self) -> object:
        return self.source.content, self.tile_m, self.settings.model_dump(exclude={"tile"})

    @property
    def label(self) -> str:
        return f"{super().label} in tiles of {self.tile_m:g} m" if self.tile_m else super().label

    def outline(self) -> tuple[str, int, int]:
        return self.source.name, 1, 1

    def still_fails(self, record: AnyRecord, stacks: Stacks) -> bool:
        """Only the tiles can tell. But an engine without an environment would have a new identity if it had one now."""
        if any(case.status in RETRIED and case.stack for case in record.cases):
            return False
        terminal.say(f"{self.label}: stored; --again measures again")
        return True

    def measure(self, stacks: Stacks, run: str) -> TiledRecord:
        from sparsebench.tiling.measure import label_cloud  # only now: it would slow the start of every step
        from sparsebench.tiling.plan import TilePlan

        workload, host = self.workload, connect(self.target).station.describe()
        network = network_spec(workload, self.weights_digest)
        plan = TilePlan(workload, network, self.source, self.settings, self.tile_m, self.schedule.timeout_s)
        attempt = identity(self.key(), [stack if isinstance(stack, Stack) else None for stack in stacks], host)
        engines = list(zip(map(self.setup, self.engines), stacks, strict=True))
        found, imports = label_cloud(plan, engines, attempt, self.output)
        return TiledRecord(
            run=run,
            sparsebench_version=__version__,
            code=code_digest(),
            command=self.command,
            target=self.target.name,
            host=host,
            workload=TiledWorkload(
                name=workload.name,
                weights=self.weights_name,
                digest=digest(workload.definition, workload.network, workload.voxels.features, self.weights_digest),
                code=digest(backbone_digest(workload.plugin), imports),
            ),
            precision=self.precision,
            threads=self.threads,
            **vars(found),
            **vars(self.stamp([*found.cases], host)),
        )
