"""What a record asked of its engines, who leads in it, and by how much over several workloads."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from sparsebench.common.records import Case, Record
from sparsebench.results.analysis.results import Figures, conditions, label, results, speedup
from sparsebench.results.analysis.stats import Interval
from sparsebench.results.heads import RecordHead

CANDIDATE = " (candidate)"
Item = TypeVar("Item")


@dataclass(frozen=True)
class Passed:
    record: Record
    case: Case
    figures: Figures


@dataclass(frozen=True)
class MeanSpeedups:
    baseline: str
    speedups: dict[str, Interval]
    counted: list[Record]
    left_out: list[Record]


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def family(engine: str) -> str:
    """The name that an engine keeps across versions."""
    return engine.removesuffix(CANDIDATE).partition("@")[0]


def version(case: Case) -> str | None:
    return case.stack.engine_version if case.stack else None


def machine(record: Record) -> Hashable:
    return record.target, conditions(record)["hardware"]


def question(record: Record | RecordHead, *ignoring: str) -> Hashable:
    """What a record asked of its engines, apart from the conditions named."""
    asked = {"target": record.target, "workload": label(record), **conditions(record)}
    return tuple(value for name, value in asked.items() if name not in ignoring)


def ranking(record: Record, baseline: str | None = None) -> list[Passed]:
    """The cases that passed, fastest first."""
    passed = [Passed(record, one.case, one.figures) for one in results(record, baseline) if one.figures]
    return sorted(passed, key=lambda one: (one.figures.rank, one.figures.latency_ms.estimate))


def leaders(ranked: list[Passed]) -> list[Passed]:
    """Of one record's ranking, the first and those that it is not certainly faster than."""
    return ranked[:1] + [one for one in ranked[1:] if speedup(one.record, ranked[0].case, one.case).low <= 1]


def mean_speedups(records: list[Record], baseline: str | None) -> MeanSpeedups | None:
    """Geometric means for the engines that passed anywhere, over the records in which all of those passed."""
    passed = {record.id: {case.engine: case for case in record.cases if case.status == "ok"} for record in records}
    engines = list(dict.fromkeys(engine for cases in passed.values() for engine in cases))
    counted = [record for record in records if len(passed[record.id]) == len(engines)]
    if len(engines) < 2 or len(counted) < 2:
        return None
    base = baseline if baseline is not None and baseline in engines else engines[0]
    speedups = {
        engine: _geometric_mean([speedup(one, passed[one.id][engine], passed[one.id][base]) for one in counted])
        for engine in engines
        if engine != base
    }
    left_out = [record for record in records if len(passed[record.id]) < len(engines)]
    return MeanSpeedups(base, speedups, counted, left_out)


def _geometric_mean(ratios: list[Interval]) -> Interval:
    """Workloads are measured in separate processes, so their doubts add in quadrature."""
    mean = statistics.geometric_mean(ratio.estimate for ratio in ratios)
    reach = math.exp(math.hypot(*(math.log1p(ratio.half_width) for ratio in ratios)) / len(ratios))
    return Interval(mean, mean / reach, mean * reach)
