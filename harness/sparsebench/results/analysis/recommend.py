"""Which engine to deploy, and for a tiled map in which tiles, given a deployment's limits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from sparsebench.common.intervals import Interval, median
from sparsebench.common.precisions import PRECISIONS
from sparsebench.common.records import Case, Record
from sparsebench.common.schedule import DRIFT, Thresholds
from sparsebench.results.analysis import caveats, stats
from sparsebench.results.analysis.accuracy import Accuracy, accuracy_of, error_against_float64, standing
from sparsebench.results.analysis.attribution import of_the_newest_network
from sparsebench.results.analysis.limits import Limits, Objection, frame_times, frames_per_second, objections
from sparsebench.results.analysis.newest import current, newest_results
from sparsebench.results.analysis.questions import CANDIDATE, grouped, label, question, typical_voxels
from sparsebench.results.analysis.results import (
    FrameResult,
    Result,
    TiledResult,
    frame_results,
    latencies,
    tiled_results,
)
from sparsebench.results.analysis.standings import Ranked, ranking, speedup, usual_baseline
from sparsebench.results.evaluations import Evaluation
from sparsebench.results.tiled_records import AnyRecord, CloudFacts, TiledRecord

Decision = Literal["choice", "tie", "none fits", "cannot tell"]
Objections = Callable[[Result], list[Objection]]
MEASURED = "Measured in PyTorch eager mode, and not with TensorRT."


@dataclass(frozen=True)
class Option:
    engine: str
    own: bool  # this project's own engine
    as_written: bool  # the user's model on its real engine
    version: str | None
    precision: str
    settings: dict[str, object]
    memory_mb: float | None  # of the whole process; on a GPU, what it takes of the device
    rel_l2: float | None
    time_ratio: Interval | None  # over the first option's time
    run: str | None
    record: str  # its id
    baseline: bool  # what the user would otherwise run
    speedup: Interval | None  # over that
    latency_ms: Interval | None = None  # the median, from voxels to outputs
    frame_ms: float | None = None  # at the chosen percentile, from points to outputs
    fps: float | None = None
    sustained: bool = False  # whether frame_ms and fps come from a sustained run
    samples: int = 1  # that they rest on
    energy_mj: float | None = None
    peak_mb: float | None = None  # the part of memory_mb that a pass adds to the loaded model
    accuracy: Accuracy | None = None  # from `evaluate`
    tile_m: float | None = None
    points_per_s: float | None = None


@dataclass(frozen=True)
class Exclusion:
    engine: str
    precision: str
    tile_m: float | None
    reasons: list[str]
    baseline: bool


@dataclass(frozen=True)
class Recommendation:
    target: str
    hardware: str
    workload: str
    precisions: list[str]
    threads: int
    outcome: Decision
    best: list[Option]  # several in a tie
    best_other: list[Option] | None  # of engines that are not our own; None unless ours is among the best
    runner_up: Option | None
    slower: list[Option]  # the rest of those that fit
    excluded: list[Exclusion]
    labels: list[str]
    notes: list[str]
    uncontested: bool  # only one fits, so it was chosen over nothing
    weights: str | None  # the checkpoint's file name
    weights_digest: str | None
    needs_budget: bool = False  # a wider precision has an answer too, and nothing says that this one will do
    deploy: str | None = None  # the command that packages the widest of `best`
    batch: int | None = None
    frames: int | None = None
    voxels: int | None = None
    map: CloudFacts | None = None
    voxel_m: float | None = None
    halo_m: float | None = None

    @property
    def to_deploy(self) -> Option | None:
        """In a tie, nothing is gained by a narrower precision, or by giving up a model as written."""
        if self.needs_budget or any(option.as_written for option in self.best):
            return None
        return min(self.best, key=lambda option: _width_order(option.precision), default=None)

    @property
    def options(self) -> list[Option]:
        """All that fit, fastest first."""
        return [*self.best, *filter(None, [self.runner_up]), *self.slower]


@dataclass(frozen=True)
class _Judged:
    result: Result
    objections: list[Objection]


def recommend(records: list[AnyRecord], limits: Limits, evaluations: Sequence[Evaluation] = ()) -> list[Recommendation]:
    """One for each machine, workload and input; and for each precision, unless accuracy has a budget."""
    competing = ("tile", "precision") if limits.budgets_accuracy else ("tile",)
    groups = grouped(current(records), lambda record: question(record, *competing))
    groups.sort(
        key=lambda group: (
            group[0].target,
            group[0].workload.name,
            group[0].sweep or ("", 0),
            _width_order(group[0].precision),
        )
    )
    # No flag tells a workload's maps from its frames, so a limit on frames is taken to ask about the frames alone.
    framed = {(one.target, one.workload.name) for one in records if isinstance(one, Record)}
    tiled = {(one.target, one.workload.name) for one in records if isinstance(one, TiledRecord)}
    found = []
    for group in groups:
        notes = []
        if limits.of_frames_only and (group[0].target, group[0].workload.name) in framed & tiled:
            if isinstance(group[0], TiledRecord):
                continue
            notes.append(f"Its tiled maps are left out, since {limits.of_frames_only[0]} does not apply to them.")
        found.append(_recommendation(of_the_newest_network(group), limits, notes, standing(evaluations)))
    return found if limits.budgets_accuracy else [replace(one, needs_budget=_is_narrower(one, found)) for one in found]


def _is_narrower(one: Recommendation, found: list[Recommendation]) -> bool:
    rivals = [other for other in found if (other.target, other.workload) == (one.target, one.workload)]
    return any(_width_order(other.precisions[0]) < _width_order(one.precisions[0]) for other in rivals)


def _recommendation(
    records: list[AnyRecord], limits: Limits, notes: list[str], evaluations: list[Evaluation]
) -> Recommendation:
    record = records[-1]
    judge = _judge_tiled if isinstance(record, TiledRecord) else _judge_frames
    against = partial(objections, limits=limits, evaluations=evaluations)
    judged = [one for alike in grouped(records, lambda record: record.precision) for one in judge(alike, against)]
    fitting = _fastest_first([one.result for one in judged if not one.objections])
    baseline = _baseline([one.result for one in judged])
    described = {id(one): _option(one, fitting[0], baseline, limits, evaluations) for one in fitting}
    options = list(described.values())
    best = [described[id(one)] for one in _front(fitting)]
    best_other = [described[id(one)] for one in _front([one for one in fitting if not one.case.own])]
    others = [option for option in options if option not in best]
    outcome: Decision = "tie" if len(best) > 1 else "choice"
    if not best:
        unknown = any(not any(objection.measured for objection in one.objections) for one in judged)
        outcome = "cannot tell" if unknown else "none fits"
    found = Recommendation(
        target=record.target,
        hardware=record.host.hardware.name,
        workload=label(record) if record.sweep else record.workload.name,
        precisions=sorted({one.precision for one in records}),
        threads=record.threads,
        outcome=outcome,
        best=best,
        best_other=best_other if any(option.own for option in best) else None,
        runner_up=others[0] if others else None,
        slower=others[1:],
        excluded=[_exclusion(one, baseline) for one in judged if one.objections],
        labels=caveats.labels(record),
        notes=notes + (_notes(fitting, options[0], limits) if fitting else []),
        uncontested=len(fitting) == 1,
        weights=record.workload.weights,
        weights_digest=record.workload.weights_digest if isinstance(record, Record) else None,
    )
    if isinstance(record, TiledRecord):
        return replace(found, map=record.map, voxel_m=record.voxel_m, halo_m=record.halo_m)
    return replace(found, batch=record.batch, frames=len(record.input.frames), voxels=typical_voxels(record))


def _baseline(results: list[Result]) -> Result | None:
    """The usual one, in the widest precision that has one. A map's engines are compared with the fastest."""
    passed = [one for one in results if isinstance(one, FrameResult) and one.case.status == "ok"]
    if len(passed) < 2:
        return None
    passed.sort(key=lambda one: _width_order(one.record.precision))
    case = usual_baseline([one.case for one in passed])
    return next(one for one in passed if one.case is case)


