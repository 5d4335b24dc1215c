"""Any scan can feed any backbone, and whatever was done to it is said."""

import json

import numpy as np
import pytest

from sparsebench.common.files import load_arrays
from sparsebench.common.frame import Frame
from sparsebench.config.request import Request
from sparsebench.inputs.frames import ensure_frames
from sparsebench.run.plan import make_plan
from sparsebench.simulator import simulate
from support.paths import SCANS, needs_scans

FLAGS = {
    "nuscenes_10sweeps_float16.bin": {"columns": 5, "dtype": "float16"},
    "oxford_104_metres.bin": {"columns": 3},
}
EXPECTED = json.loads((SCANS / "expected.json").read_text()) if SCANS.is_dir() else {}


def frames_of(**flags):
    (job,) = make_plan(Request(suite="full", **flags)).jobs
    return ensure_frames(job.workload, job.source)


def save_kitti(path, cloud):
    np.column_stack([cloud.xyz, cloud.attributes["intensity"]]).astype("<f4").tofile(path)


def test_a_kitti_scan_feeds_a_nuscenes_detector(here):
    cloud = simulate("street64", 0).select(slice(None, None, 8))
    save_kitti(here.path / "scan.bin", cloud)
    frames = frames_of(workload=["voxelnext"], scan=["scan.bin"])

    notes = " | ".join(frames.facts.notes)
    assert "intensity multiplied by 255" in notes
    assert "no time_lag in the scan: filled with 0" in notes
    assert "much sparser" in notes and "10 merged sweeps" in notes
    inside = ((cloud.xyz >= [-54, -54, -5]) & (cloud.xyz < [54, 54, 3])).all(1)
    assert frames.facts.frames[0].outside == (~inside).sum() > 0


def test_labels_beside_a_scan_become_the_workloads_classes(here):
    cloud = simulate("street64", 0).select(slice(None, None, 20))
    save_kitti(here.path / "000000.bin", cloud)
    (cloud.labels.astype("<u4") | 7 << 16).tofile(here.path / "000000.label")
    frame = Frame.load(frames_of(workload=["minkunet34"], scan=["000000.bin"]).paths[0])
    assert set(frame.labels[cloud.labels == 40]) == {8}  # road
    assert len(frame.labels) == len(frame.point_rows) == len(cloud.xyz)


def test_utm_coordinates_are_recentred_without_losing_a_millimetre(here):
    local = np.random.default_rng(0).uniform(-5, 5, (999, 3)).round(3)
    np.save(here.path / "utm.npy", local + np.array([513_000, 8_249_000, 300]))
    frames = frames_of(workload=["minkunet34"], scan=["utm.npy"])
    assert "georeferenced, so recentred on its median point in float64" in frames.facts.notes
    np.testing.assert_allclose(load_arrays(frames.point_paths[0][0])["xyz"], local, atol=1e-8)


def test_sweeps_are_merged_by_their_poses_then_transformed_and_scaled(here):
    for i in range(3):  # one post, seen from a sensor that advances by a metre
        here.write(f"drive/{i}.csv", f"x,y,z,intensity\n{10 - i},0,0,0.5\n{10 - i},0,1,0.5\n")
    here.write("drive/poses.txt", "".join(f"{i * 0.05} 1 0 0 {i} 0 1 0 0 0 0 1 0\n" for i in range(3)))
    source = {"sweeps": 2, "intensity_scale": 10, "transform": [[0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, -1.5]]}
    here.write("workloads/mine.yaml", {"extends": "voxelnext", "input": source})
    frames = frames_of(workload=["mine"], scan=["drive"], poses="drive/poses.txt")

    assert [frame.samples for frame in frames.facts.frames] == [["1.csv"], ["2.csv"]]
    expected = [[0, 8, z, 5, lag] for lag in (0, 0.05) for z in (-1.5, -0.5)]
    np.testing.assert_allclose(load_arrays(frames.point_paths[1][0])["feats"], expected, atol=1e-6)


def test_a_long_drive_is_sampled_evenly_and_a_changed_file_is_noticed(here):
    for i in range(10):
        here.write(f"drive/{i}.xyz", f"{i} 0 0\n1 1 1\n2 2 2\n")
    before = frames_of(workload=["minkunet34"], scan=["drive/*.xyz"])
    assert [frame.samples[0] for frame in before.facts.frames] == ["0.xyz", "3.xyz", "6.xyz", "9.xyz"]
    assert "4 of the 10 scans are used, spread over them all; --frames takes more" in before.facts.notes
    here.write("drive/3.xyz", "7 0 0\n1 1 1\n2 2 2\n")
    assert frames_of(workload=["minkunet34"], scan=["drive/*.xyz"]).facts.digest != before.facts.digest


def test_a_scan_in_metres_becomes_a_submap(here):
    save_kitti(here.path / "scan.bin", simulate("street64", 1))
    frames = frames_of(workload=["minkloc3d"], scan=["scan.bin"])
    assert frames.facts.frames[0].points == 4096
    assert 50 < np.abs(Frame.load(frames.paths[0]).coords).max() <= 100


def test_inspect_gives_counts_bounds_sparsity_and_a_picture(project):
    project.write("line $x$.csv", "x,y,z\n" + "".join(f"{i * 0.05 + 0.01},0,0\n" for i in range(32)) + "nan,0,0\n")
    facts = project.json("inspect", "line $x$.csv", "--picture", "top.png")
    assert (facts["points"], facts["dropped"], facts["max_xyz"]) == (32, 1, [pytest.approx(1.56), 0, 0])
    assert facts["sparsity"][1] == {"stride": 2, "voxels": 16, "mean_neighbours": (14 * 3 + 2 * 2) / 16}
    assert (project.path / "top.png").read_bytes().startswith(b"\x89PNG")


@needs_scans
@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, facts in EXPECTED.items() if "finite_points" in facts])
def test_a_real_scan_is_inspected_and_runs_through_minkunet(project, name):
    flags = [f"--{key}={value}" for key, value in FLAGS.get(name, {}).items()]
    facts = project.json("inspect", SCANS / name, *flags)
    assert facts["points"] == EXPECTED[name]["finite_points"]
    for bound in ("min_xyz", "max_xyz"):
        assert facts[bound] == pytest.approx(EXPECTED[name][bound], abs=1e-6)
    project.cli("infer", "minkunet34", "--input", SCANS / name, "--output", "out.npz", *flags)
    logits = np.load(project.path / "out.npz")["logits.feats"]
    assert logits.shape == (facts["sparsity"][0]["voxels"], 20)
    assert np.isfinite(logits).all()
