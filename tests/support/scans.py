"""A small scan, and what a network gets of it."""

import numpy as np

from sparsebench.config.request import Request
from sparsebench.config.workload import load_workload
from sparsebench.inputs.frames import voxelise_sample
from sparsebench.inputs.source import find_source
from sparsebench.run.plan import with_flags

RANDOM = np.random.default_rng(0)
COUNT = 400
XYZ = (RANDOM.uniform(-1, 1, (COUNT, 3)) * [20, 10, 1] + [25, 0, -1]).astype(np.float32)
FRACTIONS = RANDOM.integers(0, 100, COUNT).astype(np.float32) / 100
BYTES = RANDOM.integers(0, 256, COUNT).astype(np.float32)
BRIGHT = np.where(np.arange(COUNT) == 7, 33_000, RANDOM.exponential(0.4, COUNT)).astype(np.float32)
RINGS = np.arange(COUNT) % 32


def save(here, name, *columns, xyz=XYZ):
    table = np.column_stack([xyz, *columns]).astype(np.float32)
    path = here.write(name, table.tobytes())
    if path.suffix == ".npy":
        np.save(path, table)
    return name


def workload(trained_on, features=("intensity",), source=None, **flags):
    entry = {"extends": "minkunet34", "voxels": {"features": list(features)}}
    entry["input"] = {"dataset": trained_on, **(source or {})}
    return with_flags(load_workload(entry), Request(**flags))


def frames(*arguments, **flags):
    """The points of each frame, as the network gets them."""
    chosen = workload(*arguments, **flags)
    return [voxelise_sample(sample, chosen)[0] for sample in find_source(chosen, 100, 1).samples]


def feats(*arguments, **flags):
    return frames(*arguments, **flags)[-1].feats.squeeze()


def close(ours, expected):
    np.testing.assert_allclose(ours, expected, rtol=1e-6, atol=1e-6)
