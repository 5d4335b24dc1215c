"""Decoding: overlaps, selection, and agreement between two sets of boxes."""

import math
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
import torch
from scipy.spatial import ConvexHull, HalfspaceIntersection

from sparsebench.common import agreement
from sparsebench.common.errors import InputError
from sparsebench.common.parity import TOLERANCES, compare
from sparsebench.common.specs import PLUGIN_PACKAGE, NetworkSpec
from sparsebench.common.voxels import VoxelSpec
from sparsebench.config.workload import load_workload
from sparsebench.worker.model.plugins import build_backbone

decoding = import_module(f"{PLUGIN_PACKAGE}.workloads.boxes")
METRE_CELLS = VoxelSpec((0.125, 0.125, 1), ("one",), (0, 0, -5, 40, 40, 3), "zyx")


def box(x=0, y=0, length=4, width=2, heading=0, score=0.5, label=0, sample=0):
    return [sample, label, score, x, y, 0, length, width, 1.5, heading, 0, 0]


def iou(first, second):
    return decoding.bev_iou(torch.tensor([first]).float(), torch.tensor([second]).float()).item()


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (box(), 1),
        (box(heading=math.pi), 1),
        (box(x=2), 1 / 3),  # two sides lie on the same lines
        (box(x=4), 0),  # they touch
        (box(x=9, y=9), 0),
        (box(heading=math.pi / 2), 1 / 3),
        (box(length=1, width=1, heading=0.3), 1 / 8),
        (box(length=40, width=20, heading=1), 1 / 100),
    ],
)
def test_overlap_where_edges_coincide_touch_or_never_meet(other, expected):
    assert [iou(box(), other), iou(other, box())] == pytest.approx([expected] * 2, abs=1e-5)


def test_overlap_equals_that_of_the_boxes_half_planes():
    def half_planes(one):
        x, y, _, length, width, _, heading = one[3:10]
        angles = heading + np.arange(4) * np.pi / 2
        normals = np.column_stack([np.cos(angles), np.sin(angles)])
        return np.column_stack([normals, -normals @ (x, y) - np.array([length, width] * 2) / 2])

    for row in np.random.default_rng(0).uniform([-0.3, -0.3, 1, 1, -4], [0.3, 0.3, 6, 3, 4], (100, 2, 5)):
        pair = [box(*(values + np.array([150, -80, 0, 0, 0]))) for values in row]
        corners = HalfspaceIntersection(np.vstack([*map(half_planes, pair)]), np.array([150.0, -80])).intersections
        shared = ConvexHull(corners).volume
        assert iou(*pair) == pytest.approx(shared / (row[:, 2:4].prod(axis=1).sum() - shared), abs=1e-4)


def decode(decoder, candidates, batch=1):
    """Each candidate is a sample, a cell, a class, a score and an offset in x. Its box is 4 x 2 m."""
    coords = torch.tensor([(sample, y, x) for sample, (x, y), *_ in candidates]).reshape(-1, 3)
    heatmap, regression = torch.full((len(coords), 2), -9.0), torch.zeros((len(coords), 8))
    regression[:, 3:7] = torch.tensor([math.log(4), math.log(2), 0, 1])
    for row, (*_, label, score, offset) in enumerate(candidates):
        heatmap[row, label], regression[row, 0] = math.log(score / (1 - score)), offset
    boxes = decoder.sparse(coords, heatmap, regression, batch)
    assert boxes.shape[1] == len(agreement.BOX)
    return [(int(one[0]), int(one[1]), round(one[2], 2), round(one[3], 2)) for one in boxes.tolist()]


def test_nms_drops_what_a_survivor_overlaps_and_what_is_weak_or_out_of_range():
    candidates = [
        (0, (10, 5), 0, 0.9, 0),
        (0, (12, 5), 1, 0.8, 0),  # suppressed, though of the group's other class
        (0, (14, 5), 1, 0.7, 0),  # overlaps only a suppressed box
        (0, (30, 5), 0, 0.09, 0),
        (0, (39, 9), 0, 0.95, 9),
        (2, (12, 5), 0, 0.6, 0),
    ]
    found = decode(decoding.Decoder(METRE_CELLS, [2], False, 0.1), candidates, batch=3)
    assert found == [(0, 0, 0.9, 10), (0, 1, 0.7, 14), (2, 0, 0.6, 12)]


