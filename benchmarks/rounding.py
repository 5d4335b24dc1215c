"""The reference engine's error in each precision, over the quick suite's frames: what the tolerances rest on.

python benchmarks/rounding.py [SUITE]
"""

import sys

from loaded_worker import loaded_worker

from sparsebench.common.parity import worst
from sparsebench.common.specs import ORACLE
from sparsebench.config.request import Request
from sparsebench.run.plan import make_plan


def main(suite: str = "quick") -> None:
    request = Request(suite=suite, engine=[ORACLE], precision=["fp32", "fp16", "bf16"], frames=2, threads=1)
    for job in make_plan(request).jobs:
        with loaded_worker(job.engines[0], job) as worker:
            found = worst([worker.timed_pass(frame).parity for frame in range(len(job.source.frames))])
        errors = f"relative L2 {found.rel_l2:.1e}, worst row {found.worst_row:.1e}"
        print(f"{job.label}: {errors} {found.fault or ''}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
