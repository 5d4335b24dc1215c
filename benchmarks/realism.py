"""Whether simulated frames rank engines as real ones do: MinkowskiEngine's time over spconv's, on both.

    python benchmarks/realism.py DIRECTORY SCANS

SCANS is a folder with the real scans named below.
"""

from __future__ import annotations

import functools
import json
import sys
from pathlib import Path

from trials import Trials

# Simulator preset: a workload, a real scan of that kind, and the flags that it needs.
CASES = {
    "submap": ("minkloc3d", "oxford_104_4096_derived.bin", ()),
    "street32": ("voxelnext", "nuscenes_n015_sweep.pcd.bin", ()),
    "street32x10": ("pillarnet18", "nuscenes_10sweeps_float16.bin", ("--columns", 5, "--dtype", "float16")),
    "street64": ("minkunet34", "kitti_drive_000000.bin", ()),
}

if __name__ == "__main__":
    trials, scans = Trials(Path(sys.argv[1])), Path(sys.argv[2]).resolve()
    trials.write(
        "workloads/suites/pair.yaml",
        {"extends": "full", "engines": ["spconv", "minkowski"], "schedule": {"looks": [3]}},
    )

    def measure(*flags: object) -> dict[str, object]:
        trials.sparsebench("run", "pair", *flags)
        spconv, minkowski = json.loads(trials.sparsebench("export", "--format", "json"))[-2:]
        return {"ratio": 1 / minkowski["speedup"], "voxels": spconv["voxels"], "ms": spconv["latency_ms"]}

    for preset, (workload, scan, flags) in CASES.items():
        name = f"{workload}-{preset}"
        trials.write(f"workloads/{name}.yaml", {"extends": workload, "input": {"simulate": preset}})
        simulated = trials.once(f"simulated-{preset}", functools.partial(measure, "--workload", name, "--frames", 2))
        real = trials.once(
            f"real-{preset}", functools.partial(measure, "--workload", name, "--scan", scans / scan, *flags)
        )
        print(
            f"{preset} ({workload}): {simulated['ratio']:.3f} on {simulated['voxels']:,} simulated voxels, "
            f"{real['ratio']:.3f} on {real['voxels']:,} real ones: {simulated['ratio'] / real['ratio'] - 1:+.1%}"
        )
