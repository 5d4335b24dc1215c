"""From a request to jobs. Whatever can be found wrong without measuring is found here."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from sparsebench.cache.digests import file_digest
from sparsebench.cache.staging import backbone_digest, plugin_files
from sparsebench.common.errors import InputError
from sparsebench.common.precisions import INT8
from sparsebench.config.engine import Engine, load_engine
from sparsebench.config.parameter_sweeps import parameter_values, with_parameter
from sparsebench.config.request import Request
from sparsebench.config.schema import Strict
from sparsebench.config.suite import Suite, load_suite
from sparsebench.config.target import Target, load_target
from sparsebench.config.workload import Workload, load_workload
from sparsebench.inputs.held_out import held_out
from sparsebench.inputs.source import find_source
from sparsebench.run import as_written
from sparsebench.run.frame_job import FrameJob
from sparsebench.run.tiled_job import TiledJob
from sparsebench.targets.workers import Setup
from sparsebench.tiling.source import find_cloud


class Plan(Strict):
    jobs: list[Annotated[FrameJob | TiledJob, Field(discriminator="kind")]]
    again: bool

    @property
    def engines(self) -> list[Engine]:
        """Of all jobs. They differ only in the case that runs a user's model as written."""
        return list({engine.name: engine for job in self.jobs for engine in job.engines}.values())

    def to_json(self) -> str:
        return json.dumps(self.model_dump())  # pydantic's own cannot hold a file name that is not UTF-8

    @classmethod
    def from_json(cls, text: str) -> Plan:
        return cls.model_validate(json.loads(text))


def make_plan(request: Request, target: Target | None = None) -> Plan:
    suite, origin = load_suite(request.suite)
    target = target or load_target(request.target)
    engines = [load_engine(spec, target) for spec in dict.fromkeys(request.engine or suite.engines)]
    for engine in engines:
        plugin_files(*engine.plugin)
    workloads = list(_workloads(request, suite, origin))
    if request.weights and len({workload.definition for workload, _ in workloads}) > 1:
        raise InputError("--weights is one network's checkpoint: say which with --workload")
    training = request.train or suite.train
    if training and (request.sustain or suite.map):
        raise InputError(f"a training step cannot be {'sustained' if request.sustain else 'tiled'}; drop one of them")
    precisions = request.precision or suite.precisions or target.precisions
    _check_calibrate(request, precisions)
    jobs: list[FrameJob | TiledJob] = []
    for workload, reduced in workloads:
        backbone_digest(workload.plugin)  # refuses a file that is missing
        as_written.check_has_model(workload, engines)
        weights, own_engines = weights_digest(workload), engines
        if workload.model and not (request.skip_as_written or suite.map or training):
            own_engines = as_written.with_baseline(engines, as_written.own_engine(workload, weights, target))
        for sweep in parameter_values(request, suite):
            axis, value = sweep or ("", 0.0)
            varied = with_parameter(_as_step(workload) if training else workload, axis, value)
            batch = int(value) if axis == "batch" else request.batch or suite.batch
            kinds: list[Callable[..., FrameJob | TiledJob]]
            if suite.map is None:
                source = find_source(varied, request.frames or suite.frames, batch)
                calibration = held_out(varied, source) if INT8 in precisions and not training else None
                kinds = [
                    partial(
                        FrameJob,
                        source=source,
                        calibration=calibration,
                        reduced=reduced,
                        published=suite.published,
                        sustain_s=request.sustain,
                        training=training,
                        keep_sites=request.keep_sites,
                    )
                ]
            elif request.sustain or batch > 1 or axis in ("batch", "points"):
                raise InputError(
                    f"suite {suite.name} segments one whole map: it takes no --sustain, batch or sweep over points"
                )
            else:
                cloud = find_cloud(varied.input, suite.map.points)
                tiles: list[float | None] = list(dict.fromkeys(suite.map.tile)) or [None]
                kinds = [partial(TiledJob, source=cloud, settings=suite.map, tile_m=tile_m) for tile_m in tiles]
            jobs += [
                kind(
                    suite=suite.name,
                    command=request.command("run", request.suite),
                    target=target,
                    workload=varied,
                    weights_digest=weights,
                    engines=own_engines,
                    precision=precision,
                    threads=int(value) if axis == "threads" else request.threads or suite.threads or target.threads,
                    schedule=suite.schedule,
                    sweep=sweep,
                )
                for precision in precisions
                for kind in kinds
            ]
    # The workflow's steps read the plan as JSON, and hashes must not tell a default's 10 from their 10.0.
    return Plan.from_json(Plan(jobs=jobs, again=request.again).to_json())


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
    if request.model and len(request.workload) > 1:
        raise InputError("--model takes the place of one workload's network; give one --workload")
    for name in request.workload or ([request.model] if request.model else listed):
        workload, smaller = listed.get(name) or (load_workload(name), None)
        workload = with_flags(workload, request)
        if smaller and request.model:
            smaller.pop("network", None)
        if smaller and not workload.input.scans:
            yield workload.overridden(smaller, f"{origin}: when_simulated"), True
        else:
            yield workload, False


def _check_calibrate(request: Request, precisions: list[str]) -> None:
    if request.calibrate and INT8 not in precisions:
        raise InputError("--calibrate is for int8: add --precision int8")


def _as_step(workload: Workload) -> Workload:
    """Under a name of its own, so that nothing compares it with inference."""
    title = f"{workload.title or workload.name}, training step"
    return workload.model_copy(update={"name": f"{workload.name}-training", "title": title, "task": None})


def setup_for(engine: str, request: Request) -> Setup:
    """For the commands that follow no suite."""
    if len(request.precision) != 1:
        raise InputError(f"this command takes one --precision, not {','.join(request.precision)}")
    _check_calibrate(request, request.precision)
    target = load_target(request.target)
    return Setup(load_engine(engine, target), target, request.precision[0], request.threads or target.threads)


def with_flags(workload: Workload, request: Request) -> Workload:
    changes = {"input": request.input_keys()}
    if request.calibrate:
        changes["int8"] = {"calibrate": request.calibrate}
    if request.weights is not None:
        changes["checkpoint"] = {"path": request.weights}
    if request.model:
        workload = workload.with_model(request.model)
    return workload.overridden(changes, "the command line")


def weights_digest(workload: Workload) -> str | None:
    if workload.checkpoint.path is None:
        return None
    try:
        return file_digest(Path(workload.checkpoint.path).expanduser())
    except OSError as error:
        raise InputError(f"cannot read the weights {workload.checkpoint.path}: {error.strerror}") from None
