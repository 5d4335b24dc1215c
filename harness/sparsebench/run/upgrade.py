"""The plan of an upgrade gate: two engines, measured in turns until the verdict is clear."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sparsebench.common.errors import InputError
from sparsebench.common.schedule import Thresholds, gate_looks
from sparsebench.config.engine import Engine
from sparsebench.config.request import Request
from sparsebench.results.analysis.questions import CANDIDATE
from sparsebench.run import as_written
from sparsebench.run.job import Job
from sparsebench.run.plan import Plan, make_plan

PROCESS_S = 0.5  # the spread lies between processes, so more of them beat longer ones


@dataclass(frozen=True)
class Gate:
    thresholds: Thresholds
    max_processes: int
    budget_s: float

    def changes(self, command: str, jobs: Sequence[Job]) -> dict[str, object]:
        """What makes these jobs a gate's. They share the error rate."""
        schedule = replace(
            jobs[0].schedule,
            looks=gate_looks(self.max_processes),
            error_rate=self.thresholds.error_rate / len(jobs),
            budget_s=self.budget_s,
            process_s=PROCESS_S,
        )
        return {"command": command, "gate": self.thresholds, "schedule": schedule}


def gate_plan(
    baseline: str, candidate: str, request: Request, thresholds: Thresholds, max_processes: int, budget_s: float
) -> Plan:
    """In each job's record, the first case is the baseline and the second the candidate."""
    if request.engine:
        raise InputError("--engine is for two models or stored runs; here the two engines are the arguments")
    jobs = make_plan(request.model_copy(update={"engine": [baseline, candidate], "skip_as_written": True})).jobs
    command = request.command("compare", baseline, candidate, "--suite", request.suite)
    changes = Gate(thresholds, max_processes, budget_s).changes(command, jobs)
    gated = [job.model_copy(update={**changes, "engines": _sides(job, request)}) for job in jobs]
    return Plan(jobs=gated, again=True)


def _sides(job: Job, request: Request) -> list[Engine]:
    old, new = job.engines[0], job.engines[-1]
    if job.workload.model and not (request.skip_as_written or request.train):
        old, new = as_written.for_gate([old, new], as_written.own_engine(job.workload, job.weights_digest, job.target))
    return [old, new.model_copy(update={"name": new.name + CANDIDATE}) if new.name == old.name else new]
