"""The jobs of a command that runs only the engines that the user names."""

from __future__ import annotations

from sparsebench.common.errors import InputError
from sparsebench.common.specs import ORACLE
from sparsebench.config.request import Request
from sparsebench.run import as_written
from sparsebench.run.frame_job import FrameJob
from sparsebench.run.plan import make_plan


def frame_jobs(request: Request) -> list[FrameJob]:
    """On just the engines that were named. A user's model runs as written on its own engine, which is the default."""
    plan = make_plan(request.model_copy(update={"engine": request.engine or [ORACLE], "skip_as_written": True}))
    jobs = []
    for job in plan.jobs:
        if not isinstance(job, FrameJob):
            raise InputError(f"suite {job.suite} segments a map in tiles, and this command takes frames")
        engines = job.engines
        if job.workload.model:
            own = as_written.own_engine(job.workload, job.weights_digest, job.target)
            engines = engines if request.engine else [own]
            if not (request.skip_as_written or request.train):
                engines = as_written.for_gate(engines, own)
        elif not request.engine:
            raise InputError(f"say with --engine what is to run {job.workload.name}; `sparsebench list` names them")
        jobs.append(job.model_copy(update={"engines": engines}))
    return jobs
