"""A job from start to stored record, and the identity that says whether that was done already."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, cast

from sparsebench import __version__
from sparsebench.cache.digests import digest
from sparsebench.cache.staging import code_digest, plugin_digest
from sparsebench.common import stored
from sparsebench.common.records import FORMAT_VERSION, Host, Record, WorkloadFacts
from sparsebench.common.task import ORACLE, NetworkTask
from sparsebench.config.engine import Engine
from sparsebench.inputs.frames import Frames, ensure_frames, frames_key
from sparsebench.results import store
from sparsebench.results.analysis.stats import t_quantile
from sparsebench.run.oracle import References, ensure_references, network_task
from sparsebench.run.plan import Job, Plan
from sparsebench.station.tasks import Entrant, Gate, JobTask, Schedule
from sparsebench.targets.connection import Ship, place_of
from sparsebench.targets.environments.build import Unavailable
from sparsebench.targets.environments.probe import Environment, existing_stack
from sparsebench.targets.workers import launch, shipped

Environments = list[Environment | Unavailable]
"""In the order of a job's engines."""


@dataclass(frozen=True)
class Setup:
    """What every engine of a job receives."""

    job: Job
    network: NetworkTask
    frames: Frames
    references: References


def _request(job: Job) -> str:
    """What was asked, whatever the code and the versions. Where its files lie is no part of it."""
    workload = job.workload.model_dump(exclude={"input": True, "checkpoint": {"path"}})
    asked = job.model_dump(include={"weights_digest", "precision", "threads", "sweep", "training"})
    return digest(asked, workload, job.source.content, len(job.source.frames[0]), [one.name for one in job.engines])


def _key(job: Job) -> str:
    """All that determines the result, but for the stacks and the host. How the machine is reached is no part of it."""
    plugins = [job.workload.plugin, ("adapters", ORACLE), *(engine.plugin for engine in job.engines)]
    apart: Any = dict.fromkeys(("command", "suite", "published", "source", "workload"), True)
    return digest(
        _request(job),
        job.model_dump(exclude={**apart, "target": {"ssh", "card"}}),
        frames_key(job.workload, job.source),
        [code_digest(), *(plugin_digest(*plugin) for plugin in plugins)],
    )


def earlier_records(job: Job) -> list[Record]:
    return store.load(store.record_paths(store.folder(job.target.name, job.workload.name)))


def _last_answer(job: Job, host: Host) -> dict[str, Any] | None:
    return stored.last_answer([one.model_dump() for one in earlier_records(job)], _request(job), host.model_dump())


def _stacks(job: Job, answers: list[dict[str, Any] | None]) -> list[dict[str, Any] | None]:
    """Today's, with the code that the engines loaded for these records. Nothing is built."""
    code = [{name for answer in answers for name in stored.imported(answer, i)} for i in range(len(job.engines))]
    found = [existing_stack(engine, job.target, sorted(names)) for engine, names in zip(job.engines, code, strict=True)]
    return [stack.model_dump() if stack else None for stack in found]


def final_records(plan: Plan) -> list[Record | None]:
    """For each job, its stored record, unless there is something to measure or to try again."""
    host = place_of(plan.jobs[0].target).host()
    answers = [None if plan.again or job.map else _last_answer(job, host) for job in plan.jobs]
    stacks = _stacks(plan.jobs[0], answers) if any(answers) else []
    return [
        Record(**answer)
        if answer and stored.is_stored(answer, _key(job), stacks, host.model_dump()) and _is_final(job, answer)
        else None
        for job, answer in zip(plan.jobs, answers, strict=True)
    ]


def _is_final(job: Job, record: dict[str, Any]) -> bool:
    """An engine with neither a build nor an interpreter can only be mended by a file that changes the identity."""
    return not any(
        case["status"] in stored.RETRIED and (engine.build or engine.python)
        for engine, case in zip(job.engines, record["cases"], strict=True)
    )


def prepare(job: Job, threads: int | None = None) -> Setup:
    """Everything up to the timing, from the cache where it is there."""
    frames = ensure_frames(job.workload, job.source)
    network = replace(network_task(job.workload, job.weights_digest), training=job.training)
    return Setup(job, network, frames, ensure_references(job.workload, network, frames.paths, threads))


