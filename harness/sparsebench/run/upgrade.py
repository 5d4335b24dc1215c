"""The two sides of an upgrade: measured now and in turns."""

from __future__ import annotations

from sparsebench.common.errors import InputError
from sparsebench.common.stored import new_id
from sparsebench.config.request import Request
from sparsebench.results.analysis import gate
from sparsebench.results.analysis.standings import CANDIDATE
from sparsebench.run import measure as jobs
from sparsebench.run.plan import make_plan
from sparsebench.run.preflight import prepare_engine
from sparsebench.run.workflow import check_scans
from sparsebench.station import machine
from sparsebench.station.tasks import Gate
from sparsebench.targets.connection import place_of

FIRST_LOOK = 4
PROCESS_S = 0.5  # the spread lies between processes, so more of them beat longer ones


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
    with machine.locked(exclusive=False):
        for job in gated:
            jobs.prepare(job)
    run, pairs = new_id(), []
    for job in gated:
        with place.held(exclusive=True):
            limits = Gate(min_change=thresholds.min_change, same_within=thresholds.same_within)
            record = jobs.measure(job, environments, run, limits)
        pairs.append((gate.Side(record, record.cases[0]), gate.Side(record, record.cases[1])))
    return pairs