def _width_order(precision: str) -> int:
    """Lower for a wider precision."""
    return list(PRECISIONS).index(precision) if precision in PRECISIONS else len(PRECISIONS)


def _exclusion(judged: _Judged, baseline: Result | None) -> Exclusion:
    result, reasons = judged.result, [one.reason for one in judged.objections]
    tile_m = result.record.tile_m if isinstance(result, TiledResult) else None
    return Exclusion(result.case.engine, result.record.precision, tile_m, reasons, result is baseline)


def _judge_tiled(records: list[AnyRecord], objections_to: Objections) -> list[_Judged]:
    """Engines never take turns on a map, so all runs compete. One that is wrong in any tiles is out in all."""
    ran_last = sorted(newest_results(tiled_results(records)), key=lambda one: one.record.tile_m)
    wrong = {one.case.engine.removesuffix(CANDIDATE): one for one in ran_last if one.case.status == "mismatch"}
    judged = []
    for one in ran_last:
        against = objections_to(one)
        if not against and (other := wrong.get(one.case.engine)):
            against.append(Objection(f"in tiles of {other.record.tile_m:g} m, mismatch: {other.case.reason}"))
        if not one.case.engine.endswith(CANDIDATE):
            judged.append(_Judged(one, against))
    return judged


def _judge_frames(records: list[AnyRecord], objections_to: Objections) -> list[_Judged]:
    """Engines are ranked within one record: the fullest in which one fits. A later run can still rule one out."""
    # Without the second of one engine that `compare` measured against itself.
    results = [one for one in frame_results(records) if not one.case.engine.endswith(CANDIDATE)]
    last = {one.case.engine: one for one in newest_results(one for one in results if one.case.status != "unavailable")}
    lately = {engine: objections_to(one) for engine, one in last.items()}

    def judged(result: FrameResult) -> _Judged:
        against, case = objections_to(result), result.case
        later = [Objection(f"in a later run, {one.reason}") for one in lately.get(case.engine, []) if one.measured]
        if against and lately.get(case.engine) == [] and case.status != "unavailable":
            against.append(Objection("a later run of it does fit; run the engines together to rank it"))
        return _Judged(result, against or later)

    def worth(run: list[_Judged]) -> tuple[bool, int]:
        return any(not one.objections for one in run), sum(one.result.case.status != "unavailable" for one in run)

    chosen = max(reversed(grouped(map(judged, results), lambda one: one.result.record.id)), key=worth)
    ranked = [one for one in chosen if one.result.case.status != "unavailable" or one.result.case.engine not in last]
    apart = [Objection("it was not measured in the same run as these; run them together to rank them")]
    names = {one.result.case.engine for one in ranked}
    return ranked + [_Judged(one, lately[engine] or apart) for engine, one in last.items() if engine not in names]


