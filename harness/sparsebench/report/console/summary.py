"""How a run ends: its table, what went wrong, and the report's path."""

from __future__ import annotations

from collections.abc import Sequence

from sparsebench import report
from sparsebench.common.records import Record
from sparsebench.report.console.tables import print_line, print_table
from sparsebench.report.console.tiled import print_tiled
from sparsebench.report.formatting import number, workload_name
from sparsebench.results.analysis.caveats import OWN, counted, warnings
from sparsebench.results.analysis.results import Result, label, results
from sparsebench.results.analysis.stages import voxelise_ms
from sparsebench.results.tiled_records import TiledRecord

HEADERS = (
    "workload",
    "engine",
    "status",
    "median ms",
    "p90 ms",
    "maps ms",
    "peak MB",
    "rel. L2",
    "rank",
    "speed-up",
)


def conclude(records: Sequence[Record | TiledRecord]) -> None:
    page = report.ensure()
    if frames := [record for record in records if isinstance(record, Record)]:
        _print_frames(frames)
    if tiled := [record for record in records if isinstance(record, TiledRecord)]:
        print_tiled(tiled)
    print_line(f"\nReport: {page.absolute()}")


def _print_frames(records: list[Record]) -> None:
    rows = [result for record in records for result in results(record)]
    print_table(HEADERS, map(_row, rows), left=3)
    print_line("")
    for line in dict.fromkeys([*(line for record in records for line in _notes(record)), *_remarks(rows)]):
        print_line(line)


def _name(record: Record) -> str:
    return workload_name(label(record), record.precision)


def _row(result: Result) -> list[object]:
    case, figures = result.case, result.figures
    error = f"{case.parity.rel_l2:.1e}" if case.parity and case.parity.rel_l2 is not None else "-"
    names: list[object] = [_name(result.record), case.engine, case.status]
    if figures is None:
        return [*names, "-", "-", "-", "-", error, "-", "-"]
    ratio = figures.speedup
    tie = ", tie" if 1 in ratio else ""
    speedup = f"{ratio.estimate:.2f}x ({ratio.low:.2f}-{ratio.high:.2f}{tie})"
    times = figures.latency_ms.estimate, figures.p90_ms, figures.kernel_map_ms, figures.peak_memory_mb
    return [
        *names,
        *map(number, times),
        error,
        figures.rank,
        "baseline" if figures.baseline == case.engine else speedup,
    ]


def _notes(record: Record) -> list[str]:
    frames = record.input.frames
    outside, capped = sum(frame.outside for frame in frames), sum(frame.capped for frame in frames)
    passes = max((case.parity.passes for case in record.cases if case.parity), default=0)
    facts = [
        f"{counted(len(frames), 'simulated frame' if record.input.simulated else 'frame')} of "
        f"{frames[record.input.typical_frame].voxels:,} voxels, {passes} passes",
        f"voxelisation {number(voxelise_ms(record))} ms",
    ]
    if not record.workload.reduced:
        if outside:
            facts.append(f"{outside:,} of {sum(frame.points for frame in frames):,} points outside the range")
        if capped:
            facts.append(f"{capped:,} voxels beyond the cap")
        facts += record.input.notes
    return [f"{_name(record)}: {line}" for line in ("; ".join(facts), *warnings(record))]


def _remarks(rows: list[Result]) -> list[str]:
    remarks = []
    for result in rows:
        name, case = _name(result.record), result.case
        if case.status != "ok":
            subject = case.engine if case.status == "unavailable" else f"{case.engine} on {name}"
            remarks.append(f"{subject}: {case.status}: {case.reason}")
        elif run := case.sustained:
            frames = f"{run.missed_deadlines} of {len(run.samples_ms)} deadlines"
            remarks.append(f"{case.engine} on {name}: missed {frames} at {run.rate_hz:g} Hz, from points to outputs")
    remarks += [f"{result.case.engine} is {OWN} engine." for result in rows if result.case.own]
    workloads = [result.record.workload for result in rows]
    if any(workload.reduced for workload in workloads):
        remarks.append("This suite uses smaller scans than real ones; `sparsebench run full` uses full-size ones.")
    if any(workload.weights is None for workload in workloads):
        remarks.append("Weights are seeded and untrained; --weights loads a checkpoint.")
    return remarks
