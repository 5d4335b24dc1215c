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
from sparsebench.common.records import Record
from sparsebench.common.stored import new_id
from sparsebench.config.request import Request
from sparsebench.config.schema import validated
from sparsebench.inputs.frames import ensure_frames
from sparsebench.run.measure import final_records
from sparsebench.run.plan import Plan, make_plan

WORK = Path(".snakemake/sparsebench")
SURVEYED = "surveyed"  # the key of the configuration under which `sparsebench run` passes on what it has found


@dataclass(frozen=True)
class Agenda:
    request: str  # as JSON
    run: str
    pending: list[int]
    engines: list[int]
    gpus: int
    queued: bool  # the jobs go to a cluster, so only they can tell what their machine is, and what is stored for it
    driven: bool = False  # by `sparsebench run`, which tidies up itself

    def goal(self) -> str:
        """A file that exists if nothing is left to do, and otherwise this invocation's last receipt."""
        done = not self.pending and report.is_current()
        return str(report.ensure() if done else WORK / self.run / "report")

    def error(self) -> str | None:
        """Of a step that stopped on bad input."""
        path = WORK / self.run / "error"
        return json.loads(path.read_bytes()) if path.exists() else None

    def tidy(self) -> None:
        if self.queued and (error := self.error()):
            terminal.say(f"error: {error}")
        shutil.rmtree(WORK / self.run, ignore_errors=True)


def survey(request: Request, plan: Plan, queued: bool = False) -> tuple[Agenda, list[Record | None]]:
    """With each job's record, where nothing is left to do for it."""
    records: list[Record | None] = [None] * len(plan.jobs) if queued else final_records(plan)
    pending, first = [i for i, record in enumerate(records) if record is None], plan.jobs[0]
    engines = list(range(len(first.engines))) if pending else []
    gpus = int(first.target.device == "cuda")
    return Agenda(json.dumps(request.model_dump()), new_id(), pending, engines, gpus, queued), records


def check_scans(plan: Plan, jobs: list[int]) -> None:
    """Users' scans are read now, so that a bad one is named before any environment is built."""
    eviction.lease(cache_dir())  # this process outlives the steps, so what one makes is kept for the next
    for job in (plan.jobs[i] for i in jobs):
        if job.source.available and not job.map:
            ensure_frames(job.workload, job.source)


def from_config(config: dict[str, Any], queued: bool) -> Agenda:
    if SURVEYED in config:
        return Agenda(**config[SURVEYED])
    with terminal.clear_errors():
        request = validated(Request, dict(config), "--config")
        plan = make_plan(request)
        agenda, _ = survey(request, plan, queued)
        check_scans(plan, agenda.pending)
        return agenda
