"""The upgrade gate: is the candidate slower, larger, wrong or broken? It passes only what it compared."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal

from sparsebench.common.intervals import Interval, Samples, median, speed
from sparsebench.common.records import Case, Memory, Record
from sparsebench.common.schedule import FEWEST_PROCESSES, Thresholds
from sparsebench.results.analysis import stats
from sparsebench.results.analysis.attribution import contended, model_changes, network_in_doubt, stack_changes
from sparsebench.results.analysis.caveats import disturbances
from sparsebench.results.analysis.questions import label
from sparsebench.results.analysis.results import Result, latencies, map_times, median_times
from sparsebench.results.tiled_records import TiledCase

Verdict = Literal["faster", "slower", "same", "inconclusive", "wrong", "broken"]
NO_REGRESSION, REGRESSION, INCONCLUSIVE = 0, 1, 3
MEMORY_STEP_MB = 0.3  # the kernel counts resident pages in batches, so smaller changes mean nothing
LAYERS_NAMED = 5


@dataclass(frozen=True)
class Pairing:
    """What there is to compare."""

    pairs: list[tuple[Result, Result]]  # the baseline's, then the candidate's
    uncompared: list[str] = field(default_factory=list)  # what should have had a pair, and why it has none
    added: list[str] = field(default_factory=list)  # what only the candidate holds, and passed
    models: tuple[str, str] | None = None  # their names, where two networks took turns, each with a record of its own


@dataclass
class Comparison:
    """Ratios are the candidate's figure over the baseline's. `compare` fills it in."""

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
    latency_ms: tuple[float, float] | None = None  # of a tiled job, the network's time for all tiles
    kernel_map_ratio: Interval | None = None
    peak_memory_mb: tuple[float, float] | None = None  # of a tiled job, the worker's whole process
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
    comparisons = [compare(old, new, thresholds, len(pairing.pairs), pairing.models) for old, new in pairing.pairs]
    return Outcome(comparisons, pairing.uncompared, pairing.added)


def compare(
    baseline: Result, candidate: Result, thresholds: Thresholds, workloads: int, models: tuple[str, str] | None = None
) -> Comparison:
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
    if models:
        found.baseline, found.candidate = f"{models[0]} on {old.engine}", f"{models[1]} on {new.engine}"
        found.changes = model_changes(baseline.record, record) + found.changes
    failure = f"{new.status}: {new.reason}"
    if new.status in ("out_of_memory", "timeout") and contended(candidate):
        return replace(found, uncompared=[f"the candidate shared its device, and ended as {failure}"])
    if new.status != "ok":
        return replace(found, verdict="wrong" if new.status == "mismatch" else "broken", regressions=[failure])
    if old.status != "ok":
        return replace(found, uncompared=[f"the baseline is {old.status}: {old.reason}"])

    paired, rate = bool(models) or baseline.record.id == record.id, thresholds.error_rate / workloads
    if isinstance(old, Case) and isinstance(new, Case) and isinstance(record, Record):
        _compare_frames(found, old, new, thresholds, rate / len(record.sampling.looks) if paired else rate, paired)
    elif isinstance(old, TiledCase) and isinstance(new, TiledCase):
        _compare_tiled(found, old, new, thresholds, rate)
    found.note = " ".join(dict.fromkeys([found.note, *disturbances(baseline.record), *disturbances(record)])).strip()
    if contended(baseline, paired) or contended(candidate, paired):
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


def _judge_speed(found: Comparison, ratio: Interval, thresholds: Thresholds) -> None:
    found.latency_ratio, found.verdict = ratio, speed(ratio, thresholds)
    if found.verdict == "slower":
        found.regressions.append(f"latency is up {ratio.estimate - 1:.1%}")


def _compare_tiled(found: Comparison, old: TiledCase, new: TiledCase, thresholds: Thresholds, rate: float) -> None:
    """Only the engine's part counts: the driver's stages and memory are the same code for both."""
    assert old.memory and new.memory and old.parity and new.parity  # the store refuses a pass without them
    found.processes = 1
    found.latency_ms = before_ms, after_ms = 1e3 * old.seconds["network"], 1e3 * new.seconds["network"]
    _judge_speed(found, stats.unpaired_ratio([[after_ms]], [[before_ms]], rate, thresholds.drift), thresholds)
    found.note = f"Each side is one measurement, so the interval is only the drift of {thresholds.drift:.0%}."
    if found.verdict == "inconclusive":
        found.note += " --same-within sets how wide it may be to pass."
    found.peak_memory_mb = old.memory.worker_mb, new.memory.worker_mb
    found.regressions += _larger("the worker's memory", *found.peak_memory_mb, thresholds)
    if old.memory.device_mb and new.memory.device_mb:
        found.regressions += _larger("device memory", old.memory.device_mb, new.memory.device_mb, thresholds)
    elif old.memory.device_mb or new.memory.device_mb:
        found.uncompared.append("device memory was measured for one side only")
    if new.parity.passes < old.parity.passes:
        found.uncompared.append(f"the oracle checked {old.parity.passes} tiles before, and {new.parity.passes} now")


def _compare_frames(found: Comparison, old: Case, new: Case, thresholds: Thresholds, rate: float, paired: bool) -> None:
    def ratio(before: Samples, after: Samples) -> Interval | None:
        if min(len(before), len(after)) < FEWEST_PROCESSES:
            return None
        if paired:
            return stats.paired_ratio(after, before, rate)
        return stats.unpaired_ratio(after, before, rate, thresholds.drift)

    found.processes = len(new.processes)
    found.latency_ms = median(latencies(old)), median(latencies(new))
    if latency := ratio(latencies(old), latencies(new)):
        _judge_speed(found, latency, thresholds)
    if not paired:
        found.note = f"The interval allows for a drift of {thresholds.drift:.0%} between separate runs."
    found.moved_layers_ms = _moved_layers(old, new, found.verdict)
    maps = ratio(*_paired_map_times(old, new)) if paired else ratio(map_times(old), map_times(new))
    found.kernel_map_ratio = maps
    if maps is None:
        found.uncompared += _kernel_map_gaps(old, new, thresholds)
    elif maps.low > 1 and maps.estimate > 1 + thresholds.kernel_map_change:
        found.regressions.append(f"kernel-map time is up {maps.estimate - 1:.1%}")
    _compare_memory(found, old.memory, new.memory, thresholds)
    if {"decoys", "remembering"} & new.failed_probes.keys():
        found.uncompared.append("the candidate could not be checked for work kept from frame to frame")


def _paired_map_times(old: Case, new: Case) -> tuple[Samples, Samples]:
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
    growth = median(after) / median(before) - 1
    if growth > thresholds.kernel_map_change:
        return [f"kernel-map time seems up {growth:.1%}, but was measured in too few processes to tell"]
    return []


def _larger(what: str, before_mb: float, after_mb: float, thresholds: Thresholds) -> list[str]:
    grew = after_mb - before_mb > max(before_mb * thresholds.memory_change, MEMORY_STEP_MB)
    return [f"{what} is up from {before_mb:.1f} to {after_mb:.1f} MB"] if grew else []


def _compare_memory(found: Comparison, old: Memory | None, new: Memory | None, thresholds: Thresholds) -> None:
    if not old or not new:
        sides = {"baseline": old, "candidate": new}
        found.uncompared += [f"memory was not measured for the {name}" for name in sides if not sides[name]]
        return
    found.peak_memory_mb = old.peak_mb, new.peak_mb
    larger = _larger("peak memory", old.peak_mb, new.peak_mb, thresholds)
    found.regressions += larger or _larger("the whole process", old.process_mb, new.process_mb, thresholds)
    was, now = old.growth_mb_per_frame, new.growth_mb_per_frame
    if was is not None and now is None:
        found.uncompared.append("memory growth was not measured for the candidate")
    if was is not None and now is not None and now - max(was, 0) > thresholds.leak_mb_per_frame:
        found.regressions.append(f"memory leaks: it grows by {now:.2f} MB with each frame")


def _moved_layers(old: Case, new: Case, verdict: Verdict) -> dict[str, float]:
    direction = {"slower": 1, "faster": -1}.get(verdict, 0)
    before, after = median_times(old), median_times(new)
    moves = {name: after.get(name, 0) - before.get(name, 0) for name in before | after} if before and after else {}
    largest = sorted(moves, key=lambda name: -direction * moves[name])[:LAYERS_NAMED]
    return {name: moves[name] for name in largest if direction * moves[name] > 0}
