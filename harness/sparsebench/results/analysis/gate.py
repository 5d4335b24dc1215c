"""The upgrade gate: is the candidate slower, larger, wrong or broken? It passes only what it compared."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal

from sparsebench.common import intervals
from sparsebench.common.intervals import speed
from sparsebench.common.records import Case
from sparsebench.common.schedule import FEWEST_PROCESSES, Thresholds
from sparsebench.results.analysis import stats
from sparsebench.results.analysis.attribution import contended, network_in_doubt, stack_changes
from sparsebench.results.analysis.caveats import disturbances
from sparsebench.results.analysis.results import Side, label, latencies, layer_times, map_times
from sparsebench.results.analysis.stats import Interval

Verdict = Literal["faster", "slower", "same", "inconclusive", "wrong", "broken"]
NO_REGRESSION, REGRESSION, INCONCLUSIVE = 0, 1, 3
MEMORY_STEP_MB = 0.3  # the kernel counts resident pages in batches, so smaller changes mean nothing
LAYERS_NAMED = 5


@dataclass(frozen=True)
class Pairing:
    """What there is to compare."""

    pairs: list[tuple[Side, Side]]  # the baseline's, then the candidate's
    uncompared: list[str] = field(default_factory=list)  # what should have had a pair, and why it has none
    added: list[str] = field(default_factory=list)  # what only the candidate holds, and passed


@dataclass(frozen=True)
class Comparison:
    """Ratios are the candidate's figure over the baseline's."""

    workload: str
    precision: str
    baseline: str
    candidate: str
    target: str
    host: str
    threads: int
    reduced: bool  # the suite shrank the simulated frames
    records: tuple[str, str]  # their ids
    changes: list[str]
    verdict: Verdict = "inconclusive"
    regressions: list[str] = field(default_factory=list)
    uncompared: list[str] = field(default_factory=list)  # figures, and why
    note: str = ""
    processes: int = 0
    latency_ratio: Interval | None = None
    latency_ms: tuple[float, float] | None = None
    kernel_map_ratio: Interval | None = None
    peak_memory_mb: tuple[float, float] | None = None
    moved_layers_ms: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    comparisons: list[Comparison]
    uncompared: list[str]
    added: list[str]

    @property
    def exit_code(self) -> int:
        if any(one.regressions for one in self.comparisons):
            return REGRESSION
        held = [one.verdict in ("same", "faster") and not one.uncompared for one in self.comparisons]
        return NO_REGRESSION if held and all(held) and not self.uncompared else INCONCLUSIVE


def judge(pairing: Pairing, thresholds: Thresholds) -> Outcome:
    comparisons = [compare(old, new, thresholds, len(pairing.pairs)) for old, new in pairing.pairs]
    return Outcome(comparisons, pairing.uncompared, pairing.added)


def compare(baseline: Side, candidate: Side, thresholds: Thresholds, workloads: int) -> Comparison:
    """The error rate is split across `workloads` comparisons."""
    old, new, record = baseline.case, candidate.case, candidate.record
    found = Comparison(
        workload=label(record),
        precision=record.precision,
        baseline=old.engine,
        candidate=new.engine,
        target=record.target,
        host=record.host.name,
        threads=record.threads,
        reduced=baseline.record.workload.reduced or record.workload.reduced,
        records=(baseline.record.id, record.id),
        changes=stack_changes(baseline, candidate),
    )
    failure = f"{new.status}: {new.reason}"
    if new.status in ("out_of_memory", "timeout") and contended(candidate):
        return replace(found, uncompared=[f"the candidate shared its device, and ended as {failure}"])
    if new.status != "ok":
        return replace(found, verdict="wrong" if new.status == "mismatch" else "broken", regressions=[failure])
    if old.status != "ok":
        return replace(found, uncompared=[f"the baseline is {old.status}: {old.reason}"])

    found = _with_figures(found, baseline, candidate, thresholds, workloads)
    if any(contended(side, paired=baseline.record.id == record.id) for side in (baseline, candidate)):
        return _withheld(found, "something else was using the device; measure again when it is free")
    if found.regressions and network_in_doubt(baseline.record, record):
        return _withheld(found, "format 1 does not show that the network's code is the same; measure both again")
    return found


def _withheld(found: Comparison, reason: str) -> Comparison:
    """The figures stay, but nothing is concluded from them."""
    if found.regressions:
        reason = f"{', '.join(found.regressions)}, but {reason}"
    uncompared = [*found.uncompared, reason]
    return replace(found, verdict="inconclusive", regressions=[], uncompared=uncompared, moved_layers_ms={})


def _with_figures(
    found: Comparison, baseline: Side, candidate: Side, thresholds: Thresholds, workloads: int
) -> Comparison:
    old, new, record = baseline.case, candidate.case, candidate.record
    paired = baseline.record.id == record.id
    rate = thresholds.error_rate / workloads / (len(record.sampling.looks) if paired else 1)

    def ratio(before: stats.Samples, after: stats.Samples) -> Interval | None:
        if min(len(before), len(after)) < FEWEST_PROCESSES:
            return None
        if paired:
            return stats.paired_ratio(after, before, rate)
        return stats.unpaired_ratio(after, before, rate, thresholds.drift)

    latency = ratio(latencies(old), latencies(new))
    maps = ratio(*_paired_map_times(old, new)) if paired else ratio(map_times(old), map_times(new))
    verdict = speed(latency, thresholds) if latency else "inconclusive"
    regressions = []
    if latency and verdict == "slower":
        regressions.append(f"latency is up {latency.estimate - 1:.1%}")
    if maps and maps.low > 1 and maps.estimate > 1 + thresholds.kernel_map_change:
        regressions.append(f"kernel-map time is up {maps.estimate - 1:.1%}")
    uncompared = _memory_gaps(old, new)
    if maps is None:
        uncompared += _kernel_map_gaps(old, new, thresholds)
    if {"decoys", "remembering"} & new.failed_probes.keys():
        uncompared.append("the candidate could not be checked for work kept from frame to frame")
    notes = disturbances(baseline.record) + disturbances(record)
    if not paired:
        notes.insert(0, f"The interval allows for a drift of {thresholds.drift:.0%} between separate runs.")
    return replace(
        found,
        verdict=verdict,
        regressions=regressions + _memory_regressions(old, new, thresholds),
        uncompared=uncompared,
        note=" ".join(dict.fromkeys(notes)),
        processes=len(new.processes),
        latency_ratio=latency,
        latency_ms=(stats.median(latencies(old)), stats.median(latencies(new))),
        kernel_map_ratio=maps,
        peak_memory_mb=(old.memory.peak_mb, new.memory.peak_mb) if old.memory and new.memory else None,
        moved_layers_ms=_moved_layers(old, new, verdict),
    )


def _paired_map_times(old: Case, new: Case) -> tuple[stats.Samples, stats.Samples]:
    """Of the rounds in which both sides' maps were timed: a probe can fail in one process alone."""
    rounds = [(a.kernel_map_ms, b.kernel_map_ms) for a, b in zip(old.processes, new.processes, strict=True)]
    timed = [(before, after) for before, after in rounds if any(before) and any(after)]
    return [before for before, _ in timed], [after for _, after in timed]


def _kernel_map_gaps(old: Case, new: Case, thresholds: Thresholds) -> list[str]:
    """Where there is no interval. A slow workload's maps are timed in one process, so there the medians must hold."""
    before, after = map_times(old), map_times(new)
    if "kernel maps" in old.failed_probes:
        return ["kernel-map time was not measured for the baseline"]
    if not before or new.kernel_maps == 0:
        return []
    if not after:
        return ["kernel-map time was not measured for the candidate"]
    growth = stats.median(after) / stats.median(before) - 1
    if growth > thresholds.kernel_map_change:
        return [f"kernel-map time seems up {growth:.1%}, but was measured in too few processes to tell"]
    return []


def _memory_gaps(old: Case, new: Case) -> list[str]:
    if not old.memory or not new.memory:
        sides = {"baseline": old, "candidate": new}
        return [f"memory was not measured for the {name}" for name, case in sides.items() if not case.memory]
    if old.memory.growth_mb_per_frame is not None and new.memory.growth_mb_per_frame is None:
        return ["memory growth was not measured for the candidate"]
    return []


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
