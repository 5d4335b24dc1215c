"""Trying an engine before anything is measured with it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from sparsebench.cache import entries
from sparsebench.cache.digests import digest
from sparsebench.cache.staging import plugin_digest
from sparsebench.common import terminal
from sparsebench.common.errors import InputError
from sparsebench.config.engine import Engine
from sparsebench.config.target import Target
from sparsebench.run.oracle import oracle_python
from sparsebench.run.plan import Job
from sparsebench.targets.connection import place_of
from sparsebench.targets.environments.build import Unavailable, download
from sparsebench.targets.environments.probe import Environment, ensure_environment
from sparsebench.targets.workers import WorkerFailed, launch

TIMEOUT_S = 900


@dataclass(frozen=True)
class Outcome:
    case: str
    verdict: Literal["exact", "refused", "wrong", "crashed"]
    detail: str = ""


def download_engines(job: Job) -> dict[str, str]:
    """All that needs the network, and no device. Returns, by engine, why it failed."""
    oracle_python()
    failures = {}
    for engine in job.engines:
        try:
            download(engine, job.target)
        except Unavailable as error:
            failures[engine.name] = str(error)
            terminal.say(f"{engine.name} could not be downloaded: {error}")
    return failures


def prepare_engine(engine: Engine, job: Job) -> Environment | Unavailable:
    """Build the engine's environment if need be, and refuse settings that its adapter does not know."""
    try:
        environment = ensure_environment(engine, job.target)
    except Unavailable as error:
        terminal.say(f"{engine.name} is unavailable: {error}")
        return error

    def start(_: Path) -> None:
        with _worker(engine, environment, job.target, job.precision, job.threads):
            pass

    try:
        if engine.settings:
            entries.ensure("settings", digest(engine.settings, environment.stack, plugin_digest(*engine.plugin)), start)
    except WorkerFailed:
        pass  # it is left to become a result
    except InputError as error:
        raise InputError(f"engine {engine.name}: {error}") from None
    return environment


def _worker(
    engine: Engine, environment: Environment, target: Target, precision: str, threads: int
) -> AbstractContextManager[Callable[..., Any]]:
    place, task = place_of(target), engine.task(target, precision, threads)
    return place.worker(launch(environment.python, engine, task, None, place.ship), TIMEOUT_S)


def conformance(
    engine: Engine, environment: Environment, target: Target, precision: str, threads: int, seed: int = 0
) -> Iterator[Outcome]:
    """Run every case; a crash costs only its own. Raises WorkerFailed if the engine does not even start."""
    remaining: list[str] | None = None
    while remaining is None or remaining:
        with _worker(engine, environment, target, precision, threads) as ask:
            remaining = ask("conformance_cases") if remaining is None else remaining
            while remaining:
                outcome = _run_case(ask, remaining.pop(0), seed)
                yield outcome
                if outcome.verdict == "crashed":
                    break


def _run_case(ask: Callable[..., Any], case: str, seed: int) -> Outcome:
    try:
        parity = ask("conform", case=case, seed=seed)
    except WorkerFailed as failure:
        return Outcome(case, "refused" if failure.status == "unsupported" else "crashed", failure.reason)
    return Outcome(case, "wrong" if parity["fault"] else "exact", parity["detail"])
