"""The main backbones. There is no YAML reader here, so networks.json repeats their workloads."""

import json
from pathlib import Path

from sparsebench.common.specs import NetworkSpec
from sparsebench.common.voxels import VoxelSpec

NETWORKS = json.loads(Path(__file__).with_name("networks.json").read_text())


def network_of(case, from_points=True):
    given = NETWORKS[case]
    return NetworkSpec(given["backbone"], given["options"], VoxelSpec(**given["voxels"]), from_points=from_points)
