"""Detectors and the other later networks, from points to a report."""

import numpy as np
import pytest

from sparsebench.common.errors import InputError
from sparsebench.common.voxels import voxelise
from sparsebench.config.request import Request
from sparsebench.config.workload import load_workload
from sparsebench.inputs.points import prepare
from sparsebench.run.plan import make_plan
from sparsebench.scans.cloud import Cloud
from support.engines import slow_engine

NEAR = {"voxels": {"size": [0.2, 0.2, 0.2], "range": [-8, -8, -5, 8, 8, 3]}, "input": {"simulate": "street32"}}
FEW = {"input": {"max_points": 1500}}


@pytest.mark.slow
def test_a_detector_has_box_agreement_and_time_by_part_at_each_range(project):
    detector = {"extends": "voxelnext-detector", "network": {"widths": [8] * 5, "score_threshold": 0.05}, **NEAR}
    project.write(
        "workloads/suites/near.yaml",
        {"extends": "brief", "workloads": [detector], "frames": 1, "sweep": {"range": [6.4, 12]}},
    )
    project.run(suite="near", engines=["spconv"])

    near, far = sorted(project.records(), key=lambda record: record.sweep)
    assert list(far.workload.voxels["range"]) == [-12, -12, -5, 12, 12, 3]
    assert near.input.frames[0].voxels < far.input.frames[0].voxels
    (case,) = far.cases
    assert case.task["oracle_boxes"] > 10 and case.task["box_agreement"] > 0.98
    parts = case.processes[0].part_ms
    assert list(parts) == ["Sparse backbone", "Head", "Decoding"] and min(parts.values()) > 0
    page = (project.path / "reports" / "report.md").read_text()
    assert all(text in page for text in ("Decoding ms", "Box agreement", "figures/parts", "range=12"))


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["spconv", "native", slow_engine("minkowski")])
def test_every_later_network_passes_parity_from_points(project, engine):
    pillars = {**NEAR, "voxels": {**NEAR["voxels"], "size": [0.2, 0.2, 8]}}
    workloads = [
        *({"extends": name, "network": {"width": 0.25}, **FEW} for name in ("minkunet34v2", "spvcnn-w16")),
        {"extends": "minkunet4d", **FEW},
        {"extends": "pillarnet-vgg-detector", **pillars},
        {"extends": "centerpoint-detector", **NEAR},
    ]
    project.write("workloads/suites/later.yaml", {"extends": "brief", "workloads": workloads, "frames": 1, "batch": 2})
    project.run(suite="later", engines=[engine])
    assert [(row["status"], row["reason"]) for row in project.rows()] == [("ok", "")] * len(workloads)


def test_a_range_sweep_needs_a_workload_with_a_range():
    with pytest.raises(InputError, match=r"minkunet34 has no voxels\.range"):
        make_plan(Request(suite="range", workload=["minkunet34"]))


def test_the_time_axis_counts_sweeps_from_the_oldest():
    workload = load_workload("minkunet4d")
    lags = np.array([0, 0.099, 0.101, 0.2], np.float32)
    points = prepare(Cloud(np.full((4, 3), 0.2), {"time_lag": lags}), workload)
    coords = voxelise(points.xyz, points.feats, workload.voxels).frame.coords
    assert coords.tolist() == [[0, 1, 1, 1, sweep] for sweep in (2, 1, 0)]
    with pytest.raises(InputError, match="are they seconds"):
        prepare(Cloud(np.zeros((4, 3)), {"time_lag": lags * 1e6}), workload)
