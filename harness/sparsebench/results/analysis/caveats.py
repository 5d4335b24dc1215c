"""The phrases that the report and `recommend` share: what a reader must know before trusting a figure."""

from __future__ import annotations

from sparsebench.common.records import Case, Record, Stack
from sparsebench.results.analysis.results import stacks_differ
from sparsebench.results.analysis.standings import grouped
from sparsebench.results.analysis.stats import Interval

OWN = "sparsebench's own"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def bounds(ratio: Interval) -> str:
    """With enough digits that an interval which excludes 1 does not seem to reach it."""
    digits = next((n for n in range(2, 6) if 1 in ratio or 1 not in (round(ratio.low, n), round(ratio.high, n))), 6)
    return f"{ratio.low:.{digits}f} to {ratio.high:.{digits}f}"


def labels(record: Record) -> list[str]:
    applies = {
        "training step": record.workload.training,
        "simulated input": record.input.simulated,
        "reduced frames": record.workload.reduced,
        "untrained weights": record.workload.weights is None,
    }
    return [name for name in applies if applies[name]]


def _torch(stack: Stack) -> str:
    return f"torch {stack.torch} with CUDA {stack.cuda}" if stack.cuda else f"torch {stack.torch}"


def warnings(record: Record) -> list[str]:
    found = []
    if stacks_differ(record):
        stacks = {case.engine: _torch(case.stack) for case in record.cases if case.stack and case.status == "ok"}
        sides = [f"{listed(engines)} on {stacks[engines[0]]}" for engines in grouped(stacks, stacks.get)]
        found.append(f"The ranking crosses versions of torch or CUDA: {'; '.join(sides)}.")
    if not record.sampling.interleaved:
        found.append("The engines did not fit in memory together, so whole processes took turns in place of passes.")
    return found + disturbances(record)


def disturbances(record: Record) -> list[str]:
    watched = {case.engine: case.telemetry for case in record.cases if case.telemetry and case.status == "ok"}
    found = []
    if throttled := [engine for engine, seen in watched.items() if seen.throttled]:
        reasons = sorted({reason for seen in watched.values() for reason in seen.throttled})
        found.append(f"The device was throttled under {listed(throttled)} ({', '.join(reasons)}).")
    if any(case.contended for case in record.cases):
        found.append("Something else was using the device, so these timings may be too slow.")
    for case in record.cases:
        found += [f"The {name} probe failed on {case.engine} ({why})." for name, why in case.failed_probes.items()]
    return found


def engine_label(case: Case) -> str:
    return f"{case.engine} ({OWN})" if case.own else case.engine


def hardware(record: Record) -> str:
    return record.host.hardware.name
