"""Trying an engine on generated layers, before anything is measured with it."""

from __future__ import annotations

from collections.abc import Iterator

from sparsebench.common.errors import EngineFailed
from sparsebench.common.requests import Conformance
from sparsebench.common.schedule import Schedule
from sparsebench.targets.workers import Setup, open_worker


def conformance(setup: Setup, seed: int = 0) -> Iterator[Conformance]:
    """Run every case; a crash costs only its own. Raises EngineFailed if the engine does not even start."""
    remaining: list[str] | None = None
    while remaining is None or remaining:
        with open_worker(setup, timeout_s=Schedule.timeout_s) as worker:
            remaining = worker.ask.conformance_cases() if remaining is None else remaining
            while remaining:
                case = remaining.pop(0)
                try:
                    yield worker.ask.conform(case, seed)
                except EngineFailed as failure:
                    refused = failure.status == "unsupported"
                    yield Conformance(case, "refused" if refused else "crashed", failure.reason)
                    if not refused:
                        break
