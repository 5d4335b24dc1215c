"""Which engine to deploy, given a deployment's limits."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

from sparsebench.common.records import Case, Record
from sparsebench.common.schedule import Thresholds
from sparsebench.results.analysis import caveats, stats
from sparsebench.results.analysis.attribution import of_the_newest_network
from sparsebench.results.analysis.limits import Limits, Objection, frame_times, frames_per_second, objections
from sparsebench.results.analysis.newest import current, newest_results
from sparsebench.results.analysis.results import Side, footprint_mb, label, latencies, speedup
from sparsebench.results.analysis.standings import CANDIDATE, Passed, grouped, question, ranking, version
from sparsebench.results.analysis.stats import Interval

Outcome = Literal["choice", "tie", "none fits", "cannot tell"]
MEASURED = "Measured in PyTorch eager mode; not with TensorRT, and not in int8."


@dataclass(frozen=True)
class Option:
    engine: str
    own: bool  # this project's own engine
    version: str | None
    precision: str
    settings: dict[str, Any]
    latency_ms: Interval  # the median, from voxels to outputs
    frame_ms: float | None  # at the chosen percentile, from points to outputs
    fps: float
    sustained: bool  # whether frame_ms and fps come from a sustained run
    samples: int  # that they rest on
    memory_mb: float | None  # of the whole process; on a GPU, what it takes of the device
    energy_mj: float | None
    rel_l2: float | None
    time_ratio: Interval | None  # over the first option's latency
    run: str


@dataclass(frozen=True)
class Exclusion:
    engine: str
    precision: str
    reasons: list[str]


@dataclass(frozen=True)
class Recommendation:
    target: str
    hardware: str
    workload: str
    precisions: list[str]
    threads: int
    batch: int
    frames: int
    voxels: int
    outcome: Outcome
    best: list[Option]  # several in a tie
    best_other: list[Option] | None  # of engines that are not our own; None unless ours is among the best
    runner_up: Option | None
    slower: list[Option]  # the rest of those that fit
    excluded: list[Exclusion]
    labels: list[str]
    notes: list[str]


@dataclass(frozen=True)
class _Judged:
    side: Side
    objections: list[Objection]


def recommend(records: list[Record], limits: Limits) -> list[Recommendation]:
    """One for each machine, workload and input; and for each precision, unless accuracy has a budget."""
    crossed = ("precision",) if limits.budgets_accuracy else ()
    groups = grouped(current(records), lambda record: question(record, *crossed))
    groups.sort(key=lambda group: (group[0].target, group[0].workload.name, group[0].sweep or ("", 0)))
    return [_recommendation(of_the_newest_network(group), limits) for group in groups]


def _recommendation(records: list[Record], limits: Limits) -> Recommendation:
    judged = [one for alike in grouped(records, lambda record: record.precision) for one in _judge(alike, limits)]
    fitting = _fastest_first([one.side for one in judged if not one.objections])
    options = [_option(one, fitting[0], limits) for one in fitting]
    best = [_option(one, fitting[0], limits) for one in _front(fitting)]
    best_other = [_option(one, fitting[0], limits) for one in _front([one for one in fitting if not one.case.own])]
    others = [option for option in options if option not in best]
    outcome: Outcome = "tie" if len(best) > 1 else "choice"
    if not best:
        unknown = any(not any(objection.measured for objection in one.objections) for one in judged)
        outcome = "cannot tell" if unknown else "none fits"
    record = records[-1]
    return Recommendation(
        target=record.target,
        hardware=caveats.hardware(record),
        workload=label(record),
        precisions=sorted({one.precision for one in records}),
        threads=record.threads,
        batch=record.batch,
        frames=len(record.input.frames),
        voxels=record.input.frames[record.input.typical_frame].voxels,
        outcome=outcome,
        best=best,
        best_other=best_other if any(option.own for option in best) else None,
        runner_up=others[0] if others else None,
        slower=others[1:],
        excluded=[
            Exclusion(one.side.case.engine, one.side.record.precision, [each.reason for each in one.objections])
            for one in judged
            if one.objections
        ],
        labels=caveats.labels(record),
        notes=_notes(fitting, limits),
    )


def _cases(record: Record) -> list[Case]:
    """Without the second of one engine that `compare` measured against itself."""
    return [case for case in record.cases if not case.engine.endswith(CANDIDATE)]


def _without_unavailable(record: Record) -> Record:
    return replace(record, cases=[case for case in _cases(record) if case.status != "unavailable"])


def _judge(records: list[Record], limits: Limits) -> list[_Judged]:
    """Engines are ranked within one record: the fullest in which one fits. A later run can still rule one out."""
    last = {side.case.engine: side for side in newest_results(map(_without_unavailable, records))}
    lately = {engine: objections(side.record, side.case, limits) for engine, side in last.items()}

    def judged(record: Record, case: Case) -> _Judged:
        against = objections(record, case, limits)
        later = [Objection(f"in a later run, {one.reason}") for one in lately.get(case.engine, []) if one.measured]
        if against and lately.get(case.engine) == [] and case.status != "unavailable":
            against.append(Objection("a later run of it does fit; run the engines together to rank it"))
        return _Judged(Side(record, case), against or later)

    def worth(run: list[_Judged]) -> tuple[bool, int]:
        return any(not one.objections for one in run), sum(one.side.case.status != "unavailable" for one in run)

    chosen = max(([judged(record, case) for case in _cases(record)] for record in reversed(records)), key=worth)
    ranked = [one for one in chosen if one.side.case.status != "unavailable" or one.side.case.engine not in last]
    apart = [Objection("it was not measured in the same run as these; run them together to rank them")]
    names = {one.side.case.engine for one in ranked}
    return ranked + [_Judged(side, lately[engine] or apart) for engine, side in last.items() if engine not in names]


def _fastest_first(sides: list[Side]) -> list[Passed]:
    """Within a record by its paired ranking, and between precisions by the median."""
    runs = [
        [one for one in ranking(alike[0].record) if any(one.case is side.case for side in alike)]
        for alike in grouped(sides, lambda side: side.record.id)
    ]
    order = []
    while any(runs):
        order.append(min(filter(None, runs), key=lambda run: run[0].figures.latency_ms.estimate).pop(0))
    return order


def _front(order: list[Passed]) -> list[Passed]:
    """The first, and those that it is not certainly faster than."""
    return [one for one in order if not (ratio := _time_ratio(one, order[0])) or ratio.low <= 1]


def _time_ratio(one: Passed, first: Passed) -> Interval | None:
    if one is first:
        return None
    if one.record is first.record:
        return speedup(one.record, first.case, one.case)
    return stats.unpaired_ratio(latencies(one.case), latencies(first.case), Thresholds.error_rate)


def _option(one: Passed, first: Passed, limits: Limits) -> Option:
    case, times = one.case, frame_times(one.record, one.case)
    return Option(
        engine=case.engine,
        own=case.own,
        version=version(case),
        precision=one.record.precision,
        settings=case.settings,
        latency_ms=one.figures.latency_ms,
        frame_ms=stats.percentile(times, limits.percentile),
        fps=frames_per_second(times),
        sustained=bool(case.sustained and case.sustained.samples_ms),
        samples=len(times),
        memory_mb=footprint_mb(one.record, case),
        energy_mj=one.figures.energy_mj,
        rel_l2=case.parity.rel_l2 if case.parity else None,
        time_ratio=_time_ratio(one, first),
        run=one.record.run,
    )


def _notes(fitting: list[Passed], limits: Limits) -> list[str]:
    if not fitting:
        return []
    records = list({one.record.id: one.record for one in fitting}.values())
    notes = [line for record in records for line in caveats.warnings(record)]
    if len(records) > 1:
        notes.append(
            f"Precisions were measured in separate runs, so their ratios allow for a drift of {stats.DRIFT:.0%}."
        )
        if len({(one.case.stack.torch, one.case.stack.cuda) for one in fitting if one.case.stack}) > 1:
            notes.append("Those runs cross versions of torch or CUDA.")
    first = _option(fitting[0], fitting[0], limits)
    doubt = first.latency_ms.high - first.latency_ms.estimate
    if limits.max_latency_ms and first.frame_ms and first.frame_ms + doubt > limits.max_latency_ms:
        notes.append(
            f"{first.engine} meets the deadline by less than the doubt in its median, which is {doubt:.3g} ms."
        )
    if (memory := fitting[0].case.memory) and (memory.growth_mb_per_frame or 0) > Thresholds.leak_mb_per_frame:
        notes.append(f"The memory of {first.engine} grew by {memory.growth_mb_per_frame:.2f} MB with each frame.")
    return list(dict.fromkeys(notes))
