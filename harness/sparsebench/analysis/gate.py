"""The upgrade gate: is the candidate slower, larger, wrong or broken?"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from sparsebench.analysis import stats
from sparsebench.analysis.caveats import disturbances
from sparsebench.analysis.results import conditions, label, latencies, layer_times, map_times
from sparsebench.analysis.standings import family
from sparsebench.analysis.stats import Interval
from sparsebench.common.errors import InputError
from sparsebench.records import Case, Record
from sparsebench.station import intervals

Verdict = Literal["faster", "slower", "same", "inconclusive", "wrong", "broken"]
NO_REGRESSION, REGRESSION, INCONCLUSIVE = 0, 1, 3
MEMORY_STEP_MB = 0.3  # the kernel counts resident pages in batches, so smaller changes mean nothing
LAYERS_NAMED = 5


@dataclass(frozen=True)
class Thresholds:
    min_change: float = 0.02
    same_within: float = 0.05
    error_rate: float = 0.05
    memory_change: float = 0.05
    kernel_map_change: float = 0.10
    leak_mb_per_frame: float = 0.05
    drift: float = stats.DRIFT


@dataclass(frozen=True)
class Side:
    record: Record
    case: Case


@dataclass(frozen=True)
class Comparison:
    """Ratios are the candidate's figure over the baseline's."""

    workload: str
    precision: str
    baseline: str
    candidate: str
    verdict: Verdict
    regressions: list[str]
    changes: list[str]
    note: str = ""
    processes: int = 0
    latency_ratio: Interval | None = None
    latency_ms: tuple[float, float] | None = None
    kernel_map_ratio: Interval | None = None
    peak_memory_mb: tuple[float, float] | None = None
    moved_layers_ms: dict[str, float] = field(default_factory=dict)


def speed(ratio: Interval, thresholds: Thresholds) -> intervals.Speed:
    return intervals.speed(ratio, thresholds.min_change, thresholds.same_within)


def exit_code(comparisons: list[Comparison]) -> int:
    if any(comparison.regressions for comparison in comparisons):
        return REGRESSION
    return INCONCLUSIVE if any(comparison.verdict == "inconclusive" for comparison in comparisons) else NO_REGRESSION


def compare(baseline: Side, candidate: Side, thresholds: Thresholds, workloads: int) -> Comparison:
    old, new, record = baseline.case, candidate.case, candidate.record
    names = label(record), record.precision, old.engine, new.engine
    changes = stack_changes(baseline, candidate)
    if new.status != "ok":
        failure: Verdict = "wrong" if new.status == "mismatch" else "broken"
        return Comparison(*names, failure, [f"{new.status}: {new.reason}"], changes)
    if old.status != "ok":
        return Comparison(*names, "inconclusive", [], changes, f"the baseline is {old.status}: {old.reason}")

    paired = baseline.record.id == record.id
    rate = thresholds.error_rate / workloads / (len(record.sampling.looks) if paired else 1)

    def ratio(top: stats.Samples, bottom: stats.Samples) -> Interval | None:
        if min(len(top), len(bottom)) < 2:
            return None
        return (
            stats.paired_ratio(top, bottom, rate)
            if paired
            else stats.unpaired_ratio(top, bottom, rate, thresholds.drift)
        )

    latency, maps = ratio(latencies(new), latencies(old)), ratio(map_times(new), map_times(old))
    verdict = speed(latency, thresholds) if latency else "inconclusive"
    regressions = [f"latency is up {latency.estimate - 1:.1%}"] if latency and verdict == "slower" else []
    if maps and maps.low > 1 and maps.estimate > 1 + thresholds.kernel_map_change:
        regressions.append(f"kernel-map time is up {maps.estimate - 1:.1%}")
    notes = [f"The interval allows for a drift of {thresholds.drift:.0%} between separate runs."] * (not paired)
    notes += disturbances(baseline.record) + disturbances(record)
    return Comparison(
        *names,
        verdict,
        regressions + _memory_regressions(old, new, thresholds),
        changes,
        note=" ".join(dict.fromkeys(notes)),
        processes=len(new.processes),
        latency_ratio=latency,
        latency_ms=(stats.median(latencies(old)), stats.median(latencies(new))),
        kernel_map_ratio=maps,
        peak_memory_mb=(old.memory.peak_mb, new.memory.peak_mb) if old.memory and new.memory else None,
        moved_layers_ms=_moved_layers(old, new, verdict),
    )


def _memory_regressions(old: Case, new: Case, thresholds: Thresholds) -> list[str]:
    if not old.memory or not new.memory:
        return []
    found = []
    before, after = old.memory.peak_mb, new.memory.peak_mb
    if after - before > max(before * thresholds.memory_change, MEMORY_STEP_MB):
        found.append(f"peak memory is up from {before:.1f} to {after:.1f} MB")
    before, after = old.memory.process_mb, new.memory.process_mb
    if not found and after > before * (1 + thresholds.memory_change):
        found.append(f"the whole process is up from {before:.0f} to {after:.0f} MB")
    was, now = old.memory.growth_mb_per_frame, new.memory.growth_mb_per_frame
    if was is not None and now is not None and now - max(was, 0) > thresholds.leak_mb_per_frame:
        found.append(f"memory leaks: it grows by {now:.2f} MB with each frame")
    return found


def _moved_layers(old: Case, new: Case, verdict: intervals.Speed) -> dict[str, float]:
    direction = {"slower": 1, "faster": -1}.get(verdict, 0)
    before, after = layer_times(old), layer_times(new)
    moves = {name: after[name] - before[name] for name in after if name in before}
    largest = sorted(moves, key=lambda name: -direction * moves[name])[:LAYERS_NAMED]
    return {name: moves[name] for name in largest if direction * moves[name] > 0}


def stack_changes(baseline: Side, candidate: Side) -> list[str]:
    def facts(side: Side) -> dict[str, object]:
        host, stack = side.record.host, side.case.stack
        software = {"python": stack.python, "CUDA": stack.cuda, **stack.packages} if stack else {}
        settings = {f"setting {key}": value for key, value in side.case.settings.items()}
        place = {
            "host": host.name,
            "system": host.system,
            "driver": host.driver,
            "sparsebench code": side.record.code,
        }
        return {**place, "adapter": side.case.adapter, **software, **settings}

    old, new = facts(baseline), facts(candidate)
    if not (baseline.case.processes and candidate.case.processes):  # what one side never reported did not change
        old, new = ({key: side[key] for key in old if key in new} for side in (old, new))
    changed = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    return [f"{key}: {old.get(key, 'absent')} -> {new.get(key, 'absent')}" for key in changed]


def stored_pairs(baseline: list[Record], candidate: list[Record], engines: list[str]) -> list[tuple[Side, Side]]:
    """Pair the cases of two stored runs, and refuse runs that measured different things."""

    def by_question(records: list[Record]) -> dict[tuple[str, str], Record]:
        return {(label(record), record.precision): record for record in records}

    old, new = by_question(baseline), by_question(candidate)
    if not old.keys() & new.keys():
        held = [", ".join(" in ".join(key) for key in side) for side in (old, new)]
        raise InputError(f"the runs share no workload and precision: one has {held[0]}, the other {held[1]}")
    pairs = []
    for key in (key for key in new if key in old):
        ours, theirs = conditions(old[key]), conditions(new[key])
        if differing := [name for name in ours if ours[name] != theirs[name]]:
            name = differing[0]
            raise InputError(
                f"{key[0]}: the runs cannot be compared, since their {name} differs: {ours[name]} and {theirs[name]}"
            )
        pairs += _case_pairs(old[key], new[key], engines)
    return pairs


def _case_pairs(old: Record, new: Record, engines: list[str]) -> list[tuple[Side, Side]]:
    """By full name, or else by the name before the @; `engines` narrows both sides."""

    before, after = (
        [c for c in r.cases if not engines or {c.engine, family(c.engine)} & set(engines)] for r in (old, new)
    )
    pairs = []
    for case in after:
        matches = [c for c in before if c.engine == case.engine] or [
            c for c in before if family(c.engine) == family(case.engine)
        ]
        if len(matches) == 1 or len(before) == len(after) == 1:
            pairs.append((Side(old, (matches or before)[0]), Side(new, case)))
    if not pairs:
        held = [", ".join(case.engine for case in record.cases) for record in (old, new)]
        raise InputError(
            f"{label(new)}: cannot pair the engines ({held[0]}) with ({held[1]}); name one of each with --engine"
        )
    return pairs
