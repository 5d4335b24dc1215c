"""A job from start to stored record, and the identity that says whether that was done already."""

from __future__ import annotations

import uuid
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

from sparsebench import __version__, host, store, terminal
from sparsebench.common.task import ORACLE
from sparsebench.digests import digest
from sparsebench.environments.build import Unavailable
from sparsebench.environments.probe import Environment
from sparsebench.inputs.frames import ensure_frames, frames_key, time_voxelisation
from sparsebench.measure import schedule
from sparsebench.measure.contestant import Contestant, Setup
from sparsebench.oracle import ensure_references, network_task
from sparsebench.plan import Job
from sparsebench.records import RETRIED, PublishedFacts, Record, Sampling, Stack, WorkloadFacts
from sparsebench.sources import code_digest, plugin_digest

Environments = list[Environment | Unavailable]
"""In the order of a job's engines."""


def new_id() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}"


def identity(job: Job, stacks: list[Stack | None]) -> str:
    """A hash of all that determines the job's result. Where its files lie is no part of it."""
    workload = job.workload
    plugins = [workload.plugin, ("adapters", ORACLE), *(engine.plugin for engine in job.engines)]
    return digest(
        job.model_dump(exclude={"command", "suite", "published", "source", "workload"}),
        workload.model_dump(exclude={"input": True, "checkpoint": {"path"}}),
        frames_key(workload, job.source),
        [code_digest(), *(plugin_digest(*plugin) for plugin in plugins)],
        stacks,
        host.describe(job.target),
    )


def stored(job: Job, stacks: list[Stack | None]) -> Record | None:
    return store.latest(job.target.name, job.workload.name, identity(job, stacks))


def is_final(job: Job, record: Record | None) -> bool:
    """An engine with neither a build nor an interpreter can only be mended by a file that changes the identity."""
    return record is not None and not any(
        case.status in RETRIED and (engine.build or engine.python)
        for engine, case in zip(job.engines, record.cases, strict=True)
    )


def prepare(job: Job, threads: int | None = None) -> Setup:
    """Everything up to the timing, from the cache where it is there."""
    frames = ensure_frames(job.workload, job.source)
    network = network_task(job.workload, job.weights_digest)
    return Setup(job, network, frames, ensure_references(job.workload, network, frames, threads))


def measure_unless_stored(job: Job, environments: Environments, run: str, again: bool) -> Record:
    """Call it with the machine held. An engine that failed is tried again; if it works now, all are measured anew."""
    earlier = None if again else stored(job, _stacks(environments))
    if earlier is not None:
        contestants = _contestants(prepare(job), environments)
        failed = [(case, one) for case, one in zip(earlier.cases, contestants, strict=True) if case.status in RETRIED]
        schedule.measure_memory([one for _, one in failed], insist=False)
        if all(one.case.status == case.status for case, one in failed):
            for case, _ in failed:
                terminal.say(f"{job.label}: {case.engine} is still {case.status}")
            return earlier
    return measure(job, environments, run, schedule.narrow_intervals(job.schedule.half_width))


def measure(job: Job, environments: Environments, run: str, goal: schedule.Goal) -> Record:
    """Call it with the machine held."""
    setup = prepare(job)
    contestants = _contestants(setup, environments)
    terminal.say(f"{job.label}: measuring {', '.join(engine.name for engine in job.engines)}")
    schedule.measure_memory(contestants, insist=goal.gating)
    sampling = schedule.take_turns(contestants, job, goal)
    if job.sustain_s:
        schedule.sustain(contestants, job.sustain_s)
    record = _record(setup, contestants, sampling, identity(job, _stacks(environments)), run)
    store.add(record)
    return record


def _stacks(environments: Environments) -> list[Stack | None]:
    return [one.stack if isinstance(one, Environment) else None for one in environments]


def _contestants(setup: Setup, environments: Environments) -> list[Contestant]:
    return [Contestant(engine, one, setup) for engine, one in zip(setup.job.engines, environments, strict=True)]


def _record(setup: Setup, contestants: list[Contestant], sampling: Sampling, identity: str, run: str) -> Record:
    job, workload, facts = setup.job, setup.job.workload, setup.frames.facts
    return Record(
        id=new_id(),
        identity=identity,
        run=run,
        created=datetime.now(UTC),
        sparsebench_version=__version__,
        code=code_digest(),
        command=job.command,
        suite=job.suite,
        target=job.target.name,
        host=host.describe(job.target),
        workload=WorkloadFacts(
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
        ),
        input=facts,
        precision=job.precision,
        threads=job.threads,
        batch=len(job.source.frames[0]),
        sweep=job.sweep,
        published=PublishedFacts(**job.published.model_dump()) if job.published else None,
        voxelise_ms=time_voxelisation(setup.frames, workload),
        layers=setup.references.layers[facts.typical_frame],
        sampling=sampling,
        cases=[contestant.case for contestant in contestants],
    )
