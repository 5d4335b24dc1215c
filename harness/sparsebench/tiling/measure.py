"""A map job from start to stored records."""

from __future__ import annotations

import shutil
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import cast

import numpy as np

from sparsebench import __version__
from sparsebench.cache.digests import digest
from sparsebench.cache.locations import cache_dir
from sparsebench.cache.staging import code_digest, plugin_digest
from sparsebench.common import eviction, system, terminal
from sparsebench.common.errors import InputError
from sparsebench.common.records import Stack, Status
from sparsebench.common.stored import new_id
from sparsebench.common.task import ORACLE, NetworkTask
from sparsebench.config.engine import Engine
from sparsebench.results import store
from sparsebench.results.analysis.caveats import counted
from sparsebench.results.tiled_records import MapCase, MapFacts, MapRecord, MapWorkload
from sparsebench.run.oracle import network_task
from sparsebench.run.plan import weights_digest
from sparsebench.targets.connection import place_of
from sparsebench.targets.environments.build import Unavailable
from sparsebench.targets.environments.probe import ensure_environment
from sparsebench.targets.workers import WorkerFailed
from sparsebench.tiling import labels
from sparsebench.tiling.bins import ensure_bins
from sparsebench.tiling.checks import Checker
from sparsebench.tiling.job import MapJob
from sparsebench.tiling.labelling import Tiled
from sparsebench.tiling.source import find_map
from sparsebench.tiling.tiles import aligned_tiling
from sparsebench.tiling.untiled import Untiled, one_pass

SENSOR_RANGE_M = 120  # past this, x and y are not what a network saw in single scans


class Measurement:
    """Call `measure` with the target's machine held."""

    def __init__(self, job: MapJob) -> None:
        self.job, self.source = job, find_map(job.workload.input, job.settings.points)
        self.weights, self.host = weights_digest(job.workload), place_of(job.target).host()
        self.stacks = {engine.name: self._stack(engine) for engine in job.engines}
        self._untiled: dict[str, Untiled | None] = {}

    def _stack(self, engine: Engine) -> Stack | Unavailable:
        try:
            return ensure_environment(engine, self.job.target).stack
        except Unavailable as error:
            return error

    @cached_property
    def network(self) -> NetworkTask:
        return network_task(self.job.workload, self.weights)

    def identity(self, tile_m: float | None) -> str:
        """A hash of all that determines the result. Where its files lie is no part of it."""
        job = self.job
        plugins = [job.workload.plugin, ("adapters", ORACLE), *(engine.plugin for engine in job.engines)]
        return digest(
            job.workload.model_dump(exclude={"input": {"scans", "poses"}, "checkpoint": {"path"}}),
            [self.source.content, self.weights, tile_m, job.settings.model_dump(exclude={"tile"})],
            [job.engines, job.target.model_dump(exclude={"ssh", "card"}), job.precision, job.threads, self.host],
            [code_digest(), *(plugin_digest(*plugin) for plugin in plugins)],
            [stack if isinstance(stack, Stack) else None for stack in self.stacks.values()],
        )

    def measure(self, tile_m: float | None, output: Path | None = None) -> MapRecord:
        """What is done stays in the cache until the record is stored, or for as long as an engine crashes."""
        job, identity = self.job, self.identity(tile_m)
        scratch = cache_dir() / "maps" / identity
        with eviction.using(scratch), Checker(job, self.network) as checker:
            tiling = aligned_tiling(tile_m, job.settings.halo, job.cell_m, checker.stride())
            system.reset_peak()
            try:
                bins = ensure_bins(self.source, job.workload, tiling, scratch / "bins")
                job.check_size(bins.index.points)
            except InputError:
                shutil.rmtree(scratch)
                raise
            wide = bins.index.reach_m > SENSOR_RANGE_M
            tiled = Tiled(job, checker, bins, wide if job.settings.local_xy is None else job.settings.local_xy)
            facts = self._facts(tiled)
            size = f"{facts.points:,} points in {counted(facts.tiles, 'tile')} of {tiling.side * job.cell_m:g} m"
            terminal.say(f"{job.workload.name} at {job.cell_m:g} m: {size}")
            for note in facts.notes:
                terminal.say(f"note: {note}")
            cases = [self._case(tiled, one, scratch / str(i), output) for i, one in enumerate(job.engines)]
            record = self._record(identity, tiled, facts, cases)
            store.add(record)
            if not any(case.status in ("crashed", "timeout", "out_of_memory") for case in cases):
                shutil.rmtree(scratch)
        return record

    def _facts(self, tiled: Tiled) -> MapFacts:
        index, notes = tiled.bins.index, list(tiled.bins.index.notes)
        if tiled.local_xy and {"x", "y"} & set(tiled.bins.voxels.features):
            notes.append("the features x and y count from each tile's middle, as if the sensor stood there")
        if self.weights is None:
            notes.append(labels.UNTRAINED)
        return MapFacts(
            name=self.source.name,
            digest=self.source.content,
            simulated=not self.source.files,
            points=index.points,
            tiles=len(index.tiles),
            notes=notes,
        )

    def _case(self, tiled: Tiled, engine: Engine, directory: Path, output: Path | None) -> MapCase:
        stack, new_case = self.stacks[engine.name], partial(MapCase, engine=engine.name, own=engine.own)
        if isinstance(stack, Unavailable):
            return new_case(status="unavailable", reason=str(stack))
        case = new_case(stack=stack)
        system.reset_peak()
        try:
            merged = tiled.run(engine, directory, case)
        except WorkerFailed as failure:
            return new_case(stack=stack, status=cast(Status, failure.status), reason=failure.reason)
        if output:
            labels.write(output, merged, tiled.bins, trained=self.weights is not None)
        if self.job.settings.untiled and engine.name not in self._untiled:
            self._untiled[engine.name] = one_pass(tiled.bins, engine, tiled.checker)
        if whole := self._untiled.get(engine.name):
            case.agreement, case.untiled_worker_mb = float(np.mean(merged["label"] == whole.labels)), whole.worker_mb
        return case

    def _record(self, identity: str, tiled: Tiled, facts: MapFacts, cases: list[MapCase]) -> MapRecord:
        job, workload, bins = self.job, self.job.workload, tiled.bins
        return MapRecord(
            id=new_id(),
            identity=identity,
            created=datetime.now(UTC),
            sparsebench_version=__version__,
            code=code_digest(),
            command=job.command,
            target=job.target.name,
            host=self.host,
            workload=MapWorkload(
                name=workload.name,
                weights=workload.checkpoint.path and Path(workload.checkpoint.path).name,
                digest=digest(workload.backbone, workload.network, workload.voxels.features, self.weights),
            ),
            map=facts,
            voxel_m=job.cell_m,
            tile_m=round(bins.tiling.side * job.cell_m, 6),
            halo_m=round(bins.tiling.halo * job.cell_m, 6),
            local_xy=tiled.local_xy,
            precision=job.precision,
            threads=job.threads,
            cases=cases,
        )
