"""`sparsebench profile`: one frame of one workload, timed place by place. Nothing is stored."""

from __future__ import annotations

from pathlib import Path

from sparsebench.common import terminal
from sparsebench.common.errors import InputError
from sparsebench.config.request import Request
from sparsebench.results import traces
from sparsebench.results.analysis.profile import Profile
from sparsebench.run import steps
from sparsebench.run.named_engines import frame_jobs
from sparsebench.run.plan import Plan
from sparsebench.targets.connection import connect


def profile(request: Request, trace: Path | None) -> Profile:
    if trace:
        traces.check_destination(trace)
    job, *others = frame_jobs(request.model_copy(update={"frames": 1}))
    if others:
        raise InputError("a profile is of one workload in one precision, in a suite that sweeps no parameter")
    if job.training:
        raise InputError(f"suite {job.suite} times training steps, and a profile is of inference")
    unavailable = steps.prepare(Plan(jobs=[job], again=True))
    connection = connect(job.target)
    with connection.held(exclusive=True), connection.scratch() as folder:
        spec = job.spec(steps.stacks_of(job, unavailable), "", connection.ship)
        files = [folder / f"{number}.json" for number in range(len(job.engines))] if trace else []
        host = connection.station.describe()
        measured = connection.station.profile(spec, list(map(connection.name, files)))
        traced = {
            one.case.engine: file
            for one, file in zip(measured, files, strict=False)
            if one.passes and "trace" not in one.case.failed_probes
        }
        if trace and traced:
            for file in traced.values():
                connection.fetch(file)
            traces.write(trace, traced)
            terminal.say(f"wrote {trace}, which Perfetto opens")
    return Profile.of(spec.facts, host, measured)
