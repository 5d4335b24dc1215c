"""From a request to jobs. Whatever can be found wrong without an engine is found here."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sparsebench.cache.digests import file_digest
from sparsebench.cache.staging import plugin_files
from sparsebench.common.errors import InputError
from sparsebench.config.engine import Engine, load_engine
from sparsebench.config.parameter_sweeps import sweep_points, swept
from sparsebench.config.request import Request
from sparsebench.config.schema import Strict
from sparsebench.config.suite import Published, Schedule, Suite, load_suite
from sparsebench.config.target import Precision, Target, load_target
from sparsebench.config.tiling import MapSettings
from sparsebench.config.workload import Workload, load_workload
from sparsebench.inputs.source import Source, find_source


class Job(Strict):
    """One workload in one configuration, on which all engines take turns."""

    suite: str
    command: str
    target: Target
    workload: Workload
    source: Source
    weights_digest: str | None
    engines: list[Engine]
    precision: Precision
    threads: int
    schedule: Schedule
    sustain_s: float | None
    sweep: tuple[str, float] | None
    reduced: bool  # the suite shrank the simulated frames
    published: Published | None
    map: MapSettings | None = None
    training: bool = False
    keep_sites: bool = False  # of a user's scan, in the record

    @property
    def label(self) -> str:
        swept = f" {self.sweep[0]}={self.sweep[1]:g}" if self.sweep else ""
        return f"{self.workload.name}{swept}" + (f" {self.precision}" if self.precision != "fp32" else "")


class Plan(Strict):
    jobs: list[Job]
    again: bool


def make_plan(request: Request, target: Target | None = None) -> Plan:
    suite, origin = load_suite(request.suite)
    target = target or load_target(request.target)
    engines = [load_engine(spec, target) for spec in dict.fromkeys(request.engine or suite.engines)]
    for engine in engines:
        plugin_files(*engine.plugin)
    workloads = list(_workloads(request, suite, origin))
    if request.weights and len({workload.backbone for workload, _ in workloads}) > 1:
        raise InputError("--weights is one network's checkpoint: say which with --workload")
    training = request.train or suite.train
    if training:
        if request.sustain or suite.map:
            raise InputError(
                f"a training step cannot be {'sustained' if request.sustain else 'tiled'}; drop one of them"
            )
        workloads = [(_as_step(workload), reduced) for workload, reduced in workloads]
    jobs = []
    for workload, reduced in workloads:
        plugin_files(*workload.plugin)
        weights = weights_digest(workload)
        for sweep in sweep_points(request, suite):
            axis, value = sweep or ("", 0.0)
            varied = swept(workload, axis, value)
            batch = int(value) if axis == "batch" else request.batch or suite.batch
            source = find_source(varied, request.frames or suite.frames, batch)
            jobs += [
                Job(
                    suite=suite.name,
                    command=request.command("run", request.suite),
                    target=target,
                    workload=varied,
                    source=source,
                    weights_digest=weights,
                    engines=engines,
                    precision=precision,
                    threads=int(value) if axis == "threads" else request.threads or suite.threads or target.threads,
                    schedule=suite.schedule,
                    sustain_s=request.sustain,
                    sweep=sweep,
                    reduced=reduced,
                    published=suite.published,
                    map=suite.map,
                    training=training,
                    keep_sites=request.keep_sites,
                )
                for precision in request.precision or suite.precisions or target.precisions
            ]
    # The workflow's steps read the plan as JSON, and hashes must not tell a default's 10 from their 10.0.
    return Plan.model_validate(json.loads(json.dumps(Plan(jobs=jobs, again=request.again).model_dump())))


def _workloads(request: Request, suite: Suite, origin: Path) -> Iterator[tuple[Workload, bool]]:
    """Each workload with the flags applied, and whether the suite shrank it."""
    listed: dict[str, tuple[Workload, Any]] = {}
    for entry in suite.workloads:
        smaller = None
        if isinstance(entry, dict):
            entry = dict(entry)
            smaller = entry.pop("when_simulated", None)
            if not isinstance(smaller, dict | None):
                raise InputError(f"{origin}: when_simulated must hold keys of a workload")
        workload = load_workload(entry, origin)
        if workload.name in listed:
            raise InputError(f"{origin}: workloads: two entries are named {workload.name}; give each a `name`")
        listed[workload.name] = workload, smaller
    for name in request.workload or listed:
        workload, smaller = listed.get(name) or (load_workload(name), None)
        workload = with_flags(workload, request)
        if smaller and not workload.input.scans:
            yield workload.overridden(smaller, f"{origin}: when_simulated"), True
        else:
            yield workload, False


def _as_step(workload: Workload) -> Workload:
    """Under a name of its own, so that nothing compares it with inference."""
    title = f"{workload.title or workload.name}, training step"
    return workload.model_copy(update={"name": f"{workload.name}-training", "title": title, "task": None})


def with_flags(workload: Workload, request: Request) -> Workload:
    given = request.model_dump(include={"columns", "dtype", "topic", "poses", "positions"}, exclude_none=True)
    if request.dataset is not None:
        given["scan_dataset"] = request.dataset
    changes: dict[str, Any] = {"input": given | ({"scans": request.scan} if request.scan else {})}
    if request.weights is not None:
        changes["checkpoint"] = {"path": request.weights}
    return workload.overridden(changes, "the command line")


def weights_digest(workload: Workload) -> str | None:
    if workload.checkpoint.path is None:
        return None
    try:
        return file_digest(Path(workload.checkpoint.path).expanduser())
    except OSError as error:
        raise InputError(f"cannot read the weights {workload.checkpoint.path}: {error.strerror}") from None
