"""The two sides of an upgrade: measured now in turns, or found among the stored runs."""

from __future__ import annotations

import re
from pathlib import Path

from sparsebench import host, store
from sparsebench.analysis import gate
from sparsebench.analysis.standings import CANDIDATE
from sparsebench.common.errors import InputError
from sparsebench.config.engine import FOLDER
from sparsebench.config.request import Request
from sparsebench.config.yaml_files import is_path
from sparsebench.locations import yaml_files
from sparsebench.measure import job as jobs
from sparsebench.places import place_of
from sparsebench.plan import make_plan
from sparsebench.preflight import prepare_engine
from sparsebench.records import Record
from sparsebench.station.service import new_id
from sparsebench.station.tasks import Gate
from sparsebench.workflow import check_scans

FIRST_LOOK = 4
PROCESS_S = 0.5  # the spread lies between processes, so more of them beat longer ones
RUN_ID = re.compile(r"\d{8}T\d{6}-[0-9a-f]{8}")


def is_stored_run(name: str) -> bool:
    is_engine = name.partition("@")[0] in yaml_files(FOLDER) or is_path(name)
    return not is_engine and (RUN_ID.fullmatch(name) is not None or Path(name).exists())


def stored_pairs(baseline: str, candidate: str, request: Request) -> list[tuple[gate.Side, gate.Side]]:
    if flags := sorted(request.model_dump(exclude_defaults=True).keys() - {"workload", "engine", "precision"}):
        raise InputError(f"--{flags[0]} cannot change runs that are stored")
    return gate.stored_pairs(_stored(baseline, request), _stored(candidate, request), request.engine)


def _stored(name: str, request: Request) -> list[Record]:
    if not is_stored_run(name):
        raise InputError(f"{name} is not a stored run; compare two engines, or two runs")
    records = store.load_all(Path(name)) if Path(name).exists() else [r for r in store.load_all() if r.run == name]
    wanted = [
        record
        for record in records
        if (not request.workload or record.workload.name in request.workload)
        and (not request.precision or record.precision in request.precision)
    ]
    if not wanted:
        raise InputError(f"{name} has no results{' of that workload and precision' * bool(records)}")
    return wanted


def measured_pairs(
    baseline: str,
    candidate: str,
    request: Request,
    thresholds: gate.Thresholds,
    max_processes: int,
    budget_s: float,
) -> list[tuple[gate.Side, gate.Side]]:
    if request.engine:
        raise InputError("--engine narrows stored runs; here the two engines are the arguments")
    plan = make_plan(request.model_copy(update={"engine": [baseline, candidate]}))
    first = plan.jobs[0]
    if first.map:
        raise InputError("compare times single frames; `sparsebench run` takes a suite with a map")
    place = place_of(first.target)
    place.host()
    check_scans(plan, list(range(len(plan.jobs))))
    old, new = first.engines[0], first.engines[-1]
    engines = [
        old,
        new.model_copy(update={"name": new.name + CANDIDATE}) if new.name == old.name else new,
    ]
    sampling = {
        "looks": sorted({*range(FIRST_LOOK, max_processes, 2), max_processes}),
        "error_rate": thresholds.error_rate / len(plan.jobs),
        "budget_s": budget_s,
        "process_s": PROCESS_S,
    }
    changes = {"engines": engines, "schedule": first.schedule.model_copy(update=sampling)}
    command = request.command("compare", baseline, candidate, "--suite", request.suite)
    gated = [job.model_copy(update=changes | {"command": command}) for job in plan.jobs]

    with place.held(exclusive=False):
        environments = [prepare_engine(engine, gated[0]) for engine in engines]
    with host.machine(exclusive=False):
        for job in gated:
            jobs.prepare(job)
    run, pairs = new_id(), []
    for job in gated:
        with place.held(exclusive=True):
            limits = Gate(min_change=thresholds.min_change, same_within=thresholds.same_within)
            record = jobs.measure(job, environments, run, limits)
        pairs.append((gate.Side(record, record.cases[0]), gate.Side(record, record.cases[1])))
    return pairs
