"""The commands that the Snakefile's rules call: `python -m sparsebench.run.steps STEP RUN ARGUMENT`."""

from __future__ import annotations

import ctypes
import json
import signal
import sys
from collections.abc import Callable
from contextlib import nullcontext

from sparsebench.common import terminal
from sparsebench.common.errors import InputError
from sparsebench.common.records import Record
from sparsebench.config.request import Request
from sparsebench.inputs.frames import ensure_frames
from sparsebench.run import measure as jobs
from sparsebench.run.plan import Plan, make_plan
from sparsebench.run.preflight import download_engines, prepare_engine
from sparsebench.run.workflow import WORK
from sparsebench.station import machine
from sparsebench.targets.connection import place_of
from sparsebench.targets.environments.build import Unavailable
from sparsebench.targets.environments.probe import ensure_environment

PR_SET_PDEATHSIG = 1


def _plan(run: str) -> Plan:
    return Plan.model_validate(json.loads((WORK / run / "plan.json").read_bytes()))


def plan(run: str, request: str) -> None:
    (WORK / run / "plan.json").write_text(json.dumps(make_plan(Request(**json.loads(request))).model_dump()))


def download(run: str) -> None:
    download_engines(_plan(run).jobs[0])


def environment(run: str, number: str) -> None:
    """The receipt is empty, or says why the engine is unavailable."""
    job = _plan(run).jobs[0]
    place = place_of(job.target)
    place.host()
    with place.held(exclusive=False):
        found = prepare_engine(job.engines[int(number)], job)
    reason = str(found) if isinstance(found, Unavailable) else ""
    (WORK / run / "environment" / number).write_text(reason, "utf-8", "replace")


def frames(run: str, number: str) -> None:
    job = _plan(run).jobs[int(number)]
    if not job.map:
        ensure_frames(job.workload, job.source)


def reference(run: str, number: str, threads: str) -> None:
    job = _plan(run).jobs[int(number)]
    if not job.map:
        jobs.prepare(job, int(threads))


def measure(run: str, number: str) -> None:
    """The receipt names the record, whose identity a cluster's login node cannot work out."""
    plan = _plan(run)
    job = plan.jobs[int(number)]
    if job.map:
        from sparsebench.tiling import suite as maps  # only now: it would slow the start of every step

        (WORK / run / "measure" / number).write_text(maps.measure_unless_stored(job, plan.again))
        return
    reasons = [(WORK / run / "environment" / str(i)).read_text("utf-8") for i in range(len(job.engines))]
    with place_of(job.target).held(exclusive=True):
        environments: jobs.Environments = [
            Unavailable(reason) if reason else ensure_environment(engine, job.target)
            for engine, reason in zip(job.engines, reasons, strict=True)
        ]
        record = jobs.measure_unless_stored(job, environments, run, plan.again)
    (WORK / run / "measure" / number).write_text(record.id)


def report(run: str) -> None:
    from sparsebench.cli.map import conclude_maps
    from sparsebench.report.console.summary import conclude

    plan = _plan(run)
    receipts = [WORK / run / "measure" / str(number) for number in range(len(plan.jobs))]
    if plan.jobs[0].map:
        conclude_maps(plan.jobs, [receipt.read_text() for receipt in receipts])
        return
    records: list[Record | None] = (
        jobs.final_records(plan) if not all(receipt.exists() for receipt in receipts) else [None] * len(receipts)
    )
    for i, (job, receipt) in enumerate(zip(plan.jobs, receipts, strict=True)):
        if receipt.exists():
            records[i] = next((one for one in jobs.earlier_records(job) if one.id == receipt.read_text()), None)
    conclude(records)


def main(step: str, run: str, *arguments: str) -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # a killed run leaves nothing running
    at_the_target: list[Callable[..., None]] = [environment, measure]  # which hold that machine themselves
    steps: list[Callable[..., None]] = [plan, download, frames, reference, report, *at_the_target]
    function = {function.__name__: function for function in steps}[step]
    with terminal.program(), nullcontext() if function in at_the_target else machine.locked(exclusive=False):
        try:
            function(run, *arguments)
        except (InputError, OSError) as error:
            (WORK / run / "error").write_text(json.dumps(str(error)))  # on a cluster our own words go to a job's log
            raise


if __name__ == "__main__":
    main(*sys.argv[1:])
