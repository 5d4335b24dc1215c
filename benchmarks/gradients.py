"""How far rounding alone moves a training step from the float64 one: the basis of a step's tolerances.

python benchmarks/gradients.py [SUITE [PRECISION...]]
"""

from __future__ import annotations

import sys
from dataclasses import asdict

from sparsebench.run.measure import prepare

from sparsebench.common.specs import ORACLE, EngineSpec
from sparsebench.config.engine import load_engine
from sparsebench.config.request import Request
from sparsebench.run.oracle import oracle_python
from sparsebench.run.plan import make_plan
from sparsebench.targets.workers import Worker


def main(suite: str = "quick", *precisions: str) -> None:
    print("workload  voxels  precision  outputs  worst row  worst gradient  worst layer alone")
    for job in make_plan(Request(suite=suite, train=True, frames=1)).jobs:
        setup = prepare(job)
        files = {"frames": list(map(str, setup.frames.paths)), "references": list(map(str, setup.references.paths))}
        for precision in precisions or ("fp32", "fp16"):
            task = EngineSpec(ORACLE, precision=precision)
            with Worker(oracle_python(), load_engine(ORACLE, job.target), task, job.workload.plugin) as worker:
                worker.receive()
                worker.call("load", network=asdict(setup.network))
                worker.call("open_frames", task=None, **files)
                step, alone = worker.call("timed_pass", frame=0)["parity"], worker.call("check_layers", frame=0)
            errors = step["rel_l2"], step["worst_row"], step["gradient"], alone["rel_l2"]
            shown = ["-" if error is None else f"{error:.1e}" for error in errors]
            faults = step["detail"], alone["detail"]
            print(job.workload.name, setup.frames.facts.frames[0].voxels, precision, *shown, *faults, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
