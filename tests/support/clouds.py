"""Points for an application, and the answers that `infer` and deployed packages give for them."""

import os
import subprocess
import textwrap

import numpy as np

from sparsebench.common import agreement
from sparsebench.config.engine import load_engine
from sparsebench.config.request import Request
from sparsebench.config.target import load_target
from sparsebench.run.infer import one_pass
from sparsebench.targets.builds import ensure_python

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
    task = done.workload.task and done.workload.task.among(done.outputs)
    return done.outputs, task and agreement.decisions(task.kind, task.output, done.outputs, done.frame)


def elsewhere(python, folder, *arguments, code=0, env=None, before=()):
    """In an interpreter that has no sparsebench."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "SPARSEBENCH"))}
    command = [*before, python, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=variables | (env or {}), capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout


def answer_of(python, folder, package, points, part, **options):
    np.save(folder / "points.npy", points)
    code = f"""
        import importlib.util, numpy as np, {package}
        assert importlib.util.find_spec("sparsebench") is None
        np.save("answer.npy", {package}.load()(np.load("points.npy"))[{part!r}])
        """
    elsewhere(python, folder, "-c", textwrap.dedent(code), **options)
    return np.load(folder / "answer.npy")


def engine_python(name):
    cpu = load_target("cpu")
    return ensure_python(load_engine(name, cpu), cpu)
