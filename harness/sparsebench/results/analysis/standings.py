"""Who leads in a record of frames, and by how much. Only a result that passed parity has a speed or a rank."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from sparsebench.common.intervals import Interval, median
from sparsebench.common.records import Case, EngineResult, Record
from sparsebench.common.specs import ORACLE
from sparsebench.results.analysis import stats
from sparsebench.results.analysis.questions import family
from sparsebench.results.analysis.results import FrameResult, Result, latencies, map_times, results
from sparsebench.results.tiled_records import AnyRecord

AnyCase = TypeVar("AnyCase", bound=EngineResult)


@dataclass(frozen=True)
class Ranked(FrameResult):
    latency_ms: Interval  # the median
    p90_ms: float | None
    p99_ms: float | None
    passes: int
    kernel_map_ms: float | None
    first_call_ms: float
    tuning_ms: float | None
    rank: int  # one more than the number of engines that are certainly faster
    baseline: str
    speedup: Interval  # over the baseline; a tie where it includes 1


def _error_rate(record: Record) -> float:
    """Of each interval: the run's rate, split across the looks at which it could have stopped."""
    return record.sampling.error_rate / len(record.sampling.looks)


def speedup(record: Record, case: Case, over: Case) -> Interval:
    return stats.paired_ratio(latencies(over), latencies(case), _error_rate(record))


def is_oracle(case: EngineResult) -> bool:
    return family(case.engine) == ORACLE


def usual_baseline(cases: Sequence[AnyCase]) -> AnyCase:
    """What the user would otherwise run: their model as written, or else the first established engine.

    The untuned oracle is nobody's choice, so it serves only where one of our own engines has no other.
    """
    engines = [case for case in cases if not is_oracle(case)]
    if len(engines) == 1 and engines[0].own:
        return next(filter(is_oracle, cases), engines[0])
    return min(engines or cases, key=lambda case: (not case.as_written, case.own))


def baseline_of(record: AnyRecord, asked: str | None = None) -> str | None:
    """The engine that people see speed-ups over: the one asked for if it passed, or else the usual one."""
    passed = [case for case in record.cases if case.status == "ok"]
    if not passed or any(case.engine == asked for case in passed):
        return asked
    return usual_baseline(passed).engine


def ranking(record: Record, baseline: str | None = None) -> list[Ranked]:
    """Those that passed, fastest first. Speed-ups are over `baseline` if it passed, or else the first that did."""
    passed = {case.engine: case for case in record.cases if case.status == "ok"}
    ranked = []
    for case in passed.values():
        base = passed.get(baseline or "") or next(iter(passed.values()))
        samples = [value for passes in latencies(case) for value in passes]
        tunings = [process.tuning_ms for process in case.processes if process.tuning_ms is not None]
        untimed_maps_ms = 0.0 if case.kernel_maps == 0 else None
        one = Ranked(
            record,
            case,
            latency_ms=stats.median_interval(latencies(case), _error_rate(record)),
            p90_ms=stats.percentile(samples, 90),
            p99_ms=stats.percentile(samples, 99),
            passes=len(samples),
            kernel_map_ms=median(map_times(case)) if map_times(case) else untimed_maps_ms,
            first_call_ms=statistics.median(process.first_call_ms for process in case.processes),
            tuning_ms=case.tuning_ms or (statistics.median(tunings) if tunings else None),
            rank=1 + sum(speedup(record, other, case).low > 1 for other in passed.values() if other is not case),
            baseline=base.engine,
            speedup=Interval(1, 1, 1) if case is base else speedup(record, case, base),
        )
        ranked.append(one)
    return sorted(ranked, key=lambda one: (one.rank, one.latency_ms.estimate))


def with_ranks(record: AnyRecord, baseline: str | None = None) -> list[Result]:
    """All its results in their own order, each `Ranked` if it can be."""
    ranked = {one.case.engine: one for one in ranking(record, baseline)} if isinstance(record, Record) else {}
    return [ranked.get(one.case.engine, one) for one in results(record)]


def leaders(ranked: list[Ranked]) -> list[Ranked]:
    """Of one record's ranking, the first and those that it is not certainly faster than."""
    return ranked[:1] + [one for one in ranked[1:] if speedup(one.record, ranked[0].case, one.case).low <= 1]


def mean_speedups(records: list[Record], baseline: str | None) -> tuple[str, dict[str, Interval], list[Record]]:
    """The baseline, geometric means for the engines that passed anywhere, and the records in which all those passed."""
    passed = {record.id: {case.engine: case for case in record.cases if case.status == "ok"} for record in records}
    engines = list(dict.fromkeys(engine for cases in passed.values() for engine in cases))
    counted = [record for record in records if len(passed[record.id]) == len(engines)]
    if len(engines) < 2 or len(counted) < 2:
        return "", {}, []
    base = str(baseline_of(counted[0], baseline))
    speedups = {
        engine: _geometric_mean([speedup(one, passed[one.id][engine], passed[one.id][base]) for one in counted])
        for engine in engines
        if engine != base
    }
    return base, speedups, counted


def _geometric_mean(ratios: list[Interval]) -> Interval:
    """Workloads are measured in separate processes, so their doubts add in quadrature."""
    mean = statistics.geometric_mean(ratio.estimate for ratio in ratios)
    reach = math.exp(math.hypot(*(math.log1p(ratio.half_width) for ratio in ratios)) / len(ratios))
    return Interval(mean, mean / reach, mean * reach)
