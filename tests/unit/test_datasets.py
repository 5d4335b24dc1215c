"""A scan's numbers mean here what they mean in its own data set."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from plyfile import PlyData, PlyElement

from sparsebench.cli.inspect import inspect
from sparsebench.cli.options import ScanFlags
from sparsebench.common import agreement
from sparsebench.common.errors import InputError
from sparsebench.config.dataset import all_datasets, load_dataset
from sparsebench.config.request import Request
from sparsebench.config.workload import load_workload
from sparsebench.inputs.frames import voxelise_sample
from sparsebench.inputs.source import find_source
from sparsebench.results.analysis.limits import Limits, objections
from sparsebench.results.analysis.results import FrameResult
from sparsebench.run.plan import make_plan, with_flags
from sparsebench.tiling.source import find_cloud
from support.made_up_records import case, record
from support.paths import SCANS, needs_scans
from support.scans import BRIGHT, BYTES, COUNT, FRACTIONS, RINGS, XYZ, close, feats, frames, save, workload

# KITTI's camera has x to the right, y down and z forward.
LIDAR_TO_CAMERA = np.array([[0, -1, 0, 0.1], [0, 0, -1, -0.08], [1, 0, 0, -0.27], [0, 0, 0, 1]])


def row(matrix):
    return " ".join(map(str, np.ravel(matrix[:3])))


def test_the_shipped_data_sets_load():
    names = "argoverse2 kitti lyft nuscenes oxford s3dis scannet semantickitti waymo waymo-mmdet3d"
    assert sorted(dataset.name for dataset in all_datasets()) == names.split()
    scannet = load_dataset("scannet")
    assert sorted([*scannet.label_map, *scannet.unlabelled]) == list(range(41))


@pytest.mark.parametrize(
    ("trained_on", "stored", "expected"),
    [
        ("argoverse2", BYTES, BYTES),
        ("argoverse2", BYTES % 2, BYTES % 2),
        ("argoverse2", FRACTIONS, FRACTIONS * 255),
        ("nuscenes", FRACTIONS, FRACTIONS * 255),
        ("kitti", FRACTIONS, FRACTIONS),
        ("kitti", BYTES, BYTES / 255),
        ("waymo", BRIGHT, np.tanh(BRIGHT)),
        ("waymo", BYTES, BYTES / 255),
        (None, BYTES * 257, BYTES / 255),
    ],
)
def test_intensity_reaches_the_network_in_the_range_that_it_was_trained_on(here, trained_on, stored, expected):
    close(feats(trained_on, scan=save(here, "0.bin", stored)), expected)


@pytest.mark.parametrize("stray", [1.01, 300, 70_000])
@pytest.mark.parametrize(("trained_on", "factor"), [("kitti", 1), ("nuscenes", 255), (None, 1)])
def test_one_bright_point_changes_no_other(here, trained_on, factor, stray):
    stored = np.append(FRACTIONS[:-1], stray)
    close(feats(trained_on, scan=save(here, "0.bin", stored)), stored * factor)


def test_a_dark_frame_shares_the_range_of_its_run(here):
    save(here, "drive/0.bin", BYTES * 257)
    save(here, "drive/1.bin", BYTES)
    close(feats("kitti", scan="drive"), BYTES / 65535)


def test_the_released_keys_override_the_data_set(here):
    scan = save(here, "0.bin", FRACTIONS)
    close(feats("nuscenes", source={"intensity_max": 100}, scan=scan), FRACTIONS * 100)
    close(feats("waymo", source={"intensity_scale": 3}, scan=scan), FRACTIONS * 3)
    assert workload("nuscenes", source={"rate_hz": None}).input.rate_hz == 20


def test_intensities_of_no_evident_range_need_the_flag_only_where_they_are_used(here):
    scan = save(here, "0.bin", BRIGHT)
    with pytest.raises(InputError, match=r"no known range.*--dataset"):
        feats("kitti", scan=scan)
    close(feats("kitti", "xyz", scan=scan), XYZ)
    close(feats("kitti", scan=scan, dataset="waymo", columns=4), np.tanh(BRIGHT))


@pytest.mark.parametrize(
    ("trained_on", "intensity"),
    [("waymo", np.tanh(BRIGHT)), ("waymo-mmdet3d", BRIGHT), ("nuscenes", np.tanh(BRIGHT) * 255)],
)
def test_waymos_columns_are_known_under_any_workload(here, trained_on, intensity):
    scan = save(here, "0000.npy", BRIGHT, FRACTIONS, np.where(RINGS == 0, 1, -1))
    close(feats(trained_on, ["intensity", "elongation"], scan=scan), np.column_stack([intensity, FRACTIONS]))


def test_points_in_a_no_label_zone_can_be_left_out(here):
    scan = save(here, "0000.npy", BRIGHT, FRACTIONS, np.where(RINGS == 0, 1, -1))
    close(feats("waymo", "xyz", {"keep_only": {"no_label_zone": -1}}, scan=scan), XYZ[RINGS != 0])


def test_six_raw_columns_are_read_by_the_configuration_or_the_flag(here):
    scan = save(here, "0.bin", BRIGHT, FRACTIONS, np.full(COUNT, 1.5e15))
    close(feats("waymo-mmdet3d", scan=scan), BRIGHT)
    with pytest.raises(InputError, match="--dataset waymo-mmdet3d"):
        feats("waymo", scan=scan)
    close(feats("waymo", scan=scan, dataset="waymo-mmdet3d"), np.tanh(BRIGHT))
    close(feats("waymo-mmdet3d", scan=save(here, "kitti.bin", FRACTIONS)), FRACTIONS)


def test_six_columns_that_are_not_waymos_are_refused_under_its_network(here):
    with pytest.raises(InputError, match=r"other values in no_label_zone.*--dataset scannet"):
        feats("waymo", scan=save(here, "room.npy", BYTES, BYTES, BYTES))


def test_merged_sweeps_keep_their_time_lags_under_the_nuscenes_flag(here):
    lags = np.arange(COUNT) // 40 * 0.05
    close(feats("nuscenes", ["time_lag"], scan=save(here, "0.bin", BYTES, lags), dataset="nuscenes"), lags)


def test_a_users_data_set_extends_ours_and_its_content_is_part_of_the_input(here):
    rig = {"extends": "nuscenes", "columns": ["x", "y", "z", "ring", "intensity"], "intensity": [0, 4080], "unit": "cm"}
    here.write("workloads/datasets/rig.yaml", rig)
    scan = save(here, "0.bin", RINGS, BYTES * 16, xyz=XYZ * 100)
    close(feats("nuscenes", ["x", "intensity"], scan=scan, dataset="rig"), np.column_stack([XYZ[:, 0], BYTES]))
    close(feats("nuscenes", scan=save(here, "0.pcd.bin", BYTES, RINGS)), BYTES)

    chosen = workload("nuscenes", scan=scan, dataset="workloads/datasets/rig.yaml")
    before = find_source(chosen, 1, 1).content, find_cloud(chosen.input, 0).content
    here.write("workloads/datasets/rig.yaml", rig | {"unit": "mm"})
    assert not {find_source(chosen, 1, 1).content, find_cloud(chosen.input, 0).content} & set(before)


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ({"intensity": 255}, r"intensity: give its lowest and highest"),
        ({"intensity": [255, 0]}, "lowest value first"),
        ({"columns": ["x", "y", "i"]}, "x, y and z"),
        ({"colums": ["x", "y", "z"]}, "did you mean columns"),
        ({"classes": ["a"], "label_map": {5: 1}}, "no class 1"),
        ({"extends": "nuscene"}, "Did you mean nuscenes"),
    ],
)
def test_a_wrong_data_set_is_refused_by_its_key(here, content, says):
    here.write("mine.yaml", content)
    with pytest.raises(InputError, match=says):
        load_dataset("mine.yaml")


def test_kittis_camera_view_is_cut_by_the_scans_own_calibration_and_image(here):
    scan = save(here, "training/velodyne/000007.bin", FRACTIONS)
    view = {"camera_view": True}
    close(feats("kitti", "xyz", view, scan="training"), XYZ)
    lines = f"P2: 100 0 50 0 0 100 20 0 0 0 1 0\nR0_rect: 1 0 0 0 1 0 0 0 1\nTr_velo_to_cam: {row(LIDAR_TO_CAMERA)}\n"
    here.write("training/calib/000007.txt", lines)
    Image.new("L", (100, 40)).save(here.write("training/image_2/000007.png", b""))
    right, down, depth = 0.1 - XYZ[:, 1], -0.08 - XYZ[:, 2], XYZ[:, 0] - 0.27
    close(feats("kitti", "xyz", view, scan=scan), XYZ[(np.abs(right / depth) < 0.5) & (np.abs(down / depth) < 0.2)])


def merged(here, poses, trained_on="nuscenes", xyz=XYZ, source=None, **flags):
    for number in range(3):
        save(here, f"drive/{number}.bin", FRACTIONS[: len(xyz)], xyz=xyz)
    here.write("poses.txt", "\n".join(poses))
    source = {"sweeps": 3, **(source or {})}
    return feats(trained_on, [*"xyz", "time_lag"], source, scan="drive", poses="poses.txt", **flags)


def advanced(step, lag):
    """What three sweeps of XYZ become when the sensor moves by `step` between them."""
    return np.concatenate([np.column_stack([XYZ - np.multiply(step, age), [lag * age] * COUNT]) for age in range(3)])


@pytest.mark.parametrize(
    ("header", "first", "gap"),
    [
        ("", 1532402927.6, 0.05),
        ("", 1532402927600, 50),
        ("", 1532402927600000, 50_000),
        ("", 1532402927600000000, 50_000_000),
        ("", 0, 50),
        ("", 1_000_000_000, 50_000),
        ("t[ms] x y z qx qy qz qw", 0, 50),
    ],
)
def test_pose_times_become_seconds(here, header, first, gap):
    poses = [header, *(f"{first + gap * number} {number} 0 0 0 0 0 1" for number in range(3))]
    close(merged(here, poses), advanced([1, 0, 0], 0.05))


def test_pose_times_of_no_evident_unit_are_refused(here):
    with pytest.raises(InputError, match=r"poses.txt: its times are 700 apart.*t\[ms\]"):
        merged(here, [f"{700 * number} {number} 0 0 0 0 0 1" for number in range(3)], "kitti")


def test_without_times_sweeps_are_a_period_of_their_sensor_apart(here):
    poses = [f"1 0 0 {number} 0 1 0 0 0 0 1 0" for number in range(3)]
    close(merged(here, poses, "waymo"), advanced([1, 0, 0], 0.1))
    close(merged(here, poses, "nuscenes", dataset="kitti"), advanced([1, 0, 0], 0.1))


def test_camera_poses_need_their_calibration_or_the_users_word(here):
    along_z = [f"1 0 0 0 0 1 0 0 0 0 1 {number}" for number in range(3)]
    with pytest.raises(InputError, match=r"runs along z.*calib.txt.*pose_frame: lidar"):
        merged(here, along_z)
    close(merged(here, along_z, source={"pose_frame": "lidar"}), advanced([0, 0, 1], 0.05))


def test_camera_poses_give_the_frame_that_the_lidars_own_give(here):
    cos, sin = np.cos(0.1), np.sin(0.1)
    step = np.array([[cos, -sin, 0, 1], [sin, cos, 0, 0.05], [0, 0, 1, 0], [0, 0, 0, 1]])
    lidar = [np.linalg.matrix_power(step, number) for number in range(3)]
    expected = merged(here, map(row, lidar))
    here.write("calib.txt", f"P0: {row(np.eye(4))}\r\nTr: {row(LIDAR_TO_CAMERA)}\r\n")
    close(merged(here, [row(LIDAR_TO_CAMERA @ pose @ np.linalg.inv(LIDAR_TO_CAMERA)) for pose in lidar]), expected)
    close(merged(here, map(row, lidar)), expected)


@pytest.mark.parametrize(
    ("trained_on", "earlier_x"),
    [
        ("nuscenes", [1.25 - 2, 2.5 - 2, 1.25 - 4, 2.5 - 4]),
        ("lyft", [2.5 - 2, 2.5 - 4]),
        ("waymo", [0.5 - 2, 0.5 - 4, 1.25 - 4, 2.5 - 4]),
        ("kitti", [0.5 - 2, 1.25 - 2, 2.5 - 2, 0.5 - 4, 1.25 - 4, 2.5 - 4]),
    ],
)
def test_earlier_sweeps_lose_their_ego_returns(here, trained_on, earlier_x):
    xyz = np.array([[0.5, 0.3, -0.3], [1.25, -0.7, -0.4], [2.5, 0.6, -1.1]])
    poses = [f"1 0 0 {2 * number} 0 1 0 0 0 0 1 0" for number in range(3)]
    close(merged(here, poses, trained_on, xyz, columns=4)[:, 0], [0.5, 1.25, 2.5, *earlier_x])


def labelled(here, ids, trained_on="semantickitti", **source):
    here.write("0.label", np.resize(ids, COUNT).astype("<u4").tobytes())
    (points,) = frames(trained_on, source=source, scan=save(here, "0.bin", FRACTIONS))
    return None if points.labels is None else points.labels[: len(ids)].tolist(), " ".join(points.notes)


def test_labels_are_scored_only_where_the_map_covers_them(here):
    assert labelled(here, [0, 10, 40, 52, 252]) == ([-1, 0, 8, -1, 0], "")
    assert labelled(here, [0, 3, 4], label_map={3: 1, 4: -1}) == ([-1, 1, -1], "")
    for says, (classes, notes) in {
        "does not cover (9)": labelled(here, [0, 1, 9, 10, 11]),
        "does not cover (5)": labelled(here, [3, 5], label_map={3: 0}),
        "set input.dataset or input.label_map": labelled(here, [1, 2], None),
        "every point as unlabelled": labelled(here, [0, 1]),
    }.items():
        assert classes is None
        assert notes.startswith("no mIoU") and says in notes


@pytest.mark.parametrize("labels_in", ["room.ply", "room.labels.ply"])
def test_a_perfect_prediction_on_scannet_scores_one(here, labels_in):
    vertices = np.rec.fromarrays([*XYZ.T, np.resize(np.uint16([1, 2, 14, 39, 13]), COUNT)], names="x,y,z,label")
    for name, fields in {"room.ply": ["x", "y", "z"], labels_in: ["x", "y", "z", "label"]}.items():
        kept = np.rec.fromarrays([vertices[field] for field in fields], names=fields)
        PlyData([PlyElement.describe(kept, "vertex")]).write(here.write(f"scene/{name}", b""))
    chosen = with_flags(load_workload("minkunet34-scannet"), Request(scan="scene"))
    (sample,) = find_source(chosen, 4, 1).samples
    perfect = np.resize([0, 1, 12, 19, 5], COUNT)
    assert agreement.segmentation(perfect, perfect, voxelise_sample(sample, chosen)[1].frame.labels)["miou"] == 1


def test_a_pointcept_folder_is_one_scene_with_its_colour_and_labels(here):
    colour, classes = np.column_stack([BYTES] * 3).astype(np.uint8), np.arange(COUNT) % 21 - 1
    arrays = {"coord": XYZ, "color": colour, "normal": XYZ, "segment20": classes, "instance": RINGS}
    for scene in ("scene0", "scene1"):
        for name, array in arrays.items():
            np.save(here.write(f"val/{scene}/{name}.npy", b""), array)

    for scan, count in {"val/scene0": 1, "val": 2, "val/**/*": 2}.items():
        found = frames("scannet", "rgb", scan=scan)
        assert len(found) == count
        close(found[0].feats, colour / 255 - 0.5)
        assert found[0].labels.tolist() == classes.tolist()
    (outdoors,) = frames("semantickitti", "rgb", scan="val/scene0")
    assert outdoors.labels is None and "those of scannet" in outdoors.notes[0]

    chosen = workload("scannet", scan="val/scene0")
    before = find_source(chosen, 1, 1)
    np.save("val/scene0/color.npy", colour[:9])
    assert before.samples[0].name == "scene0" and before.content != find_source(chosen, 1, 1).content
    with pytest.raises(InputError, match=r"color.npy beside it has the shape \(9, 3\)"):
        frames("scannet", scan="val/scene0")


def test_a_limit_on_a_missing_score_is_never_met():
    measured = case("a", 10, task={"label_agreement": 1})
    (objection,) = objections(FrameResult(record(measured), measured), Limits(max_score_drop=1))
    assert objection.reason.startswith("the drop in task score was not measured")


def test_the_flags_reach_inspect_and_the_plan(here, capsys):
    scan = save(here, "0.bin", BRIGHT, FRACTIONS, BYTES)
    inspect(Path(scan), reading=ScanFlags(dataset="waymo-mmdet3d"), as_json=True)
    assert json.loads(capsys.readouterr().out)["intensity_range"] == "unbounded"
    (job,) = make_plan(Request(workload="minkunet34", scan=scan, dataset="waymo-mmdet3d")).jobs
    assert (job.workload.input.dataset, job.workload.input.scan_dataset) == ("semantickitti", "waymo-mmdet3d")
    assert "--dataset waymo-mmdet3d" in job.command


def test_minkloc3d_voxelises_in_float32(here):
    xyz = np.float32([[0.29, 0.57, 0.03], [0.07, 0.35, 0.7]])
    np.save("submap.npy", xyz)
    chosen = with_flags(load_workload("minkloc3d"), Request(scan="submap.npy"))
    cells = voxelise_sample(find_source(chosen, 1, 1).samples[0], chosen)[1].frame.coords[:, 1:].tolist()
    assert cells == np.floor(xyz / np.float32(0.01)).tolist() != np.floor(xyz.astype(np.float64) / 0.01).tolist()


@needs_scans
def test_real_semantickitti_labels_are_all_covered():
    found = frames("semantickitti", scan=str(SCANS / "semantickitti_08" / "velodyne"))
    assert sum(np.count_nonzero(points.labels >= 0) for points in found) == 463_521


def test_the_unit_of_the_networks_data_set_applies_once_and_to_scenes_too(here):
    here.write("rig.yaml", {"ending": ".txt", "columns": [*"xyz"], "unit": "cm", "scene_labels": "segment.npy"})
    np.savetxt("plain.txt", XYZ * 100)
    np.savetxt("stated.txt", XYZ * 1000, header="Units: mm")
    np.save(here.write("scene/coord.npy", b""), XYZ * 100)
    np.save("scene/segment.npy", RINGS)
    for scan in ("plain.txt", "stated.txt", "scene"):
        close(feats("rig.yaml", "xyz", scan=scan), XYZ)


def test_a_text_file_in_a_sequences_folder_does_not_hide_its_scans(here):
    save(here, "00/velodyne/0.bin", FRACTIONS)
    here.write("00/00.txt", "1 0 0 0 0 1 0 0 0 0 1 0\n")
    close(feats("kitti", "xyz", scan="00"), XYZ)
