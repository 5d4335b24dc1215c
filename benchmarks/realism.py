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

from sparsebench.run.measure import prepare
from trials import Trials

from sparsebench import host
from sparsebench.config.request import Request
from sparsebench.run.plan import make_plan
from sparsebench.station.resources import QuietCore
from sparsebench.targets.builds import ensure_python
from sparsebench.targets.workers import Worker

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
    simulated, real = (prepare(make_plan(request).jobs[0]) for request in requests)
    job, found = real.job, {"simulated": [], "real": []}
    with host.machine(exclusive=True), ExitStack() as stack:
        workers = []
        for engine in job.engines:
            task = engine.task(job.target, job.precision, job.threads)
            worker = stack.enter_context(Worker(ensure_python(engine, job.target), engine, task, job.workload.plugin))
            worker.receive()
            worker.call("load", network=vars(real.network))
            frames, references = (
                simulated.frames.paths + real.frames.paths,
                simulated.references.paths + real.references.paths,
            )
            worker.call("open_frames", frames=list(map(str, frames)), references=list(map(str, references)), task=None)
            worker.call("warm_up")
            workers.append(worker)
        core = QuietCore()()
        for worker in workers:
            worker.pin(core)
        for turn in range(TURNS):
            for kind, frame in random.sample([("simulated", turn % 2), ("real", 2)], 2):
                passes = {worker: worker.call("timed_pass", frame=frame) for worker in random.sample(workers, 2)}
                if faults := [one["parity"] for one in passes.values() if one["parity"]["fault"]]:
                    raise SystemExit(faults)
                found[kind].append(passes[workers[1]]["ms"] / passes[workers[0]]["ms"])
    return found


if __name__ == "__main__":
    trials, scans = Trials(Path(sys.argv[1])), Path(sys.argv[2]).resolve()
    os.chdir(trials.directory)
    for preset, (workload, scan, reading) in CASES.items():
        trials.write(f"workloads/{preset}.yaml", {"extends": workload, "input": {"simulate": preset}})
        found = trials.once(f"realism-{preset}", functools.partial(ratios, preset, scans / scan, reading))
        simulated, real = statistics.median(found["simulated"]), statistics.median(found["real"])
        print(f"{preset} ({workload}): {simulated:.3f} simulated, {real:.3f} real: {simulated / real - 1:+.1%}")
