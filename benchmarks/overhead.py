"""What the adapters cost: their time over that of networks written directly in their engines.

python benchmarks/overhead.py DIRECTORY
"""

from __future__ import annotations

import functools
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from trials import HERE, Trials

from sparsebench.common import channel
from sparsebench.config.engine import Engine
from sparsebench.config.request import Request
from sparsebench.inputs.frames import ensure_frames
from sparsebench.results.analysis import stats
from sparsebench.run.frame_job import FrameJob
from sparsebench.run.oracle import network_spec
from sparsebench.run.plan import make_plan
from sparsebench.station import machine

PROCESSES, SECONDS = 4, 5


def one_process(job: FrameJob, engine: Engine) -> dict[str, Any]:
    case = {
        "adapter": engine.adapter,
        "workload": job.workload.name,
        "network": network_spec(job.workload, None),
        "frames": list(map(str, ensure_frames(job.workload, job.source).paths)),
        "seconds": SECONDS,
    }
    worker = job.setup(engine).worker_spec(job.workload.plugin, str)
    variables = {"PYTHONPATH": worker.code, "OMP_NUM_THREADS": "1"}
    command = [worker.interpreter.python, "-P", HERE / "direct_models.py", channel.encode(case)]
    with machine.locked(exclusive=True):
        done = subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


if __name__ == "__main__":
    trials = Trials(Path(sys.argv[1]))
    # The quick suite's small frames are the hard case: a fixed cost per layer weighs most there.
    for job in make_plan(Request(workload=["minkloc3d", "minkunet34"], engine=["spconv", "minkowski"])).jobs:
        for engine in job.engines:
            name, trial = f"overhead-{job.label}-{engine.name}", functools.partial(one_process, job, engine)
            found = [trials.once(f"{name}-{i}", trial) for i in range(PROCESSES)]
            ratio = stats.paired_ratio([one["adapter"] for one in found], [one["direct"] for one in found], 0.05)
            print(f"{job.label} on {engine.name}: {ratio.estimate:.3f} ({ratio.low:.3f} to {ratio.high:.3f})")
