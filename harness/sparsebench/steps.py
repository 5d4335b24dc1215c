"""The commands that the Snakefile's rules call: `python -m sparsebench.steps STEP RUN ARGUMENT`."""

from __future__ import annotations

import ctypes
import signal
import sys
from collections.abc import Callable

from sparsebench import host, terminal
from sparsebench.config.request import Request
from sparsebench.environments.build import Unavailable
from sparsebench.environments.probe import ensure_environment
from sparsebench.inputs.frames import ensure_frames
from sparsebench.measure import job as jobs
from sparsebench.plan import Plan, make_plan
from sparsebench.preflight import prepare_engine
from sparsebench.workflow import WORK, survey

PR_SET_PDEATHSIG = 1


def _plan(run: str) -> Plan:
    return Plan.model_validate_json((WORK / run / "plan.json").read_bytes())


def plan(run: str, request: str) -> None:
    (WORK / run / "plan.json").write_text(make_plan(Request.model_validate_json(request)).model_dump_json(), "utf-8")


def environment(run: str, number: str) -> None:
    """The receipt is empty, or says why the engine is unavailable."""
    job = _plan(run).jobs[0]
    found = prepare_engine(job.engines[int(number)], job)
    reason = str(found) if isinstance(found, Unavailable) else ""
    (WORK / run / "environment" / number).write_text(reason, "utf-8")


def frames(run: str, number: str) -> None:
    job = _plan(run).jobs[int(number)]
    ensure_frames(job.workload, job.source)


def reference(run: str, number: str, threads: str) -> None:
    jobs.prepare(_plan(run).jobs[int(number)], int(threads))


def measure(run: str, number: str) -> None:
    plan = _plan(run)
    job = plan.jobs[int(number)]
    reasons = [(WORK / run / "environment" / str(i)).read_text("utf-8") for i in range(len(job.engines))]
    environments: jobs.Environments = [
        Unavailable(reason) if reason else ensure_environment(engine, job.target)
        for engine, reason in zip(job.engines, reasons, strict=True)
    ]
    jobs.measure_unless_stored(job, environments, run, plan.again)


def report(run: str, request: str) -> None:
    from sparsebench.cli.summary import conclude

    conclude(survey(Request.model_validate_json(request), _plan(run)).records)


def main(step: str, *arguments: str) -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # a killed run leaves nothing running
    steps: list[Callable[..., None]] = [plan, environment, frames, reference, measure, report]
    with terminal.clear_errors(), host.machine(exclusive=step == "measure"):
        {function.__name__: function for function in steps}[step](*arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
