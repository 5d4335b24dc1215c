"""Files as sensors, survey programs and ROS write them."""

import tracemalloc

import laspy
import numpy as np
import pytest
from laspy.vlrs.known import GeoKeyDirectoryVlr, GeoKeyEntryStruct
from plyfile import PlyData, PlyElement
from pyproj import CRS
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from sparsebench.common.errors import InputError
from sparsebench.scans.bags import list_messages
from sparsebench.scans.paths import MAP_COMMENT, find_scans
from sparsebench.scans.poses import read_poses
from sparsebench.scans.positions import read_positions
from sparsebench.scans.readers import read_scan
from support.scans import BYTES, COUNT, FRACTIONS, RINGS, XYZ, close, feats, frames, save

FOOT, SURVEY_FOOT = 0.3048, 1200 / 3937
OUSTER = """VERSION 0.7
FIELDS x y z _ intensity ring _ range _
SIZE 4 4 4 1 4 1 1 4 1
TYPE F F F U F U U U U
COUNT 1 1 1 4 1 1 0 1 3
WIDTH 400
HEIGHT 1
POINTS 400
DATA binary
"""
POINT = np.dtype(
    {"names": [*"xyz", "intensity", "ring"], "formats": [*"ffffB"], "offsets": [0, 4, 8, 16, 20], "itemsize": 28}
)


def padded(xyz, intensity=BYTES):
    points = np.zeros(len(xyz), POINT)
    for name, values in zip(POINT.names, [*xyz.T, intensity, RINGS], strict=True):
        points[name] = np.resize(values, len(xyz))
    return points


def text(header, table, separator=" "):
    return header + "".join(separator.join(map(str, row)) + "\n" for row in np.asarray(table).tolist())


@pytest.mark.parametrize("missing", [[], [3], list(range(0, COUNT, 3))])
def test_a_padded_pcd_is_read_without_its_no_return_points(here, missing):
    xyz = XYZ.copy()
    xyz[missing] = 0
    cloud = read_scan(here.write("ouster.pcd", OUSTER.encode() + padded(xyz).tobytes()))
    assert np.array_equal(cloud.xyz, np.delete(XYZ, missing, axis=0))
    assert np.array_equal(cloud.attributes["intensity"], np.delete(BYTES, missing))
    assert cloud.dropped == cloud.no_returns == len(missing)


def test_a_scan_of_no_returns_is_empty_but_a_models_origin_is_a_point(here):
    with pytest.raises(InputError, match="is empty: its 400 points"):
        read_scan(here.write("livox.pcd", OUSTER.encode() + padded(XYZ * 0).tobytes()))
    assert len(read_scan(here.write("model.xyz", "0 0 0\n1 0 0\n0 1 0\n")).xyz) == 3


def test_a_wrong_pcd_header_is_told_by_its_line(here):
    with pytest.raises(InputError, match="the SIZE line of its PCD header"):
        read_scan(here.write("bad.pcd", OUSTER.replace("SIZE 4", "SIZE 0")))


@pytest.mark.parametrize("colour", [[], [BYTES, BYTES, BYTES]])
@pytest.mark.parametrize(("stored", "expected"), [(BYTES * 7 - 2048, BYTES * 7 / 4095), (BYTES, BYTES / 255)])
def test_pts_intensity_is_signed_unless_it_holds_bytes(here, colour, stored, expected):
    here.write("leica.pts", text(f"{COUNT}\n", np.column_stack([XYZ, stored, *colour])))
    close(feats("kitti", scan="leica.pts"), expected)


def test_cloudcompares_names_are_read(here):
    header = f"//X;Y;Z;Rf;Gf;Bf;Scalar_Intensity;Illuminance (PCV);Roughness(0.01)\n{COUNT}\n"
    table = np.column_stack([XYZ, FRACTIONS, FRACTIONS / 2, FRACTIONS / 4, BYTES, FRACTIONS, FRACTIONS])
    here.write("cc.asc", text(header, table, ";"))
    close(feats("kitti", [*"rgb", "intensity"], scan="cc.asc"), table[:, 3:7] / [1, 1, 1, 255] - [0.5, 0.5, 0.5, 0])


