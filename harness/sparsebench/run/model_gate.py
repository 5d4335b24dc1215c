"""The gate on two models: workloads, checkpoints or model files. They take turns on one engine."""

from __future__ import annotations

from pathlib import Path

from sparsebench.cache.locations import yaml_files
from sparsebench.common import identity
from sparsebench.common.errors import InputError
from sparsebench.config import engine, workload
from sparsebench.config.model import is_model
from sparsebench.config.request import Request
from sparsebench.config.yaml_files import is_path
from sparsebench.results import store
from sparsebench.results.analysis.gate import Pairing
from sparsebench.results.analysis.results import Result
from sparsebench.run import steps
from sparsebench.run.frame_job import FrameJob
from sparsebench.run.named_engines import frame_jobs
from sparsebench.run.plan import Plan
from sparsebench.run.upgrade import Gate
from sparsebench.targets.connection import connect

CHECKPOINTS = (".pt", ".pth", ".ckpt", ".safetensors", ".npz", ".tar", ".bin", ".pkl")


def flag_for(name: str, request: Request) -> str | None:
    """The flag that an argument of `compare` stands in for; None for an engine or a stored run."""
    if is_model(name):
        return "model"
    if name.lower().endswith(CHECKPOINTS) and not Path(name).is_dir():
        return "weights"
    if is_path(name):  # two engines take no --engine
        return "workload" if request.engine else None
    is_other = name in yaml_files(engine.FOLDER) or Path(name).exists()
    return "workload" if name in yaml_files(workload.FOLDER) and not is_other else None


def measure(baseline: str, candidate: str, request: Request, gate: Gate) -> Pairing:
    """Each side gets a record of its own, and is checked against its own oracle."""
    if len(request.engine) > 1:
        raise InputError("two models are compared on one --engine")
    flags = [flag_for(name, request) for name in (baseline, candidate)]
    if flags[0] != flags[1] or flags[0] is None:
        raise InputError(
            f"{baseline} and {candidate} must be of one kind: engines, workloads, checkpoints, models or stored runs"
        )
    olds, news = (_jobs(flags[0], name, request) for name in (baseline, candidate))
    if len(olds) != len(news):
        raise InputError(f"suite {request.suite} runs {baseline} and {candidate} in different ways")
    changes = gate.changes(request.command("compare", baseline, candidate, "--suite", request.suite), olds)
    sides = [[job.model_copy(update=changes) for job in pair] for pair in zip(olds, news, strict=True)]
    for old, new in sides:
        if (counts := [len(job.source.frames) for job in (old, new)])[0] != counts[1]:
            raise InputError(
                f"{baseline} has {counts[0]} frames and {candidate} {counts[1]}; add --frames {min(counts)}"
            )
    unavailable = steps.prepare(Plan(jobs=[job for pair in sides for job in pair], again=True))
    run = identity.new_id()
    return Pairing([_in_turns(pair, unavailable, run) for pair in sides], models=(baseline, candidate))


def _jobs(flag: str, name: str, request: Request) -> list[FrameJob]:
    if getattr(request, flag):
        raise InputError(f"--{flag} would hold for both sides, and here it is the two arguments that differ in it")
    if flag == "weights" and not (request.model or len(request.workload) == 1):
        raise InputError("say with one --workload or --model which network these checkpoints are for")
    return frame_jobs(request.model_copy(update={flag: [name] if flag == "workload" else name}))


def _in_turns(jobs: list[FrameJob], unavailable: dict[str, str | None], run: str) -> tuple[Result, Result]:
    connection, results = connect(jobs[0].target), []
    with connection.held(exclusive=True):
        specs = [job.spec(steps.stacks_of(job, unavailable), run, connection.ship) for job in jobs]
        for job, spec, found in zip(jobs, specs, connection.station.measure_together(specs), strict=True):
            record = job.record(spec, found)
            store.add(record)
            results.append(Result(record, record.cases[0]))
    return results[0], results[1]
