"""What the Snakefile needs to know: whether there is anything to do, and which files stand for it.

Snakemake deletes a job's outputs before it reruns the job, and trusts any file that exists. So results
never are outputs. The outputs are receipts in a folder that belongs to one invocation, and what is
already done is decided here, from the stored records.
"""

from __future__ import annotations

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparsebench import report, terminal
from sparsebench.config.request import Request
from sparsebench.config.schema import validated
from sparsebench.environments.probe import existing_stack
from sparsebench.inputs.frames import ensure_frames
from sparsebench.measure.job import is_final, stored
from sparsebench.places import place_of
from sparsebench.plan import Plan, make_plan
from sparsebench.records import Record
from sparsebench.station.service import new_id

WORK = Path(".snakemake/sparsebench")


@dataclass(frozen=True)
class Agenda:
    request: Request
    plan: Plan
    records: list[Record | None]  # for each job, the newest with its identity
    run: str
    queued: bool  # the jobs go to a cluster, so only they can tell what their machine is, and what is stored for it

    @property
    def pending(self) -> list[int]:
        jobs = zip(self.plan.jobs, self.records, strict=True)
        return [i for i, (job, record) in enumerate(jobs) if self.plan.again or not is_final(job, record)]

    @property
    def engines(self) -> range:
        return range(len(self.plan.jobs[0].engines) if self.pending else 0)

    @property
    def gpus(self) -> int:
        return int(self.plan.jobs[0].target.device == "cuda")

    def goal(self) -> str:
        """A file that exists if nothing is left to do, and otherwise this invocation's last receipt."""
        done = not self.pending and report.is_current()
        return str(report.ensure() if done else WORK / self.run / "report")

    def tidy(self) -> None:
        if self.queued and (error := WORK / self.run / "error").exists():
            terminal.say(f"error: {error.read_text('utf-8')}")
        shutil.rmtree(WORK / self.run, ignore_errors=True)


def survey(request: Request, plan: Plan | None = None, queued: bool = False) -> Agenda:
    plan = plan or make_plan(request)
    first = plan.jobs[0]
    if queued:
        return Agenda(request, plan, [None] * len(plan.jobs), new_id(), queued)
    host = place_of(first.target).host()
    stacks = [existing_stack(engine, first.target) for engine in first.engines]
    return Agenda(request, plan, [stored(job, stacks, host) for job in plan.jobs], new_id(), queued)


def check_scans(plan: Plan, jobs: list[int]) -> None:
    """Users' scans are read now, so that a bad one is named before any environment is built."""
    for job in (plan.jobs[i] for i in jobs):
        if job.source.available and not job.map:
            ensure_frames(job.workload, job.source)


def from_config(config: dict[str, Any], queued: bool) -> Agenda:
    with terminal.clear_errors():
        agenda = survey(validated(Request, dict(config), "--config"), queued=queued)
        check_scans(agenda.plan, agenda.pending)
        return agenda
