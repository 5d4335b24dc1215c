"""The plan of an upgrade gate: two engines, measured in turns until the verdict is clear."""

from __future__ import annotations

from dataclasses import replace

from sparsebench.common.errors import InputError
from sparsebench.common.schedule import Thresholds
from sparsebench.config.request import Request
from sparsebench.results.analysis.questions import CANDIDATE
from sparsebench.run.plan import Plan, make_plan

FIRST_LOOK = 4
PROCESS_S = 0.5  # the spread lies between processes, so more of them beat longer ones


def gate_plan(
    baseline: str, candidate: str, request: Request, thresholds: Thresholds, max_processes: int, budget_s: float
) -> Plan:
    """In each job's record, the first case is the baseline and the second the candidate."""
    if request.engine:
        raise InputError("--engine narrows stored runs; here the two engines are the arguments")
    jobs = make_plan(request.model_copy(update={"engine": [baseline, candidate]})).jobs
    old, new = jobs[0].engines[0], jobs[0].engines[-1]
    changes = {
        "engines": [old, new.model_copy(update={"name": new.name + CANDIDATE}) if new.name == old.name else new],
        "command": request.command("compare", baseline, candidate, "--suite", request.suite),
        "gate": thresholds,
        "schedule": replace(
            jobs[0].schedule,
            looks=(*range(FIRST_LOOK, max_processes, 2), max_processes),
            error_rate=thresholds.error_rate / len(jobs),
            budget_s=budget_s,
            process_s=PROCESS_S,
        ),
    }
    return Plan(jobs=[job.model_copy(update=changes) for job in jobs], again=True)
