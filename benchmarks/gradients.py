"""How far rounding alone moves a training step from the float64 one: the basis of a step's tolerances.

python benchmarks/gradients.py [SUITE [PRECISION...]]
"""

from __future__ import annotations

import sys

from loaded_worker import loaded_worker

from sparsebench.common.specs import ORACLE
from sparsebench.config.request import Request
from sparsebench.run.plan import make_plan


def main(suite: str = "quick", *precisions: str) -> None:
    print("workload  voxels  precision  outputs  worst row  worst gradient  worst layer alone")
    chosen = list(precisions) or ["fp32", "fp16"]
    for job in make_plan(Request(suite=suite, engine=[ORACLE], precision=chosen, train=True, frames=1, threads=1)).jobs:
        with loaded_worker(job.engines[0], job) as worker:
            step, alone = worker.timed_pass(0).parity, worker.check_layers(0).parity
        errors = step.rel_l2, step.worst_row, step.gradient, alone.rel_l2
        shown = ["-" if error is None else f"{error:.1e}" for error in errors]
        voxels = job.prepared().frames.facts.frames[0].voxels
        print(job.workload.name, voxels, job.precision, *shown, step.detail, alone.detail, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
