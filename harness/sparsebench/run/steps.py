"""The steps of every job. The Snakefile's rules call them one by one, and `run_here` calls them all."""

from __future__ import annotations

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from sparsebench.cache import entries
from sparsebench.cache.digests import digest
from sparsebench.cache.staging import plugin_digest
from sparsebench.common import identity, terminal
from sparsebench.common.errors import EngineFailed, InputError, Unavailable
from sparsebench.common.records import Stack
from sparsebench.config.engine import Engine
from sparsebench.results import store
from sparsebench.run.job import AnyRecord, Job
from sparsebench.run.plan import Plan
from sparsebench.station import machine
from sparsebench.targets.builds import download, ensure_python
from sparsebench.targets.connection import connect
from sparsebench.targets.environments import ensure_stack, existing_stack
from sparsebench.targets.workers import open_worker, oracle_setup


def stored_records(jobs: list[Job]) -> list[AnyRecord | None]:
    """For each job of a plan, its last record if that still stands. Nothing is built."""
    first = jobs[0]
    host = connect(first.target).station.describe()
    answers = [identity.last_answer(job.records(), job.request(), host) for job in jobs]
    if not any(answers):
        return answers
    code: dict[str, set[str]] = defaultdict(set)
    for job, answer in zip(jobs, answers, strict=True):
        for number, engine in enumerate(job.engines):
            code[engine.name].update(identity.loaded_code(answer, number))
    engines = {engine.name: engine for job in jobs for engine in job.engines}
    stacks = {name: existing_stack(engine, first.target, code[name]) for name, engine in engines.items()}
    return [
        answer
        if answer and identity.is_stored(answer, job.key(), [stacks[engine.name] for engine in job.engines], host)
        else None
        for job, answer in zip(jobs, answers, strict=True)
    ]


def is_final(job: Job, record: AnyRecord) -> bool:
    """An engine with neither a build nor an interpreter can only be mended by a file that changes the identity."""
    return not any(
        case.status in identity.RETRIED and (engine.build or engine.python)
        for engine, case in zip(job.engines, record.cases, strict=True)
    )


def download_engines(plan: Plan) -> dict[str, str]:
    """All that needs the network, and no device. Returns, by engine, why it failed."""
    failures = {}
    with machine.locked(exclusive=False):
        oracle_setup()
        for engine in plan.engines:
            try:
                download(engine, plan.jobs[0].target)
            except Unavailable as error:
                failures[engine.name] = str(error)
                terminal.say(f"{engine.name} could not be downloaded: {error}")
    return failures


def prepare_engine(job: Job, engine: Engine) -> str | None:
    """Build its environment if need be, and refuse settings that its adapter does not know.

    Returns why it is unavailable, if it is.
    """

    def start(_: Path) -> None:
        with open_worker(job.setup(engine), timeout_s=job.schedule.timeout_s):
            pass

    with connect(job.target).held(exclusive=False):
        try:
            if engine.build and not engine.settings:  # what we built needs no second opinion before it is measured
                ensure_python(engine, job.target)
                return None
            stack = ensure_stack(engine, job.target)
            if engine.settings:
                with suppress(EngineFailed):  # which is left to become a result
                    entries.ensure("settings", digest(engine.settings, stack, plugin_digest(*engine.plugin)), start)
        except Unavailable as error:
            terminal.say(f"{engine.name} is unavailable: {error}")
            return str(error)
        except InputError as error:
            raise InputError(f"engine {engine.name}: {error}") from None
    return None


def prepare_inputs(job: Job) -> None:
    with machine.locked(exclusive=False):
        job.prepare_inputs()


def prepare_references(job: Job, threads: int | None = None) -> None:
    with machine.locked(exclusive=False):
        job.prepare_references(threads)


def stacks_of(job: Job, unavailable: dict[str, str | None]) -> list[Stack | Unavailable]:
    """`unavailable` holds what `prepare_engine` returned, by engine."""
    with ThreadPoolExecutor(1 if job.target.ssh else None) as pool:  # a link carries one request at a time
        return list(pool.map(lambda engine: _stack(job, engine, unavailable[engine.name]), job.engines))


def measure(job: Job, unavailable: dict[str, str | None], run: str, again: bool) -> AnyRecord:
    """Unless it is stored. An engine that failed is tried again; if it works now, all are measured anew."""
    with connect(job.target).held(exclusive=True):
        stacks = stacks_of(job, unavailable)
        record = None if again else stored_records([job])[0]
        if record is None or not job.still_fails(record, stacks):
            record = job.measure(stacks, run)
            store.add(record)
        return record


def _stack(job: Job, engine: Engine, unavailable: str | None) -> Stack | Unavailable:
    try:
        return Unavailable(unavailable) if unavailable else ensure_stack(engine, job.target)
    except Unavailable as error:
        terminal.say(f"{engine.name} is unavailable: {error}")
        return error


def prepare(plan: Plan) -> dict[str, str | None]:
    """All but the measuring, in this process. Bad scans are named before any build."""
    first = plan.jobs[0]
    connect(first.target).station.describe()
    for job in plan.jobs:
        prepare_inputs(job)
    unavailable = {engine.name: prepare_engine(first, engine) for engine in plan.engines}
    for job in plan.jobs:
        prepare_references(job)
    return unavailable


def run_here(plan: Plan) -> list[AnyRecord]:
    """In this process, for a command that gives an answer and no report."""
    run, unavailable = identity.new_id(), prepare(plan)
    return [measure(job, unavailable, run, plan.again) for job in plan.jobs]
