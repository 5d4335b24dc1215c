"""A record's cases as figures. Only a case that passed parity has a speed, a rank or a speed-up."""

from __future__ import annotations

import json
import statistics
from dataclasses import dataclass

from sparsebench.common.records import Case, Energy, Record
from sparsebench.results.analysis import stats
from sparsebench.results.analysis.stats import Interval
from sparsebench.results.heads import RecordHead


@dataclass(frozen=True)
class Side:
    record: Record
    case: Case


@dataclass(frozen=True)
class Figures:
    latency_ms: Interval  # the median
    p90_ms: float | None
    p99_ms: float | None
    passes: int
    kernel_map_ms: float | None
    peak_memory_mb: float | None
    energy_mj: float | None
    first_call_ms: float
    tuning_ms: float | None
    rank: int  # one more than the number of engines that are certainly faster
    baseline: str
    speedup: Interval  # over the baseline; a tie where it includes 1


@dataclass(frozen=True)
class Result:
    record: Record
    case: Case
    figures: Figures | None  # None unless the status is ok


def latencies(case: Case) -> list[list[float]]:
    return [process.latency_ms for process in case.processes]


def map_times(case: Case) -> list[list[float]]:
    """Empty where the adapter cannot show its kernel maps, or the network builds none."""
    return [process.kernel_map_ms for process in case.processes if any(process.kernel_map_ms)]


def layer_times(case: Case, maps_only: bool = False) -> dict[str, float]:
    """By layer, the median over processes."""
    profiles = [p.map_ms_by_layer if maps_only else p.layer_ms for p in case.processes]
    profiles = [profile for profile in profiles if profile]
    return {name: statistics.median(p.get(name, 0.0) for p in profiles) for name in (profiles[0] if profiles else ())}


def energy_windows(case: Case) -> list[Energy]:
    return [process.energy for process in case.processes if process.energy]


def energy_mj(case: Case) -> float | None:
    """For a frame: the median over processes."""
    windows = energy_windows(case)
    return statistics.median(window.frame_mj for window in windows) if windows else None


def footprint_mb(record: Record, case: Case) -> float | None:
    """All that the process takes of the memory that the network runs in."""
    if case.memory is None:
        return None
    return case.memory.device_mb if record.host.hardware.device else case.memory.process_mb


def error_rate(record: Record) -> float:
    """Of each interval: the run's rate, split across the looks at which it could have stopped."""
    return record.sampling.error_rate / len(record.sampling.looks)


def speedup(record: Record, case: Case, over: Case) -> Interval:
    return stats.paired_ratio(latencies(over), latencies(case), error_rate(record))


def results(record: Record, baseline: str | None = None) -> list[Result]:
    """Speed-ups are over `baseline` where it passed, and otherwise over the first engine that did."""
    passed = [case for case in record.cases if case.status == "ok"]
    base = next((case for case in passed if case.engine == baseline), passed[0] if passed else None)
    return [
        Result(record, case, _figures(record, case, base, passed) if base and case.status == "ok" else None)
        for case in record.cases
    ]


def _figures(record: Record, case: Case, base: Case, passed: list[Case]) -> Figures:
    samples = [value for passes in latencies(case) for value in passes]
    tunings = [process.tuning_ms for process in case.processes if process.tuning_ms is not None]
    return Figures(
        latency_ms=stats.median_interval(latencies(case), error_rate(record)),
        p90_ms=stats.percentile(samples, 90),
        p99_ms=stats.percentile(samples, 99),
        passes=len(samples),
        kernel_map_ms=stats.median(map_times(case)) if map_times(case) else 0.0 if case.kernel_maps == 0 else None,
        peak_memory_mb=case.memory.peak_mb if case.memory else None,
        energy_mj=energy_mj(case),
        first_call_ms=statistics.median(process.first_call_ms for process in case.processes),
        tuning_ms=case.tuning_ms or (statistics.median(tunings) if tunings else None),
        rank=1 + sum(speedup(record, other, case).low > 1 for other in passed if other is not case),
        baseline=base.engine,
        speedup=Interval(1, 1, 1) if case is base else speedup(record, case, base),
    )


def label(record: Record | RecordHead) -> str:
    return " ".join(filter(None, [record.workload.name, swept(record)]))


def swept(record: Record | RecordHead) -> str | None:
    return f"{record.sweep[0]}={record.sweep[1]:g}" if record.sweep else None


def stacks_differ(record: Record) -> bool:
    """Whether the ranked engines ran on different versions of torch or CUDA."""
    return len({(case.stack.torch, case.stack.cuda) for case in record.cases if case.stack and case.status == "ok"}) > 1


def conditions(record: Record | RecordHead) -> dict[str, object]:
    """What must be equal before the timings of two records can be compared at all."""
    workload = record.workload
    return {
        "hardware": tuple(vars(record.host.hardware).values()),
        "network": (workload.backbone, json.dumps(workload.network, sort_keys=True), workload.training),
        "weights": workload.weights_digest,
        "input": record.input.digest,
        "precision": record.precision,
        "threads": record.threads,
    }
