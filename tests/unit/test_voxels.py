from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparsebench.common.errors import InputError
from sparsebench.common.voxels import VoxelSpec, voxelise
from sparsebench.config.workload import load_workload
from sparsebench.inputs.points import prepare
from sparsebench.scans.readers import read_scan
from support.paths import SCANS, needs_scans

SPEC = VoxelSpec((0.5, 0.25, 1.0), ("a", "b"), (-1, -1, -1, 1, 1, 1), "zyx")


def one_at_a_time(xyz, feats, spec):
    """A detector's voxeliser, as a loop."""
    voxels = {}
    for point, row in zip(xyz, feats, strict=True):
        if spec.range and not all(-1 <= value < 1 for value in point):
            continue
        cell = tuple(np.floor((point + bool(spec.range)) / spec.size).astype(int)[::-1])
        if cell in voxels or len(voxels) < (spec.max_voxels or np.inf):
            voxels.setdefault(cell, []).append(row)
    cap = 1 if spec.pooling == "first" else spec.max_points_per_voxel
    return [[0, *cell] for cell in voxels], [np.mean(rows[:cap], axis=0) for rows in voxels.values()]


@settings(deadline=None, max_examples=60)
@given(
    seed=st.integers(0, 999),
    changes=st.fixed_dictionaries(
        {
            "range": st.sampled_from([None, SPEC.range]),
            "pooling": st.sampled_from(["mean", "first"]),
            "max_points_per_voxel": st.none() | st.integers(1, 4),
            "max_voxels": st.none() | st.integers(1, 80),
        }
    ),
)
def test_sites_come_in_the_scans_order_with_the_caps_of_a_detectors_voxeliser(seed, changes):
    random, spec = np.random.default_rng(seed), replace(SPEC, **changes)
    xyz, feats = random.uniform(-1.2, 1.2, (200, 3)).round(1), random.normal(size=(200, 2)).astype(np.float32)
    frame = voxelise(xyz, feats, spec).frame
    coords, means = one_at_a_time(xyz, feats, spec)
    assert frame.coords.tolist() == coords
    np.testing.assert_allclose(frame.feats, means, atol=1e-6)


def test_a_grid_too_large_for_packed_keys_gives_the_same_grouping():
    xyz = np.random.default_rng(0).choice([-190_000.0, 0, 190_000], (500, 3))
    spec = VoxelSpec((1, 1, 1), ("a",), axes="zyx")
    assert voxelise(xyz, xyz[:, :1], spec).frame.coords.tolist() == one_at_a_time(xyz, xyz[:, :1], spec)[0]


def test_no_points_in_range_shows_both_boxes():
    with pytest.raises(InputError, match=r"span x 5 to 7, y 0 to 1, z 2 to 3 .* range is x -1 to 1, y -1 to 1"):
        voxelise(np.array([[5.0, 0, 2], [7, 1, 3]]), np.ones((2, 2)), SPEC)


def test_a_cloud_in_millimetres_is_refused_with_the_limit():
    with pytest.raises(InputError, match="past the limit of 1,048,576 per axis"):
        voxelise(np.array([[-80e3, 0, 0], [80e3, 0, 0]]), np.ones((2, 1)), VoxelSpec((0.05,) * 3, ("a",)))


@needs_scans
@pytest.mark.parametrize(
    ("scan", "workload", "voxels", "shape"),
    [
        ("kitti_drive_000000.bin", "minkunet34", 91_767, None),
        ("nuscenes_n015_sweep.pcd.bin", "voxelnext", 17_509, [41, 1440, 1440]),
        ("nuscenes_n015_sweep.pcd.bin", "pillarnet18", 15_163, [1440, 1440]),
        ("oxford_104_4096_derived.bin", "minkloc3d", 3_894, None),
    ],
)
def test_real_scans_give_the_known_voxel_counts(scan, workload, voxels, shape):
    workload = load_workload(workload)
    points = prepare(read_scan(SCANS / scan), workload)
    assert len(voxelise(points.xyz, points.feats, workload.voxels).frame.coords) == voxels
    assert workload.voxels.shape == shape