@pytest.mark.parametrize(
    ("header", "separator", "metres"),
    [
        ("X (ft),Y (ft),Z (ft)\n", ",", FOOT),
        ("X [mm] Y [mm] Z [mm]\n", " ", 1e-3),
        ("x_mm;y_mm;z_m\n", ";", [1e-3, 1e-3, 1]),
        ("Easting (US survey ft)\tNorthing (US survey ft)\tHeight (m)\n", "\t", [SURVEY_FOOT, SURVEY_FOOT, 1]),
        ("x,y,z\ncm,cm,cm\n", ",", 0.01),
        ("x y z\n[cm] [cm] [m]\n", " ", [0.01, 0.01, 1]),
        ("# Units: millimetres\n", " ", 1e-3),
        ("# x[mm] y[mm] z[mm]\n", " ", 1e-3),
    ],
)
def test_stated_units_become_metres(here, header, separator, metres):
    close(read_scan(here.write("points.csv", text(header, XYZ[:9], separator))).xyz, XYZ[:9] * metres)


def test_poses_and_positions_state_units_too(here):
    poses = read_poses(here.write("poses.csv", "t,x_mm,y_mm,z_mm,qx,qy,qz,qw\n0,1500,0,20,0,0,0,1\n"))
    close(poses.matrices[0, :3, 3], [1.5, 0, 0.02])
    close(read_positions(here.write("places.csv", "file,x (ft),y (ft)\na.bin,10,20\n"))["a"], [3.048, 6.096])


def save_las(path, crs=None, keys=None, version="1.2"):
    las = laspy.create(point_format=3 if version == "1.2" else 6, file_version=version)
    las.header.scales = np.full(3, 1e-7)
    las.x, las.y, las.z = XYZ.T.astype(np.float64)
    if crs:
        las.header.add_crs(CRS(crs))
    if keys:
        directory = GeoKeyDirectoryVlr()
        directory.geo_keys = [GeoKeyEntryStruct(key, 0, 1, value) for key, value in keys.items()]
        directory.geo_keys_header.number_of_keys = len(keys)
        las.header.vlrs.append(directory)
    las.write(path)
    return path


@pytest.mark.parametrize(
    ("stated", "metres"),
    [
        ({"crs": "EPSG:2992"}, FOOT),
        ({"crs": "EPSG:2263+5703", "version": "1.4"}, [SURVEY_FOOT, SURVEY_FOOT, 1]),
        ({"crs": "EPSG:32632", "version": "1.4"}, 1),
        ({"keys": {1024: 1, 2048: 4269, 3072: 32767, 3076: 9002, 4099: 9001}}, [FOOT, FOOT, 1]),
        ({"keys": {3072: 26910, 4096: 6360}}, [1, 1, SURVEY_FOOT]),
    ],
)
def test_a_las_files_units_become_metres(tmp_path, stated, metres):
    close(read_scan(save_las(tmp_path / "a.las", **stated)).xyz, XYZ * metres)


def test_degrees_are_refused(here):
    for path in save_las(here.path / "a.las", "EPSG:4326"), here.write("a.csv", "x (deg),y (deg),z (m)\n8.1,50.2,3\n"):
        with pytest.raises(InputError, match="Project"):
            read_scan(path)


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("x,y,z,intensity\n1.5,2.5,3.5,0.1\n4.5,5.5,-1", "line 3 is a short row, with 3 of 4"),
        ("1.5 2.5 3.5\n4.5 5.5\n6.5 7.5 8.5\n", "line 2 is a short row"),
        (text("", np.column_stack([100 + np.arange(COUNT) / 100, XYZ])), "only counts up"),
        (text("", np.column_stack([np.cumsum(RINGS + 1), XYZ]), ","), "only counts up"),
        (text("", np.column_stack([np.cumsum(FRACTIONS), XYZ, BYTES])), "only counts up"),
        ("x;y;z\n1 234,5;2,5;3,5\n4,5;5,5;6,5\n", "line 2 holds '1 234,5', a number with thousands separators"),
    ],
    ids=["truncated", "short", "times", "point numbers", "uneven times", "thousands"],
)
def test_a_fault_in_a_text_scan_is_named(here, content, says):
    with pytest.raises(InputError, match=says):
        read_scan(here.write("points.txt", content))


def test_points_sorted_by_x_and_empty_cells_are_no_fault(here):
    table = np.column_stack([XYZ, FRACTIONS])[np.argsort(XYZ[:, 0])]
    close(read_scan(here.write("sorted.txt", text("", table))).xyz, table[:, :3])
    assert len(read_scan(here.write("gap.csv", "x,y,z,i\n1,2,3,0.5\n4,5,6,\n")).xyz) == 2


def test_thousands_separators_in_positions_are_named(here):
    path = here.write("places.csv", "timestamp;northing;easting\n1 400 505 893;5 735 000,25;620 000,5\n")
    with pytest.raises(InputError, match="line 2 holds '1 400 505 893', a number with thousands"):
        read_positions(path)


