"""Points for an application, and the answers that `infer` gives for them."""

import numpy as np

from sparsebench.common import agreement
from sparsebench.config.request import Request
from sparsebench.run.infer import one_pass

# Small enough that its dense layers take no time.
DETECTOR = {
    "extends": "centerpoint-detector",
    "voxels": {"range": [-4.8, -4.8, -5, 4.8, 4.8, 3]},
    "network": {"score_threshold": 0.01},
}


def street(count=3000, seed=0):
    """x, y, z and an intensity from 0 to 1. Many points share a voxel, and a few lie beyond DETECTOR's range."""
    random = np.random.default_rng(seed)
    return (random.uniform(-1, 1, (count, 4)) * [5, 5, 0.3, 0.5] + [0, 0, -1, 0.5]).astype(np.float32)


def inferred(project, workload, points, name="scan.bin", engine="reference", **flags):
    """What `sparsebench infer` makes of the points as a file: its outputs, and the task's decisions."""
    request = Request(scan=[str(project.write(name, points.tobytes()))], precision=["fp32"], **flags)
    done = one_pass(workload, engine, request, check=False)
    task = done.workload.task
    return done.outputs, task and agreement.decisions(task.kind, task.output, done.outputs, done.frame)