def test_a_max_pool_keeps_each_classs_local_maxima_by_site_or_by_predicted_centre():
    candidates = [
        (0, (10, 5), 0, 0.9, 0),
        (0, (11, 5), 0, 0.8, 0),
        (0, (12, 5), 0, 0.7, 0),  # unlike NMS, a loser still beats it
        (0, (10, 6), 1, 0.6, 0),
        (0, (20, 5), 0, 0.5, -9.9),
    ]
    by_site, by_centre = (decoding.PoolingDecoder(METRE_CELLS, [2], False, 0.1, [p]) for p in ((None, 3), (0.1, 5)))
    assert [score for _, _, score, _ in decode(by_site, candidates)] == [0.9, 0.6, 0.5]
    assert [score for _, _, score, _ in decode(by_centre, candidates)] == [0.9, 0.8, 0.7, 0.6]
    assert decode(by_centre, []) == decode(by_site, [(0, (1, 1), 0, 0.05, 0)]) == []


def test_a_tipped_selection_lowers_agreement_and_is_no_mismatch():
    oracle = {"heatmap": np.ones((1, 1, 2, 2)), "objects.boxes": np.array([box(), box(x=20), box(x=30)])}
    ours = {"heatmap": oracle["heatmap"] + 1e-7, "objects.boxes": np.array([box(x=20.01), box()])}
    assert compare(ours, oracle, TOLERANCES["fp32"]).fault is None
    assert compare({**oracle, "heatmap": oracle["heatmap"] * 1.01}, oracle, TOLERANCES["fp32"]).fault == "values"
    scores = agreement.detection([ours["objects.boxes"]], [oracle["objects.boxes"]])
    assert scores == pytest.approx({"box_agreement": 0.8, "centre_error_m": 0.01, "oracle_boxes": 3})


@pytest.mark.parametrize(
    "change", [{"x": 0.3}, {"length": 4.5}, {"heading": math.pi}, {"score": 0.6}, {"label": 1}, {"sample": 1}]
)
def test_a_box_that_differs_in_any_way_does_not_agree(change):
    assert agreement.detection([np.array([box(**change)])], [np.array([box()])])["box_agreement"] == 0


def test_a_box_agrees_once_in_its_own_frame_and_no_boxes_are_no_evidence():
    one, none = np.array([box(heading=3.13)]), np.zeros((0, 12))
    assert agreement.detection([np.array([box(heading=-3.13)] * 2)], [one])["box_agreement"] == pytest.approx(2 / 3)
    assert agreement.detection([one, none], [none, one])["box_agreement"] == 0
    assert agreement.detection([none], [none]) == {"oracle_boxes": 0}


@pytest.mark.parametrize(
    ("name", "options", "voxels", "message"),
    [
        ("voxelnext", {"groups": [3]}, {}, "pools needs a pair for each group"),
        ("voxelnext", {"groups": [3], "pools": [[0.1, 4]]}, {}, "an odd kernel"),
        ("centerpoint", {"groups": []}, {}, "groups needs"),
        ("centerpoint", {"width": 3}, {}, "unexpected keyword argument 'width'"),
        ("centerpoint", {}, {"range": None}, "need a range"),
        ("centerpoint", {}, {"size": (0.1, 0.1, 2)}, "nothing of the grid's height"),
        ("pillarnet18", {"score_threshold": 10}, {}, "between 0 and 1"),
    ],
)
def test_a_detector_that_cannot_be_built_says_why(name, options, voxels, message):
    workload = load_workload(f"{name}-detector")
    with pytest.raises(InputError, match=message):
        build_backbone(NetworkSpec(workload.backbone, options, replace(workload.voxels, **voxels)))