def test_a_folder_does_not_give_what_map_wrote_into_it(here):
    save(here, "survey/a.npy")
    np.save("survey/labels.npy", np.zeros(COUNT, np.int32))
    vertices = PlyElement.describe(np.rec.fromarrays(XYZ.T, names="x,y,z"), "vertex")
    PlyData([vertices], comments=[MAP_COMMENT]).write("survey/labels.ply")
    assert [path.name for path in find_scans(["survey"])] == ["a.npy"]
    assert [path.name for path in find_scans(["survey/labels.ply"])] == ["labels.ply"]


def write_bag(path, topics, storage="MCAP", gap_ns=100_000_000, height=1, row_padding=0):
    """`topics` holds each topic's clouds, as arrays of POINT."""
    ros1 = storage == "ROS1"
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    kinds = "sensor_msgs/msg/PointCloud2 sensor_msgs/msg/PointField std_msgs/msg/Header builtin_interfaces/msg/Time"
    cloud, field, header, time = (store.types[kind] for kind in kinds.split())
    fields = [field(name, offset, 2 if name == "ring" else 7, 1) for name, (_, offset) in POINT.fields.items()]
    head = header(0, time(0, 0), "lidar") if ros1 else header(time(0, 0), "lidar")
    serialise = store.serialize_ros1 if ros1 else store.serialize_cdr
    writer = (
        rosbag1.Writer(path) if ros1 else rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
    )
    with writer:
        for topic, clouds in topics.items():
            connection = writer.add_connection(topic, cloud.__msgtype__, typestore=store)
            for number, points in enumerate(clouds):
                rows = np.pad(points.view(np.uint8).reshape(height, -1), [(0, 0), (0, row_padding)])
                width = len(points) // height
                message = cloud(head, height, width, fields, False, POINT.itemsize, rows.shape[1], rows.ravel(), False)
                writer.write(connection, 10**18 + number * gap_ns, serialise(message, cloud.__msgtype__))


@pytest.mark.parametrize(
    ("written", "scan", "how"),
    [
        ("bag", "bag", {}),
        ("bag", "bag/bag.mcap", {"gap_ns": 0}),
        ("bags/one", "bags", {"storage": "SQLITE3", "height": 4, "row_padding": 12}),
        ("bags/one", "bags/**/*", {"storage": "SQLITE3"}),
        ("old.bag", "old.bag", {"storage": "ROS1"}),
    ],
)
def test_a_bag_gives_the_frames_of_the_same_points_in_bin_files(here, written, scan, how):
    sweeps = [XYZ + np.float32(number) for number in range(4)]
    for number, xyz in enumerate(sweeps):
        save(here, f"drive/{number}.bin", FRACTIONS, xyz=xyz)
    write_bag(here.path / written, {"/points": [padded(xyz, FRACTIONS) for xyz in sweeps]}, **how)
    here.write("poses.txt", "".join(f"1 0 0 {number} 0 1 0 0 0 0 1 0\n" for number in range(4)))
    ours, expected = (
        frames("nuscenes", [*"xyz", "intensity", "time_lag"], {"sweeps": 2}, scan=one, poses="poses.txt")
        for one in (scan, "drive")
    )
    assert len(ours) == 3
    assert [points.feats.tobytes() for points in ours] == [points.feats.tobytes() for points in expected]


def test_a_bags_topic_is_chosen_by_the_flag_and_empty_messages_are_skipped(here):
    write_bag(here.path / "bag", {"/front": [padded(XYZ)], "/rear": [padded(XYZ * 0), padded(XYZ[:0]), padded(-XYZ)]})
    for topic in (None, "/roof"):
        with pytest.raises(InputError, match="Give --topic /front or --topic /rear"):
            frames("kitti", scan="bag", topic=topic)
    (rear,) = frames("kitti", scan="bag", topic="rear")
    assert np.array_equal(rear.xyz, -XYZ)


def test_a_truncated_bag_is_refused_by_name(here):
    write_bag(here.path / "bag", {"/points": [padded(XYZ)]})
    here.write("cut.mcap", (here.path / "bag/bag.mcap").read_bytes()[:-200])
    with pytest.raises(InputError, match=r"cut.mcap: cannot be read as a ROS bag.*complete"):
        frames("kitti", scan="cut.mcap")


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
def test_a_bag_is_never_held_in_memory(here, storage):
    points = padded(np.tile(XYZ, (25, 1)))
    write_bag(here.path / "bag", {"/points": [points] * 150}, storage)
    tracemalloc.start()
    messages = list_messages(here.path / "bag", None)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(messages) == 150
    assert peak < 150 * points.nbytes / 4
