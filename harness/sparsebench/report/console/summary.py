"""How a run ends: its table, what went wrong, and the report's path."""

from __future__ import annotations

from collections.abc import Sequence

from sparsebench import report
from sparsebench.common.records import Record
from sparsebench.report.console.tables import print_line, print_rows
from sparsebench.report.console.tiled import print_tiled
from sparsebench.report.content import Row, cell
from sparsebench.report.formatting import number, workload_name
from sparsebench.results.analysis.accuracy import error_against_float64
from sparsebench.results.analysis.caveats import OWN, counted, warnings
from sparsebench.results.analysis.limits import agreement
from sparsebench.results.analysis.questions import label, typical_voxels
from sparsebench.results.analysis.results import FrameResult, Result, frame_results, voxelise_ms
from sparsebench.results.analysis.standings import Ranked, baseline_of, with_ranks
from sparsebench.results.metrics import MAIN_SCORES, TITLES
from sparsebench.results.tiled_records import AnyRecord, TiledRecord


def conclude(records: Sequence[AnyRecord]) -> None:
    page = report.ensure()
    if frames := [record for record in records if isinstance(record, Record)]:
        _print_frames(frames)
    if tiled := [record for record in records if isinstance(record, TiledRecord)]:
        print_tiled(tiled)
    print_line(f"\nReport: {page.absolute()}")


def _print_frames(records: list[Record]) -> None:
    rows = [_row(result) for record in records for result in with_ranks(record, baseline_of(record))]
    print_rows(rows, left=3, unless_empty=["task score", "agreement"])
    print_line("")
    for line in dict.fromkeys(
        [*(line for record in records for line in _notes(record)), *_remarks(frame_results(records))]
    ):
        print_line(line)


def _name(record: AnyRecord) -> str:
    return workload_name(label(record), record.precision)


def _row(result: Result) -> Row:
    case, ranked = result.case, result if isinstance(result, Ranked) else None
    return {
        "workload": _name(result.record),
        "engine": case.engine,
        "status": case.status,
        "median ms": ranked.latency_ms.estimate if ranked else None,
        "p90 ms": ranked.p90_ms if ranked else None,
        "maps ms": ranked.kernel_map_ms if ranked else None,
        "peak MB": ranked.case.memory.peak_mb if ranked and ranked.case.memory else None,
        "rel. L2": cell(error_against_float64(case), ".1e"),
        "rank": ranked.rank if ranked else None,
        "speed-up": _speedup(ranked) if ranked else None,
        "task score": _task_score(ranked.case.task) if ranked else None,
        "agreement": cell(agreement(ranked.case.task), ".2%") if ranked else None,
    }


def _task_score(task: dict[str, float]) -> str | None:
    return next((f"{TITLES[name]} {task[name]:.4f}" for name in MAIN_SCORES.values() if name in task), None)


def _speedup(ranked: Ranked) -> str:
    ratio, tie = ranked.speedup, ", tie" if 1 in ranked.speedup else ""
    if ranked.baseline == ranked.case.engine:
        return "baseline"
    return f"{ratio.estimate:.2f}x ({ratio.low:.2f}-{ratio.high:.2f}{tie})"


def _notes(record: Record) -> list[str]:
    frames = record.input.frames
    outside, capped = sum(frame.outside for frame in frames), sum(frame.capped for frame in frames)
    passes = max((case.parity.passes for case in record.cases if case.parity), default=0)
    facts = [
        f"{counted(len(frames), 'simulated frame' if record.input.simulated else 'frame')} of "
        f"{typical_voxels(record):,} voxels, {passes} passes",
        f"voxelisation {number(voxelise_ms(record))} ms",
    ]
    if not record.workload.reduced:
        if outside:
            facts.append(f"{outside:,} of {sum(frame.points for frame in frames):,} points outside the range")
        if capped:
            facts.append(f"{capped:,} voxels beyond the cap")
        facts += record.input.notes
    return [f"{_name(record)}: {line}" for line in ("; ".join(facts), *_int8_notes(record), *warnings(record))]


def _int8_notes(record: Record) -> list[str]:
    facts, notes = record.workload.int8, []
    for case in record.cases:
        if facts and case.int8 and case.status == "ok":
            agreed = [f", {name.replace('_', ' ')} {x:.2%}" for name, x in case.task.items() if "agreement" in name]
            notes.append(f"on {case.engine} it costs a relative L2 of {case.int8.rel_l2:.1e}{''.join(agreed)}")
    if facts and notes:
        layers = f"{len(facts.layers)} of {len(facts.layers) + len(facts.wide)} convolutions"
        notes.insert(0, f"{layers} are in int8, calibrated on {facts.calibration}")
    return notes


def _remarks(rows: list[FrameResult]) -> list[str]:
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
    if any(agreement(result.case.task) is not None for result in rows):
        remarks.append("Agreement is the share of labels, boxes or nearest neighbours that equal the oracle's.")
    if any(_task_score(result.case.task) for result in rows):
        remarks.append("Task scores are of the timed frames only; `sparsebench evaluate` scores every labelled scan.")
    workloads = [result.record.workload for result in rows]
    if any(workload.reduced for workload in workloads):
        remarks.append("This suite uses smaller scans than real ones; `sparsebench run full` uses full-size ones.")
    if any(workload.weights is None for workload in workloads):
        remarks.append("Weights are seeded and untrained; --weights loads a checkpoint.")
    return remarks
