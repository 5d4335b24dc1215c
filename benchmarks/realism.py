"""Whether simulated frames rank engines as real ones do: MinkowskiEngine's time over spconv's, on both.

    python benchmarks/realism.py DIRECTORY SCANS

SCANS is a folder with the real scans named below. Both engines hold both kinds of frame and take turns on
one core, so that neither the host's drift nor a process's luck favours one kind.
"""

from __future__ import annotations

import functools
import os
import random
import statistics
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from loaded_worker import loaded_worker
from trials import Trials

from sparsebench.config.request import Request
from sparsebench.run.plan import make_plan
from sparsebench.station import machine
from sparsebench.station.resources import QuietCore

TURNS = 8
# Simulator preset: a workload, a real scan of that kind, and how to read it.
CASES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "submap": ("minkloc3d", "oxford_104_4096_derived.bin", {}),
    "street32": ("voxelnext", "nuscenes_n015_sweep.pcd.bin", {}),
    "street32x10": ("pillarnet18", "nuscenes_10sweeps_float16.bin", {"columns": 5, "dtype": "float16"}),
    "street64": ("minkunet34", "kitti_drive_000000.bin", {}),
}


def ratios(preset: str, scan: Path, reading: dict[str, Any]) -> dict[str, Any]:
    common: dict[str, Any] = {"suite": "full", "workload": [preset], "engine": ["spconv", "minkowski"]}
    requests = Request(frames=2, **common), Request(scan=[str(scan)], **reading, **common)
    simulated, real = (make_plan(request).jobs[0] for request in requests)
    found = {"simulated": [], "real": []}
    with machine.locked(exclusive=True), ExitStack() as stack:
        workers = [stack.enter_context(loaded_worker(engine, simulated, real)) for engine in real.engines]
        for worker in workers:
            worker.warm_up(tuning_folder=".")
        core = QuietCore()()
        for worker in workers:
            worker.pin(core)
        for turn in range(TURNS):
            for kind, frame in random.sample([("simulated", turn % 2), ("real", 2)], 2):
                passes = {side: workers[side].timed_pass(frame) for side in random.sample([0, 1], 2)}
                if faults := [one.parity for one in passes.values() if one.parity.fault]:
                    raise SystemExit(faults)
                found[kind].append(passes[1].ms / passes[0].ms)
    return found


if __name__ == "__main__":
    trials, scans = Trials(Path(sys.argv[1])), Path(sys.argv[2]).resolve()
    os.chdir(trials.directory)
    for preset, (workload, scan, reading) in CASES.items():
        trials.write(f"workloads/{preset}.yaml", {"extends": workload, "input": {"simulate": preset}})
        found = trials.once(f"realism-{preset}", functools.partial(ratios, preset, scans / scan, reading))
        simulated, real = statistics.median(found["simulated"]), statistics.median(found["real"])
        print(f"{preset} ({workload}): {simulated:.3f} simulated, {real:.3f} real: {simulated / real - 1:+.1%}")
