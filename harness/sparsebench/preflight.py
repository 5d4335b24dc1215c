"""Trying an engine before anything is measured with it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from sparsebench import terminal
from sparsebench.common.errors import InputError
from sparsebench.config.engine import Engine
from sparsebench.config.target import Target
from sparsebench.digests import digest
from sparsebench.environments.build import Unavailable
from sparsebench.environments.probe import Environment, ensure_environment
from sparsebench.locations import cache_dir
from sparsebench.plan import Job
from sparsebench.process import Worker, WorkerFailed
from sparsebench.sources import plugin_digest

CASE_TIMEOUT_S = 900


@dataclass(frozen=True)
class Outcome:
    case: str
    verdict: Literal["exact", "refused", "wrong", "crashed"]
    detail: str = ""


def prepare_engine(engine: Engine, job: Job) -> Environment | Unavailable:
    """Build the engine's environment if need be, and refuse settings that its adapter does not know."""
    try:
        environment = ensure_environment(engine, job.target)
    except Unavailable as error:
        terminal.say(f"{engine.name} is unavailable: {error}")
        return error
    accepted = cache_dir() / "settings" / digest(engine.settings, environment.stack, plugin_digest(*engine.plugin))
    if engine.settings and not accepted.exists():
        task = engine.task(job.target, job.precision, job.threads)
        # Any other failure is left to become a result.
        with (
            Worker(environment.python, engine, task, timeout_s=job.schedule.timeout_s) as worker,
            suppress(WorkerFailed),
        ):
            try:
                worker.receive()
            except InputError as error:
                raise InputError(f"engine {engine.name}: {error}") from None
            accepted.parent.mkdir(exist_ok=True)
            accepted.touch()
    return environment


def conformance(
    engine: Engine, environment: Environment, target: Target, precision: str, threads: int, seed: int = 0
) -> Iterator[Outcome]:
    """Run every case; a crash costs only its own. Raises WorkerFailed if the engine does not even start."""
    remaining: list[str] | None = None
    while remaining is None or remaining:
        with Worker(
            environment.python, engine, engine.task(target, precision, threads), None, CASE_TIMEOUT_S
        ) as worker:
            worker.receive()
            remaining = worker.call("conformance_cases") if remaining is None else remaining
            while remaining:
                outcome = _run_case(worker, remaining.pop(0), seed)
                yield outcome
                if outcome.verdict == "crashed":
                    break


def _run_case(worker: Worker, case: str, seed: int) -> Outcome:
    try:
        parity = worker.call("conform", case=case, seed=seed)
    except WorkerFailed as failure:
        return Outcome(case, "refused" if failure.status == "unsupported" else "crashed", failure.reason)
    return Outcome(case, "wrong" if parity["fault"] else "exact", parity["detail"])
