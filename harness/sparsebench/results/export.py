"""Stored results as CSV, JSON, or a file for `pytest-benchmark compare`."""

from __future__ import annotations

import csv
import json
from typing import TextIO

import numpy as np

from sparsebench import __version__
from sparsebench.common.records import Record
from sparsebench.results.analysis.caveats import hardware
from sparsebench.results.analysis.newest import newest_results
from sparsebench.results.analysis.results import Result, label, latencies, results, swept
from sparsebench.results.analysis.stages import voxelise_ms

TASK_SCORES = ("label_agreement", "miou", "descriptor_cosine", "neighbour_agreement", "recall_at_1", "box_agreement")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def row(result: Result) -> dict[str, object]:
    record, case, figures = result.record, result.case, result.figures
    memory, sustained = (case.memory, case.sustained) if figures else (None, None)
    return {
        "workload": record.workload.name,
        "engine": case.engine,
        "status": case.status,
        "latency_ms": figures and figures.latency_ms.estimate,
        "kernel_map_ms": figures and figures.kernel_map_ms,
        "peak_memory_mb": figures and figures.peak_memory_mb,
        "parity_rel_l2": case.parity and case.parity.rel_l2,
        "parity_worst_row": case.parity and case.parity.worst_row,
        "parity_gradient": case.parity and case.parity.gradient,
        "latency_low_ms": figures and figures.latency_ms.low,
        "latency_high_ms": figures and figures.latency_ms.high,
        "p90_ms": figures and figures.p90_ms,
        "p99_ms": figures and figures.p99_ms,
        "rank": figures and figures.rank,
        "speedup": figures and figures.speedup.estimate,
        "speedup_low": figures and figures.speedup.low,
        "speedup_high": figures and figures.speedup.high,
        "baseline": figures and figures.baseline,
        "passes": figures and figures.passes,
        "processes": len(case.processes),
        "first_call_ms": figures and figures.first_call_ms,
        "tuning_ms": figures and figures.tuning_ms,
        "voxelise_ms": voxelise_ms(record),
        "kernel_maps": case.kernel_maps,
        "weights_mb": memory and memory.weights_mb,
        "process_memory_mb": memory and memory.process_mb,
        "growth_mb_per_frame": memory and memory.growth_mb_per_frame,
        "torch_peak_mb": memory and memory.torch_peak_mb,
        "device_memory_mb": memory and memory.device_mb,
        "energy_mj": figures and figures.energy_mj,
        "throttled": case.telemetry and " ".join(case.telemetry.throttled),
        "contended": case.contended if case.waiting_share is not None else case.telemetry and case.telemetry.contended,
        "sustained_frames": sustained and len(sustained.samples_ms),
        "missed_deadlines": sustained and sustained.missed_deadlines,
        **{name: case.task.get(name) for name in TASK_SCORES},
        "engine_version": case.stack and case.stack.engine_version,
        "torch": case.stack and case.stack.torch,
        "training": record.workload.training,
        "precision": record.precision,
        "threads": record.threads,
        "batch": record.batch,
        "sweep": swept(record),
        "frames": len(record.input.frames),
        "voxels": record.input.frames[record.input.typical_frame].voxels,
        "input": record.input.frames[0].samples[0],
        "weights": record.workload.weights or "seeded",
        "parameters": record.workload.parameters,
        "target": record.target,
        "host": record.host.name,
        "device": hardware(record),
        "power_mode": record.host.hardware.power_mode,
        "created": record.created.isoformat(timespec="seconds"),
        "run": record.run,
        "reason": case.reason,
    }


def write_csv(records: list[Record], out: TextIO) -> None:
    def as_text(value: object) -> object:
        """A spreadsheet would run a name such as =cmd() as a formula."""
        return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_STARTS) else value

    rows = [row(result) for record in records for result in results(record)]
    writer = csv.writer(out)
    writer.writerow(rows[0])
    writer.writerows(map(as_text, one.values()) for one in rows)


def write_json(records: list[Record], out: TextIO) -> None:
    rows = [
        row(result) | {"samples_ms": latencies(result.case) if result.figures else None}
        for record in records
        for result in results(record)
    ]
    print(json.dumps(rows, indent=1), file=out)


def write_pytest_benchmark(records: list[Record], out: TextIO) -> None:
    """The newest result of each case that passed parity: that tool has no place for a failure or a history."""
    newest = [one for side in newest_results(records) for one in results(side.record) if one.case is side.case]
    benchmarks = {entry["fullname"]: entry for entry in (_benchmark(one) for one in newest if one.figures)}
    content = {
        "machine_info": {"node": records[-1].host.name},
        "commit_info": {},
        "benchmarks": list(benchmarks.values()),
        "datetime": records[-1].created.isoformat(),
        "version": __version__,
    }
    print(json.dumps(content, indent=1), file=out)


def _benchmark(result: Result) -> dict[str, object]:
    record, engine = result.record, result.case.engine
    seconds = np.concatenate(latencies(result.case)) / 1e3
    q1, median, q3 = np.percentile(seconds, [25, 50, 75])
    mean, deviation = seconds.mean(), seconds.std(ddof=1)
    beyond_deviation = int(np.sum(np.abs(seconds - mean) > deviation))
    within_fences = seconds[np.abs(seconds - (q1 + q3) / 2) <= 2 * (q3 - q1)]  # Tukey's, 1.5 IQR past the quartiles
    beyond_fences = len(seconds) - len(within_fences)
    group = f"{label(record)} {record.target} {record.precision} threads={record.threads} batch={record.batch}"
    return {
        "group": group,
        "name": f"{label(record)}[{engine}]",
        "fullname": f"{group} {record.input.digest[:8]}[{engine}]",
        "params": {"workload": label(record), "engine": engine},
        "param": engine,
        "extra_info": row(result),
        "options": {},
        "stats": {
            "min": seconds.min(),
            "max": seconds.max(),
            "mean": mean,
            "stddev": deviation,
            "median": median,
            "q1": q1,
            "q3": q3,
            "iqr": q3 - q1,
            "ld15iqr": within_fences.min(),
            "hd15iqr": within_fences.max(),
            "iqr_outliers": beyond_fences,
            "stddev_outliers": beyond_deviation,
            "outliers": f"{beyond_deviation};{beyond_fences}",
            "ops": 1 / mean,
            "total": seconds.sum(),
            "rounds": len(seconds),
            "iterations": 1,
            "data": seconds.tolist(),
        },
    }


WRITERS = {"csv": write_csv, "json": write_json, "pytest-benchmark": write_pytest_benchmark}
