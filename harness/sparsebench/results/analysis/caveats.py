"""The phrases that the report and `recommend` share: what a reader must know before trusting a figure."""

from __future__ import annotations

from collections.abc import Iterable

from sparsebench.common.intervals import Interval
from sparsebench.common.records import EngineResult, Record
from sparsebench.results.analysis.questions import grouped
from sparsebench.results.analysis.results import Result, results
from sparsebench.results.tiled_records import AnyRecord, TiledRecord

OWN = "sparsebench's own"
PARTLY_CHECKED = "Only some tiles were checked against float64. The others were run twice, and agreed with themselves."


def counted(count: int, noun: str) -> str:
    plural = f"{noun}es" if noun.endswith("s") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def bounds(ratio: Interval) -> str:
    """With enough digits that an interval which excludes 1 does not seem to reach it."""
    digits = next((n for n in range(2, 6) if 1 in ratio or 1 not in (round(ratio.low, n), round(ratio.high, n))), 6)
    return f"{ratio.low:.{digits}f} to {ratio.high:.{digits}f}"


def labels(record: AnyRecord) -> list[str]:
    applies = {
        "training step": record.workload.training,
        "simulated input": (record.map if isinstance(record, TiledRecord) else record.input).simulated,
        "reduced frames": record.workload.reduced,
        "untrained weights": record.workload.weights is None,
    }
    return [name for name in applies if applies[name]]


def crossed_stacks(ranked: Iterable[Result]) -> list[str]:
    """A warning, if those that passed ran on different versions of torch or CUDA."""
    stacks = [(one.case.engine, stack) for one in ranked if (stack := one.case.stack) and one.case.status == "ok"]
    sides = []
    for alike in grouped(stacks, lambda pair: (pair[1].torch, pair[1].cuda)):
        engines, stack = list(dict.fromkeys(engine for engine, _ in alike)), alike[0][1]
        sides.append(f"{listed(engines)} on torch {stack.torch}" + (f" with CUDA {stack.cuda}" if stack.cuda else ""))
    return [f"The ranking crosses versions of torch or CUDA: {'; '.join(sides)}."] if len(sides) > 1 else []


def warnings(record: AnyRecord) -> list[str]:
    found = crossed_stacks(results(record))
    if isinstance(record, Record) and not record.sampling.interleaved:
        found.append("The engines did not fit in memory together, so whole processes took turns in place of passes.")
    return found + disturbances(record)


def disturbances(record: AnyRecord) -> list[str]:
    if isinstance(record, TiledRecord):
        return [PARTLY_CHECKED] if any(case.checked_voxels != case.voxels for case in record.cases) else []
    watched = {case.engine: case.telemetry for case in record.cases if case.telemetry and case.status == "ok"}
    found = []
    if throttled := [engine for engine, seen in watched.items() if seen.throttled]:
        reasons = sorted({reason for seen in watched.values() for reason in seen.throttled})
        found.append(f"The device was throttled under {listed(throttled)} ({', '.join(reasons)}).")
    if any(case.contended for case in record.cases):
        found.append("Something else was using the device, so these timings may be too slow.")
    if loose := [
        case.engine for case in record.cases if case.status == "ok" and case.int8 and not case.int8.repeatable
    ]:
        found.append(
            f"The passes of {listed(loose)} vary, so most were checked only to a multiple of int8's own error."
        )
    for case in record.cases:
        found += [f"The {name} probe failed on {case.engine} ({why})." for name, why in case.failed_probes.items()]
    return found


def engine_label(case: EngineResult) -> str:
    return f"{case.engine} ({OWN})" if case.own else case.engine
