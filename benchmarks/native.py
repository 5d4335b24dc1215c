"""The native engine against the fastest other engine that passes parity, on real scans, in one sparsebench run.

    python benchmarks/native.py DIRECTORY SUBMAP KITTI_SCAN NUSCENES_SWEEPS [INPUT KEYS OF THE SWEEPS, AS YAML]

It needs a quiet machine for about half an hour, and resumes from DIRECTORY.
"""

from __future__ import annotations

import csv
import io
import platform
import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

import yaml
from trials import Trials

OTHERS = ["reference", "spconv", "minkowski"]
# numpy sorts for it, and torch runs the dense layers, so they are held to AVX2 as well.
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
    "NPY_DISABLE_CPU_FEATURES": "AVX512F,AVX512CD,AVX512_SKX,AVX512_CLX,AVX512_CNL,AVX512_ICL",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


def lead(rows: dict[str, dict[str, str]], engine: str, column: str) -> tuple[float, str]:
    """The best other engine's figure over this engine's, and which that is."""
    best, name = min((float(rows[other][column]), other) for other in OTHERS if rows[other]["status"] == "ok")
    return best / float(rows[engine][column]), name


if __name__ == "__main__":
    trials = Trials(Path(sys.argv[1]))
    submap, kitti, sweeps = ({"scans": [str(Path(path).resolve())]} for path in sys.argv[2:5])
    sweeps |= yaml.safe_load("".join(sys.argv[5:]) or "{}")
    inputs = {
        "minkloc3d": submap,
        "minkunet34": kitti,
        "pillarnet18": sweeps,
        "pillarnet34": sweeps,
        "voxelnext": sweeps,
    }
    ours = ["native", "native-avx2"] if platform.machine() == "x86_64" else ["native"]
    trials.write("envs/native-avx2.yaml", {"extends": "native", "variables": AVX2})
    suite = {
        "engines": OTHERS + ours,
        "workloads": [{"extends": name, "input": dict(scan)} for name, scan in inputs.items()],
        "sweep": {"threads": [1, 2]},
        "schedule": {"looks": [2, 6], "budget_s": 45, "process_s": 0.5},
    }
    trials.write("workloads/suites/native.yaml", suite)
    trials.sparsebench("run", "native")

    jobs: dict[tuple[str, str], dict[str, dict[str, str]]] = defaultdict(dict)
    for row in csv.DictReader(io.StringIO(trials.sparsebench("export"))):
        jobs[row["threads"], row["workload"]][row["engine"]] = row
    for engine in ours:
        speeds = defaultdict(list)
        for (threads, workload), rows in sorted(jobs.items()):
            if rows[engine]["status"] != "ok":
                raise SystemExit(f"{engine} on {workload}: {rows[engine]['status']}")
            speed, maps, memory = (lead(rows, engine, c) for c in ("latency_ms", "kernel_map_ms", "peak_memory_mb"))
            speeds[threads].append(speed[0])
            print(
                f"{engine}, {threads} thread(s), {workload}: {float(rows[engine]['latency_ms']):,.1f} ms, "
                f"{speed[0]:.2f}x {speed[1]}; maps {maps[0]:.1f}x {maps[1]}; "
                f"memory {1 / memory[0]:.2f} of {memory[1]}'s"
            )
        for threads, ratios in speeds.items():
            print(f"{engine}, {threads} thread(s): geometric mean {geometric_mean(ratios):.2f}x")
