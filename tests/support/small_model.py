"""A user's model on spconv that can be made to wait between its two convolutions."""

import numpy as np

SOURCE = """
import os
import time

import spconv.pytorch as spconv
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = spconv.SparseSequential(spconv.SubMConv3d(4, 8, 3, bias=False, indice_key="a"), nn.ReLU())
        self.down = spconv.SparseConv3d(8, 8, 3, stride=2, bias=False)
        self.head = nn.Linear(8, 3, bias=False)

    def forward(self, x):
        x = self.stem(x)
        x = x.replace_feature(x.features.tanh())
        time.sleep(float(os.environ.get("NAP", {nap})))
        x = self.down(x)
        return x.replace_feature(self.head(x.features))
"""
WORKLOAD = {
    "model": "code/net.py:Net",
    "sources": "code",
    "voxels": {"size": 0.4, "features": ["x", "y", "z", "intensity"], "origin": "lowest"},
    "input": {"simulate": "street64", "max_points": 1500},
}


def small_model(project, nap_s=0):
    """As the workload `small`."""
    project.write("code/net.py", SOURCE.format(nap=nap_s))
    project.write("workloads/small.yaml", WORKLOAD)


def small_weights(project, name, seed):
    shapes = {"stem.0.weight": (8, 3, 3, 3, 4), "down.weight": (8, 3, 3, 3, 8), "head.weight": (3, 8)}
    random = np.random.default_rng(seed)
    np.savez(project.path / name, **{key: random.normal(0, 0.05, shape).astype("f") for key, shape in shapes.items()})
