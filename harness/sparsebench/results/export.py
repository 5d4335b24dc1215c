"""Stored results as CSV, JSON, or a file for `pytest-benchmark compare`."""

from __future__ import annotations

import csv
import json
from typing import TextIO

import numpy as np

from sparsebench import __version__
from sparsebench.common.errors import InputError
from sparsebench.common.records import Record
from sparsebench.results.analysis.newest import newest_results
from sparsebench.results.analysis.questions import label, swept_parameter, typical_voxels
from sparsebench.results.analysis.results import FrameResult, Result, TiledResult, frame_results, latencies, voxelise_ms
from sparsebench.results.analysis.standings import Ranked, ranking, with_ranks
from sparsebench.results.tiled_records import AnyRecord

TASK_SCORES = ("label_agreement", "miou", "descriptor_cosine", "neighbour_agreement", "recall_at_1", "box_agreement")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def row(result: Result) -> dict[str, object]:
    """The same columns for every result. What its kind of job does not measure is None."""
    record, case = result.record, result.case
    frames = result if isinstance(result, FrameResult) else None
    tiled = result if isinstance(result, TiledResult) else None
    ranked = result if isinstance(result, Ranked) else None
    memory, sustained = (ranked.case.memory, ranked.case.sustained) if ranked else (None, None)
    tiled_memory = tiled.case.memory if tiled else None
    telemetry = frames.case.telemetry if frames else None
    waiting_share = frames.case.waiting_share if frames else None
    return {
        "workload": record.workload.name,
        "engine": case.engine,
        "status": case.status,
        "latency_ms": ranked and ranked.latency_ms.estimate,
        "kernel_map_ms": ranked and ranked.kernel_map_ms,
        "peak_memory_mb": memory and memory.peak_mb,
        "parity_rel_l2": case.parity and case.parity.rel_l2,
        "parity_worst_row": case.parity and case.parity.worst_row,
        "parity_gradient": case.parity and case.parity.gradient,
        "latency_low_ms": ranked and ranked.latency_ms.low,
        "latency_high_ms": ranked and ranked.latency_ms.high,
        "p90_ms": ranked and ranked.p90_ms,
        "p99_ms": ranked and ranked.p99_ms,
        "rank": ranked and ranked.rank,
        "speedup": ranked and ranked.speedup.estimate,
        "speedup_low": ranked and ranked.speedup.low,
        "speedup_high": ranked and ranked.speedup.high,
        "baseline": ranked and ranked.baseline,
        "passes": ranked and ranked.passes,
        "processes": frames and len(frames.case.processes),
        "first_call_ms": ranked and ranked.first_call_ms,
        "tuning_ms": ranked and ranked.tuning_ms,
        "voxelise_ms": frames and voxelise_ms(frames.record),
        "kernel_maps": frames and frames.case.kernel_maps,
        "weights_mb": memory and memory.weights_mb,
        "process_memory_mb": tiled_memory.worker_mb if tiled_memory else memory and memory.process_mb,
        "growth_mb_per_frame": memory and memory.growth_mb_per_frame,
        "torch_peak_mb": memory and memory.torch_peak_mb,
        "device_memory_mb": tiled_memory.device_mb if tiled_memory else memory and memory.device_mb,
        "energy_mj": ranked and ranked.energy_mj,
        "throttled": telemetry and " ".join(telemetry.throttled),
        "contended": case.contended if waiting_share is not None else telemetry and telemetry.contended,
        "sustained_frames": sustained and len(sustained.samples_ms),
        "missed_deadlines": sustained and sustained.missed_deadlines,
        **{name: frames and frames.case.task.get(name) for name in TASK_SCORES},
        "engine_version": result.version,
        "torch": case.stack and case.stack.torch,
        "training": record.workload.training,
        "precision": record.precision,
        "threads": record.threads,
        "batch": frames and frames.record.batch,
        "sweep": swept_parameter(record),
        "frames": frames and len(frames.record.input.frames),
        "voxels": frames and typical_voxels(frames.record),
        "input": record.input.frames[0].samples[0] if isinstance(record, Record) else record.map.name,
        "weights": record.workload.weights or "seeded",
        "parameters": frames and frames.record.workload.parameters,
        "target": record.target,
        "host": record.host.name,
        "device": record.host.hardware.name,
        "power_mode": record.host.hardware.power_mode,
        "created": record.created.isoformat(timespec="seconds"),
        "run": record.run,
        "reason": case.reason,
        "kind": "tiles" if tiled else "frames",
        "points_per_s": tiled and tiled.record.points_per_s(tiled.case),
        "network_s": tiled and tiled.case.seconds.get("network"),
        "total_memory_mb": tiled_memory and tiled_memory.total_mb,
        "untiled_agreement": tiled and tiled.case.agreement,
        "points": tiled and tiled.record.map.points,
        "tiles": tiled and tiled.record.map.tiles,
        "tiles_checked": tiled and case.parity and case.parity.passes,
        **{name: tiled and getattr(record, name) for name in ("voxel_m", "tile_m", "halo_m", "local_xy")},
        "int8_rel_l2": frames and frames.case.int8 and frames.case.int8.rel_l2,
    }


def write_csv(records: list[AnyRecord], out: TextIO) -> None:
    def as_text(value: object) -> object:
        """A spreadsheet would run a name such as =cmd() as a formula."""
        return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_STARTS) else value

    rows = [row(result) for record in records for result in with_ranks(record)]
    writer = csv.writer(out)
    writer.writerow(rows[0])
    writer.writerows(map(as_text, one.values()) for one in rows)


def write_json(records: list[AnyRecord], out: TextIO) -> None:
    found = [result for record in records for result in with_ranks(record)]
    rows = [row(one) | {"samples_ms": latencies(one.case) if isinstance(one, Ranked) else None} for one in found]
    print(json.dumps(rows, indent=1), file=out)


def write_pytest_benchmark(records: list[AnyRecord], out: TextIO) -> None:
    """The newest result of each case that passed parity: that tool has no place for a failure or a history."""
    newest = newest_results(frame_results(records))
    if not newest:
        raise InputError("these results are of tiled maps, which have no samples for pytest-benchmark; use csv or json")
    passed = [one for result in newest for one in ranking(result.record) if one.case is result.case]
    benchmarks = {entry["fullname"]: entry for entry in map(_benchmark, passed)}
    content = {
        "machine_info": {"node": records[-1].host.name},
        "commit_info": {},
        "benchmarks": list(benchmarks.values()),
        "datetime": records[-1].created.isoformat(),
        "version": __version__,
    }
    print(json.dumps(content, indent=1), file=out)


def _benchmark(result: Ranked) -> dict[str, object]:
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
