"""The reference engine's error in each precision, over the quick suite's frames: what the tolerances rest on.

python benchmarks/rounding.py
"""

from dataclasses import asdict

from sparsebench.run.measure import prepare

from sparsebench.common.parity import Parity, worst
from sparsebench.config.request import Request
from sparsebench.run.oracle import oracle_python
from sparsebench.run.plan import make_plan
from sparsebench.targets.workers import Worker

for job in make_plan(Request(engine=["reference"], precision=["fp32", "fp16", "bf16"], frames=2)).jobs:
    setup, (engine,) = prepare(job), job.engines
    frames, references = (list(map(str, paths)) for paths in (setup.frames.paths, setup.references.paths))
    with Worker(oracle_python(), engine, engine.task(job.target, job.precision, 1), job.workload.plugin) as worker:
        worker.receive()
        worker.call("load", network=asdict(setup.network))
        worker.call("open_frames", frames=frames, references=references, task=None)
        found = worst([Parity(**worker.call("timed_pass", frame=i)["parity"]) for i in range(len(frames))])
    print(
        f"{job.label}: relative L2 {found.rel_l2:.1e}, worst row {found.worst_row:.1e} {found.fault or ''}", flush=True
    )