def _times_ms(result: Result) -> list[list[float]]:
    """For each process, its passes. A map is one pass of one process."""
    case = result.case
    return latencies(case) if isinstance(case, Case) else [[1e3 * sum(case.seconds.values())]]


def _fastest_first(results: list[Result]) -> list[Result]:
    """Within a record of frames by its paired ranking, and otherwise by the median."""
    runs: list[list[Result]] = [[one] for one in results if isinstance(one, TiledResult)]
    for alike in grouped((one for one in results if isinstance(one, FrameResult)), lambda one: one.record.id):
        runs.append([one for one in ranking(alike[0].record) if any(one.case is other.case for other in alike)])
    order = []
    while any(runs):
        order.append(min(filter(None, runs), key=lambda run: median(_times_ms(run[0]))).pop(0))
    return order


def _front(order: list[Result]) -> list[Result]:
    """The first, and those that it is not certainly faster than."""
    return [one for one in order if not (ratio := _time_ratio(one, order[0])) or ratio.low <= 1]


def _time_ratio(one: Result, first: Result) -> Interval | None:
    if one is first:
        return None
    if isinstance(one, FrameResult) and isinstance(first, FrameResult) and one.record is first.record:
        return speedup(one.record, first.case, one.case)
    return stats.unpaired_ratio(_times_ms(one), _times_ms(first), Thresholds.error_rate)


def _option(
    one: Result, first: Result, baseline: Result | None, limits: Limits, evaluations: list[Evaluation]
) -> Option:
    is_baseline = baseline is not None and one.case is baseline.case
    option = Option(
        engine=one.case.engine,
        own=one.case.own,
        as_written=one.case.as_written,
        version=one.version,
        precision=one.record.precision,
        settings=one.case.settings,
        memory_mb=one.footprint_mb,
        rel_l2=error_against_float64(one.case),
        time_ratio=_time_ratio(one, first),
        run=one.record.run,
        record=one.record.id,
        baseline=is_baseline,
        speedup=_time_ratio(baseline, one) if baseline and not is_baseline else None,
    )
    if isinstance(one, TiledResult):
        return replace(option, tile_m=one.record.tile_m, points_per_s=one.record.points_per_s(one.case))
    assert isinstance(one, Ranked)
    times = frame_times(one)
    return replace(
        option,
        latency_ms=one.latency_ms,
        frame_ms=stats.percentile(times, limits.percentile),
        fps=frames_per_second(times),
        sustained=bool(one.case.sustained and one.case.sustained.samples_ms),
        samples=len(times),
        energy_mj=one.energy_mj,
        peak_mb=one.case.memory.peak_mb if one.case.memory else None,
        accuracy=accuracy_of(one, evaluations),
    )


def _notes(fitting: list[Result], best: Option, limits: Limits) -> list[str]:
    first, records = fitting[0], {one.record.id: one.record for one in fitting}.values()
    notes = [line for record in records for line in caveats.warnings(record)]
    if not isinstance(first, Ranked):
        notes.append(f"Each figure is one measurement, so ratios only allow for a drift of {DRIFT:.0%}.")
    else:
        if len(records) > 1:
            notes.append(
                f"Precisions were measured in separate runs, so their ratios allow for a drift of {DRIFT:.0%}."
            )
        doubt = first.latency_ms.high - first.latency_ms.estimate
        if limits.max_latency_ms and best.frame_ms and best.frame_ms + doubt > limits.max_latency_ms:
            notes.append(f"{best.engine} meets the deadline by less than the doubt in its median, {doubt:.3g} ms.")
        if (memory := first.case.memory) and (memory.growth_mb_per_frame or 0) > Thresholds.leak_mb_per_frame:
            notes.append(f"The memory of {best.engine} grew by {memory.growth_mb_per_frame:.2f} MB with each frame.")
    if len(records) > 1:
        notes += caveats.crossed_stacks(fitting)
    return list(dict.fromkeys(notes))
