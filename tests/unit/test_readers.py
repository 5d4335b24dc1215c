"""Scans are read exactly, or refused with the cause. None is misread."""

import json
import struct

import laspy
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from plyfile import PlyData, PlyElement
from pypcd4 import Encoding, PointCloud

from sparsebench.common.errors import InputError
from sparsebench.common.records import StrideFacts
from sparsebench.scans.cloud import Cloud
from sparsebench.scans.paths import find_scans, label_file
from sparsebench.scans.poses import read_poses
from sparsebench.scans.positions import read_positions
from sparsebench.scans.readers import read_scan
from sparsebench.scans.sparsity import sparsity_by_stride
from sparsebench.scans.sweeps import merge_sweeps
from sparsebench.simulator import simulate
from support.paths import SCANS, needs_scans

EXPECTED = json.loads((SCANS / "expected.json").read_text()) if SCANS.is_dir() else {}
FLAGS = {"nuscenes_10sweeps_float16.bin": (5, "float16"), "oxford_104_metres.bin": (3, "float32")}
POINTS = [[1.5, -2.25, 0.125], [1234.5, 5.5, 6.75], [-7.5, 8.125, 9.5]]


@pytest.fixture(scope="module")
def street():
    """x y z intensity ring and one more column, in a count of rows that makes every layout's size fit."""
    cloud = simulate("street64", 0).select(np.arange(4800) * 24)
    rows = np.arange(4800)
    return np.column_stack([cloud.xyz, cloud.attributes["intensity"], rows % 32, rows // 480 * 0.05])


@pytest.fixture
def write(tmp_path):
    def write(name, content=b"x"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else bytes(content))
        return path

    return write


def raw(table, dtype="float32"):
    return np.asarray(table, dtype).tobytes()


def refusal(read, *arguments):
    with pytest.raises(InputError) as caught:
        read(*arguments)
    return str(caught.value)


@needs_scans
@pytest.mark.parametrize("name", [name for name in EXPECTED if not name.endswith(".label")])
def test_a_real_scan_gives_its_known_count_and_bounds(name):
    cloud, expected = read_scan(SCANS / name, *FLAGS.get(name, ())), EXPECTED[name]
    assert len(cloud.xyz) == expected["finite_points"] == expected["total_points"] - cloud.dropped
    assert cloud.xyz.min(axis=0) == pytest.approx(expected["min_xyz"], rel=1e-14)
    assert cloud.xyz.max(axis=0) == pytest.approx(expected["max_xyz"], rel=1e-14)


@needs_scans
@pytest.mark.parametrize("name", FLAGS)
def test_a_real_scan_of_another_layout_is_told_its_flags(name):
    assert "--columns {} --dtype {}".format(*FLAGS[name]) in refusal(read_scan, SCANS / name)


@needs_scans
def test_real_fifth_columns_are_a_ring_or_a_time_lag():
    sweep = read_scan(SCANS / "nuscenes_n015_sweep.pcd.bin")
    merged = read_scan(SCANS / "nuscenes_10sweeps_float16.bin", 5, "<f2")
    assert (set(sweep.attributes), sweep.intensity_range) == ({"intensity", "ring"}, (0, 255))
    assert merged.attributes["time_lag"].max() == pytest.approx(0.45, abs=0.01)


@needs_scans
def test_a_real_scan_has_its_published_labels_and_sparsity():
    cloud = read_scan(SCANS / "semantickitti_000000.bin")
    counts = {str(label): count for label, count in enumerate(np.bincount(cloud.labels)) if count}
    assert counts == EXPECTED["semantickitti_000000.label"]["class_counts"]
    levels = sparsity_by_stride(np.floor(cloud.xyz / 0.05).astype(int))
    assert [level.voxels for level in levels] == [94444, 68642, 42024, 21311, 9483]
    assert [round(level.mean_neighbours, 2) for level in levels] == [3.01, 4.45, 6.35, 7.68, 8.68]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("columns", [3, 4, 5, 6])
@pytest.mark.parametrize("change", ["none", "shuffled", "dark", "bytes", "nans", "rounded", "few"])
def test_a_raw_file_is_read_exactly_or_told_its_own_layout(write, street, dtype, columns, change):
    table = street.copy()
    if change in ("shuffled", "few"):
        table = np.random.default_rng(0).permutation(table)[: 240 if change == "few" else None]
    table[:, 3] *= {"dark": 0, "bytes": 255}.get(change, 1)
    if change == "nans":
        table[::50, :3] = np.nan
    table = (table.round(1) if change == "rounded" else table)[:, :columns].astype(dtype)
    path, finite = write("scan.bin", raw(table, dtype)), table[~np.isnan(table[:, 0]), :3]
    assert np.array_equal(read_scan(path, columns, dtype).xyz, finite)
    if (columns, dtype) in ((4, "float32"), (3, "float64")):
        assert np.array_equal(read_scan(path).xyz, finite)
    else:
        assert f"--columns {columns} --dtype {dtype}" in refusal(read_scan, path)


@pytest.mark.parametrize(("columns", "dtype"), [(3, None), (5, "float32"), (4, "float16"), (4, "float64")])
def test_flags_that_the_values_contradict_are_refused(write, street, columns, dtype):
    path = write("scan.bin", raw(street[:, :4]))
    assert "--columns 4 --dtype float32" in refusal(read_scan, path, columns, dtype)


def test_a_file_that_shows_no_layout_lists_those_that_fit(write):
    path = write("cube.bin", raw(np.random.default_rng(0).uniform(-9, 9, (400, 3))))
    message = refusal(read_scan, path)
    assert all(part in message for part in ("ambiguous", "--columns 3 --dtype float32", "--columns 4"))
    assert len(read_scan(path, 3).xyz) == 400


@pytest.mark.parametrize("count", [1, 2, 5, 12, 60])
def test_a_tiny_kitti_file_needs_no_flags(write, street, count):
    table = street[:: 4800 // count, :4].astype(np.float32)
    assert np.array_equal(read_scan(write("tiny.bin", raw(table))).xyz, table[:, :3])


def test_kitti_in_map_coordinates_needs_no_flags(write, street):
    table = (street[:, :4] + np.array([639_900, 485_100, 90, 0])).astype(np.float32)
    assert np.array_equal(read_scan(write("map.bin", raw(table))).xyz, table[:, :3])


def test_nuscenes_rings_are_not_time_lags_even_in_a_dark_sweep(write, street):
    cloud = read_scan(write("sweep.pcd.bin", raw(street[:, :5] * [1, 1, 1, 0, 1])))
    assert (cloud.format, cloud.intensity_range) == ("raw float32 x y z intensity ring", (0, 255))
    assert cloud.attributes["ring"].max() == 31


@pytest.mark.parametrize("place", ["velodyne/7.label", "labels/7.label"])
def test_labels_lose_their_instance_and_follow_their_points(write, street, place):
    table = street[:, :4].copy()
    table[0, 2] = np.inf
    scan = write("velodyne/7.bin", raw(table))
    assert label_file(scan) is None
    labels = write(place, raw(np.arange(4800) + (5 << 16), "<u4"))
    cloud = read_scan(scan)
    assert (label_file(scan), cloud.dropped, cloud.labels.dtype) == (labels, 1, np.int32)
    assert cloud.labels.tolist() == list(range(1, 4800))
    write(place, raw(range(10), "<u4"))
    assert "has 10 labels" in refusal(read_scan, scan)


def save(path, xyz):
    """Write points with an intensity of 20 and the colour (255, 204, 153), using the format's own library."""
    table = pd.DataFrame(xyz, columns=list("xyz"))
    for name, value in {"intensity": 20, "red": 255, "green": 204, "blue": 153}.items():
        table[name] = np.uint8(value)
    match path.suffix:
        case ".feather":
            table.to_feather(path)
        case ".csv":
            table.to_csv(path)
        case ".xyz":
            np.savetxt(path, table)
        case ".npy":
            np.save(path, table.to_records(index=False) if path.stem == "named" else table.to_numpy())
        case ".ply":
            vertices = PlyElement.describe(table.to_records(index=False), "vertex")
            PlyData([vertices], text=path.stem == "ascii", byte_order=">").write(path)
        case ".pcd":
            columns = [*xyz.T, table["intensity"].to_numpy(), np.full(len(xyz), 0xFFCC99)]
            types = (np.float64,) * 3 + (np.uint8, np.uint32)
            cloud = PointCloud.from_points(columns, ("x", "y", "z", "intensity", "rgb"), types)
            cloud.save(path, Encoding(path.stem))
        case _:
            las = laspy.create(point_format=3)
            las.header.offsets, las.header.scales = xyz[0].round(), np.full(3, 0.001)
            for name in table:
                setattr(las, name, table[name].to_numpy())
            las.write(path)
    return path


BINARY = ["a.feather", "named.npy", "plain.npy", "binary.ply", "binary.pcd", "binary_compressed.pcd"]
WITH_HEADERS = [*BINARY, "a.las", "a.laz", "ascii.ply", "ascii.pcd"]


@pytest.mark.parametrize("name", [*WITH_HEADERS, "a.csv", "a.xyz"])
def test_each_format_keeps_map_coordinates_intensity_and_colour(tmp_path, street, name):
    xyz = street[:300, :3].round(3) + np.array([500_000, 8_249_000, 0])
    cloud = read_scan(save(tmp_path / name, xyz))
    assert np.abs(cloud.xyz - xyz).max() < 1e-6
    assert [cloud.attributes[key][-1] for key in ("intensity", *"rgb")] == pytest.approx([20, 1, 0.8, 0.6])
    assert cloud.intensity_range == (0, 255)
    assert all(values.dtype == np.float32 for values in cloud.attributes.values())


@pytest.mark.parametrize("name", WITH_HEADERS)
def test_a_truncated_file_is_refused_by_name(tmp_path, street, name):
    path = save(tmp_path / name, street[:300, :3])
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    message = refusal(read_scan, path)
    assert message.startswith(str(path))
    assert "complete" in message or "truncated" in message


@pytest.mark.parametrize(
    "text",
    [
        "1.5 -2.25 0.125\n1234.5  5.5\t6.75 \n\n-7.5 8.125 9.5",
        '\ufeff"X","Y","Z"\r\n1.5,-2.25,0.125\r\n1234.5,5.5,6.75\r\n-7.5,8.125,9.5\r\n',
        "Survey of the yard\n\nx (m);y (m);z (m)\n1,5;-2,25;0,125\n1234,5;5,5;6,75\n-7,5;8,125;9,5\n",
        "x,y,z\nm,m,m\n1.5,-2.25,0.125,\n1234.5,5.5,6.75,\n-7.5,8.125,9.5,\n",
        "//X Y Z\n3\n1.5 -2.25 0.125\n1234.5 5.5 6.75\n# turn\n-7.5 8.125 9.5\n",
        "Point name\tz\tx\ty\nA 1\t0.125\t1.5\t-2.25\nA 2\t6.75\t1234.5\t5.5\nA 3\t9.5\t-7.5\t8.125\n",
        "0,1,2\n1.5,-2.25,0.125\n1234.5,5.5,6.75\nnan,1,1\n-7.5,8.125,9.5\n",
    ],
)
def test_text_is_read_as_people_save_it(write, text):
    assert read_scan(write("points.txt", text)).xyz.tolist() == POINTS


PCD = "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH {0}\nPOINTS {0}\nDATA {1}\n"
BAD_FILES = [
    ("empty.ply", b"", "is empty"),
    ("scan.e57", b"data", "known scan format"),
    ("scan.label", b"data", "holds labels"),
    ("noise.bin", np.random.default_rng(0).bytes(48_000), "not a point cloud"),
    ("zeros.bin", bytes(4800), "every coordinate is zero"),
    ("nan.bin", raw(np.full((300, 4), np.nan)), "finite"),
    ("text.bin", "1.5 2.5 3.5 0.5\n" * 30, "holds text"),
    ("mesh.bin", b"ply\nformat binary_little_endian 1.0\n\0\0", "end in .ply"),
    ("nan.xyz", "nan nan nan\n", "none of its 1 points"),
    ("prose.txt", "No points here.\n", "no row of 3"),
    ("other.csv", "a,b,c\n1,2,3\n", "found: a, b, c"),
    ("indexed.csv", "x,y,z\n0,1.5,2.5,3.5\n", "3 names for 4 columns"),
    ("typo.csv", "x,y,z\n1,2,3\n4,five,6\n", "row 2 holds 'five'"),
    ("numbered.xyz", "".join(f"{row} 1.5 2.5 3.5\n" for row in range(9)), "row numbers"),
    ("none.pcd", PCD.format(0, "ascii"), "holds no points"),
    ("short.pcd", PCD.format(2, "ascii") + "1 2 3\n", "declares 2 points but it holds 1"),
    ("vast.pcd", PCD.format(10**9, "binary_compressed"), "over the limit of 50,000,000"),
]


@pytest.mark.parametrize(("name", "content", "says"), BAD_FILES, ids=[case[0] for case in BAD_FILES])
def test_a_bad_file_is_refused_with_its_cause(write, name, content, says):
    assert says in refusal(read_scan, write(name, content))


def test_what_is_no_whole_file_is_refused(tmp_path, write, street):
    assert "no such file" in refusal(read_scan, tmp_path / "absent.bin")
    assert "is a folder" in refusal(read_scan, tmp_path)
    assert "truncated" in refusal(read_scan, write("cut.bin", raw(street[:, :4])[:-4]))


def test_sizes_past_the_limits_are_refused_unread(tmp_path, write, street):
    with write("vast.bin").open("wb") as file:
        file.truncate(5 * 2**30)
    assert "limit of 4 GiB" in refusal(read_scan, tmp_path / "vast.bin")
    laz = bytearray(save(tmp_path / "a.laz", street[:9, :3]).read_bytes())
    struct.pack_into("<I", laz, 107, 10**9)
    assert "1,000,000,000 points" in refusal(read_scan, write("a.laz", laz))


@pytest.mark.parametrize("array", [np.array([{}]), np.zeros(9), np.zeros((3, 500)), np.zeros((9, 2))])
def test_an_array_that_is_no_table_of_points_is_refused(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    assert ("objects" if array.dtype == object else "shape") in refusal(read_scan, tmp_path / "a.npy")


@pytest.mark.parametrize(("columns", "dtype", "flag"), [(2, None, "--columns"), (4, "int8", "--dtype")])
def test_an_impossible_flag_is_named(write, columns, dtype, flag):
    assert refusal(read_scan, write("a.bin"), columns, dtype).startswith(flag)


def test_folders_and_globs_give_only_scans_in_natural_order(tmp_path, write, monkeypatch):
    for name in ("10.bin", "2.bin", "2.label", ".hidden.bin", "poses.txt", "places.csv", "deep/1.ply"):
        write(f"run [é 1]/{name}")
    monkeypatch.setenv("HOME", str(tmp_path))

    def names(*patterns):
        return [path.name for path in find_scans([f"~/run [é 1]/{pattern}" for pattern in patterns])]

    assert names("") == names("*") == ["2.bin", "10.bin"]
    assert names("**/*") == ["2.bin", "10.bin", "1.ply"]
    assert names("10.bin", "deep/../*.bin") == ["10.bin", "2.bin"]
    assert "nothing matches" in refusal(names, "*.laz")
    assert "found no scans" in refusal(names, "*.label")


def test_a_literal_name_wins_over_its_glob_reading(write):
    write("a1.bin")
    literal = write("a[1].bin")
    assert find_scans([str(literal)]) == [literal]


@pytest.mark.parametrize(
    ("row", "time"),
    [
        ("0 -1 0 5 1 0 0 6 0 0 1 7", None),
        ("0,-1,0,5,1,0,0,6,0,0,1,7,0,0,0,1", None),
        ("1400505893.25 0 -1 0 5 1 0 0 6 0 0 1 7", 1400505893.25),
        ("2.5 0 -1 0 5 1 0 0 6 0 0 1 7 0 0 0 1", 2.5),
        ("# timestamp tx ty tz qx qy qz qw\n2.5 5 6 7 0 0 0.70711 0.70711", 2.5),
        ("t,x,y,z,qw,qx,qy,qz\n2.5,5,6,7,0.70711,0,0,0.70711", 2.5),
        ("timestamp_ns,qw,qx,qy,qz,tx_m,ty_m,tz_m,note\n25,0.70711,0,0,0.70711,5,6,7,parked", 25),
    ],
)
def test_every_spelling_of_a_pose_gives_the_same_matrix(write, row, time):
    poses = read_poses(write("poses.txt", row))
    assert np.allclose(poses.matrices, [[[0, -1, 0, 5], [1, 0, 0, 6], [0, 0, 1, 7], [0, 0, 0, 1]]])
    assert poses.times is None if time is None else poses.times.tolist() == [time]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("1 2 3 4 5 6", "has 6 numbers"),
        ("1 0 0 0 0 1 0 0 0 0 1 0 5 6 7 1", "row by row"),
        ("0 1 2 3 0 0 0 0", "unit quaternion"),
        ("0 1 2 3 0 0 0 1\n1 1 2 3", "pose 2"),
    ],
)
def test_a_wrong_pose_is_refused(write, text, says):
    assert says in refusal(read_poses, write("poses.txt", text))


def test_sweeps_merge_into_the_last_frame_newest_first():
    old = Cloud(np.array([[1.001, 0, 0]]), {"intensity": np.float32([7]), "ring": np.float32([3])})
    new = Cloud(np.array([[9.0, 9, 9]]), {"intensity": np.float32([8])})
    matrices = np.tile(np.eye(4), (2, 1, 1))
    matrices[:, 0, 3] = 8_000_000, 8_000_003
    matrices[1, :2, :2] = [[0, -1], [1, 0]]
    merged = merge_sweeps([old, new], matrices, np.array([1.6e9, 1.6e9 + 0.25]))
    assert np.allclose(merged.xyz, [[9, 9, 9], [0, 1.999, 0]], atol=1e-8)
    columns = {name: values.tolist() for name, values in merged.attributes.items()}
    assert columns == {"intensity": [8, 7], "time_lag": [0, 0.25]}
    assert "oldest first" in refusal(merge_sweeps, [old, new], matrices, np.array([1, 0]))
    assert "one pose" in refusal(merge_sweeps, [old], matrices, np.array([0, 1]))


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("timestamp,northing,easting\n14005058931707651,5735848.25,620023.5\n", "14005058931707651"),
        ("\ufeffFile;X;Y\r\nrun\\007.pcd.bin;5735848,25;620023,5\r\n;;\r\n", "007"),
        ("easting,northing,file\n620023.5,5735848.25,a/12.50.bin\n", "12.50"),
    ],
)
def test_positions_are_keyed_by_the_scans_name_as_text(write, text, name):
    assert read_positions(write("places.csv", text)) == {name: (5735848.25, 620023.5)}


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("a,1,2\n", "needs the header"),
        ("file,x,y\na,1,2\nb,,2\n", "row 2 lacks"),
        ("file,x,y\na.bin,1,2\na.ply,3,4\n", "two different positions"),
    ],
)
def test_wrong_positions_are_refused(write, text, says):
    assert says in refusal(read_positions, write("places.csv", text))


@settings(max_examples=40, deadline=None)
@given(
    st.lists(st.tuples(*[st.integers(-5, 5) | st.just(2**40)] * 3), min_size=1, max_size=40),
    st.sampled_from([2, 3]),
    st.sampled_from([1, 2, 4]),
)
def test_sparsity_equals_a_count_of_all_pairs(points, axes, stride):
    cells = np.array(points)[:, :axes]
    voxels = np.unique(cells // stride, axis=0)
    pairs = (np.abs(voxels[:, None] - voxels).max(axis=2) <= 1).sum()
    assert sparsity_by_stride(cells, (stride,)) == [StrideFacts(stride, len(voxels), pairs / len(voxels))]