def measure_unless_stored(job: Job, environments: Environments, run: str, again: bool) -> Record:
    """Call it with the place held. An engine that failed is tried again; if it works now, all are measured anew."""
    place = place_of(job.target)
    host = place.host()
    earlier = None if again else _last_answer(job, host)
    if earlier and stored.is_stored(earlier, _key(job), _stacks(job, [earlier]), host.model_dump()):
        task = job_task(job, _entrants(job, environments, place.ship), run, place.ship)
        if place.call("still_stands", job=task, statuses=[case["status"] for case in earlier["cases"]]):
            return Record(**earlier)
    return measure(job, environments, run)


def measure(job: Job, environments: Environments, run: str, gate: Gate | None = None) -> Record:
    """Call it with the place held."""
    place = place_of(job.target)
    task = job_task(job, _entrants(job, environments, place.ship), run, place.ship, gate)
    measured = place.call("measure", job=task)
    created = stored.now_after(record.created for record in earlier_records(job))
    record = Record(**measured, id=stored.new_id(created), created=created)
    store.add(record)
    return record


def entrant(job: Job, engine: Engine, python: Path | None, ship: Ship, **found: Any) -> Entrant:
    task = engine.task(job.target, job.precision, job.threads)
    return {
        "case": {"engine": engine.name, "adapter": engine.adapter, "own": engine.own, **found},
        "launch": launch(python, engine, task, job.workload.plugin, ship) if python else None,
    }


def _entrants(job: Job, environments: Environments, ship: Ship) -> list[Entrant]:
    return [
        entrant(job, engine, one.python, ship, stack=one.stack.model_dump())
        if isinstance(one, Environment)
        else entrant(job, engine, None, ship, status="unavailable", reason=str(one))
        for engine, one in zip(job.engines, environments, strict=True)
    ]


def job_task(job: Job, entrants: list[Entrant], run: str, ship: Ship, gate: Gate | None = None) -> JobTask:
    """The job as a station takes it, with all its files shipped."""
    setup, looks = prepare(job), job.schedule.looks
    frames, task = setup.frames, job.workload.task
    return {
        "key": _key(job),
        "label": job.label,
        "record": _known_beforehand(setup, run),
        "entrants": entrants,
        "network": shipped(setup.network, ship),
        "frames": list(map(ship, frames.paths)),
        "references": list(map(ship, setup.references.paths)),
        "points": [list(map(ship, paths)) for paths in frames.point_paths],
        "typical_frame": frames.facts.typical_frame,
        "largest_frame": frames.facts.largest_frame,
        "task": task.model_dump() if task else None,
        "positions": [sample.position for sample in job.source.samples],
        "rate_hz": job.workload.input.rate_hz,
        "sustain_s": job.sustain_s,
        "energy_s": job.target.energy_s,
        "schedule": cast(Schedule, job.schedule.model_dump()),
        "t_quantiles": [t_quantile(look - 1, job.schedule.error_rate / len(looks)) for look in looks],
        "gate": gate,
    }


def _known_beforehand(setup: Setup, run: str) -> dict[str, Any]:
    job, workload, facts = setup.job, setup.job.workload, setup.frames.facts
    return {
        "format_version": FORMAT_VERSION,
        "request": _request(job),
        "run": run,
        "sparsebench_version": __version__,
        "code": code_digest(),
        "command": job.command,
        "suite": job.suite,
        "target": job.target.name,
        "workload": WorkloadFacts(
            name=workload.name,
            title=workload.title or workload.name,
            backbone=workload.backbone,
            network=workload.network,
            voxels=asdict(workload.voxels),
            parameters=setup.references.parameters,
            encoder_parameters=setup.references.encoder_parameters,
            weights=workload.checkpoint.path and Path(workload.checkpoint.path).name,
            weights_digest=job.weights_digest,
            reduced=job.reduced,
            training=job.training,
            code=setup.references.network_code,
        ).model_dump(),
        "input": facts.model_dump() | ({} if facts.simulated or job.keep_sites else {"top_down": []}),
        "precision": job.precision,
        "threads": job.threads,
        "batch": len(job.source.frames[0]),
        "sweep": job.sweep,
        "published": job.published and job.published.model_dump(),
        "layers": [layer.model_dump() for layer in setup.references.layers[facts.typical_frame]],
    }
