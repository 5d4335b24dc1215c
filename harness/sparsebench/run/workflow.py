"""What the Snakefile needs to know: whether there is anything to do, and which files stand for it.

Snakemake deletes a job's outputs before it reruns the job, and trusts any file that exists. So results
never are outputs. The outputs are receipts in a folder that belongs to one invocation, and what is
already done is decided here, from the stored records.
"""

from __future__ import annotations

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparsebench import report
from sparsebench.cache.locations import cache_dir
from sparsebench.common import eviction, terminal
from sparsebench.common.identity import new_id
from sparsebench.config.request import Request
from sparsebench.config.schema import validated
from sparsebench.run import steps
from sparsebench.run.job import AnyRecord
from sparsebench.run.plan import Plan, make_plan

WORK = Path(".snakemake/sparsebench")
ERROR = "error"  # the file in which a step leaves its message
SURVEYED = "surveyed"  # the key of the configuration under which `sparsebench run` passes on what it has found


@dataclass(frozen=True)
class PendingJobs:
    request: str  # as JSON
    run: str
    jobs: list[int]
    engines: list[int]
    gpus: int
    queued: bool  # the jobs go to a cluster, so only they can tell what their machine is, and what is stored for it
    driven: bool = False  # by `sparsebench run`, which tidies up itself

    def goal(self) -> str:
        """A file that exists if nothing is left to do, and otherwise this invocation's last receipt."""
        done = not self.jobs and report.is_current()
        return str(report.ensure() if done else WORK / self.run / "report")

    def error(self) -> str | None:
        """Of a step that stopped on bad input."""
        path = WORK / self.run / ERROR
        return json.loads(path.read_bytes()) if path.exists() else None

    def tidy(self) -> None:
        if self.queued and (error := self.error()):
            terminal.say(f"error: {error}")
        shutil.rmtree(WORK / self.run, ignore_errors=True)


def survey(request: Request, plan: Plan, queued: bool = False) -> tuple[PendingJobs, list[AnyRecord]]:
    """With the records of the jobs that need nothing more."""
    stored = [None] * len(plan.jobs) if queued else steps.stored_records([*plan.jobs])
    final = {i: one for i, one in enumerate(stored) if one and steps.is_final(plan.jobs[i], one) and not plan.again}
    pending, first = [i for i in range(len(plan.jobs)) if i not in final], plan.jobs[0]
    engines = list(range(len(plan.engines))) if pending else []
    gpus = int(first.target.device == "cuda")
    return PendingJobs(json.dumps(request.model_dump()), new_id(), pending, engines, gpus, queued), list(final.values())


def check_scans(plan: Plan, jobs: list[int]) -> None:
    """Users' scans are read now, so that a bad one is named before any environment is built."""
    eviction.lease(cache_dir())  # this process outlives the steps, so what one makes is kept for the next
    for job in (plan.jobs[i] for i in jobs):
        if job.workload.input.scans:
            steps.prepare_inputs(job)


def from_config(config: dict[str, Any], queued: bool) -> PendingJobs:
    if SURVEYED in config:
        return PendingJobs(**config[SURVEYED])
    with terminal.clear_errors():
        request = validated(Request, dict(config), "--config")
        plan = make_plan(request)
        pending, _ = survey(request, plan, queued)
        check_scans(plan, pending.jobs)
        return pending
