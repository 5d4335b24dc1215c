"""Large maps: tiles give the labels of one pass, only checked runs have a speed, and a killed run resumes."""

import shutil
import time

import laspy
import numpy as np
import pytest
from plyfile import PlyData
from pydantic import TypeAdapter

from sparsebench.common.errors import InputError
from sparsebench.config.request import Request
from sparsebench.config.yaml_files import merged
from sparsebench.results import store
from sparsebench.results.tiled_records import TiledRecord
from sparsebench.run.plan import make_plan
from sparsebench.simulator.town import simulate_town
from sparsebench.tiling import labels
from sparsebench.tiling.tiles import Tiling, aligned_tiling, around
from support.engines import empty_cache
from support.project import Project


def terrain(count=6000, seed=0):
    """x, y, z and intensity of a rough hillside, 24 m wide, around the origin."""
    random = np.random.default_rng(seed)
    xy = random.uniform(-12, 12, (count, 2))
    z = np.sin(xy[:, 0]) + np.cos(xy[:, 1] / 2) + random.normal(0, 0.1, count)
    return np.column_stack([xy, z, random.random(count)]).astype(np.float32)


def segment(project, *flags, workload="tiny-unet", code=0):
    return TypeAdapter(TiledRecord).validate_python(project.json("map", workload, *flags, code=code))


def stored(project):
    return store.load_kind(TiledRecord, project.path / "results")


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """The terrain in two files, labelled with a halo beyond the network's reach."""
    project, points = Project(tmp_path_factory.mktemp("map")), terrain()
    points[:2500].tofile(project.path / "part1.bin")
    points[2500:].tofile(project.path / "part2.bin")
    flags = ["--input", "part*.bin", "--tile", 6.3, "--halo", 3.6, "--engine", "spconv", "--untiled", "--check", 3]
    cache = {"SPARSEBENCH_CACHE": str(empty_cache(project.path / "cache"))}
    return project, project.cli("map", "tiny-unet", *flags, "--output", "labels.ply", "--json", env=cache)


def test_with_a_halo_beyond_the_networks_reach_tiles_give_the_scores_of_one_pass(labelled):
    (project, done), points = labelled, terrain()
    record = TypeAdapter(TiledRecord).validate_json(done.stdout)
    points.tofile(project.path / "whole.bin")
    project.cli("infer", "tiny-unet", "--input", "whole.bin", "--output", "whole.npz")

    whole, ours = np.load(project.path / "whole.npz"), PlyData.read(project.path / "labels.ply")["vertex"]
    logits = dict(zip(map(tuple, whole["logits.coords"][:, 1:]), whole["logits.feats"], strict=True))
    scores = np.exp([logits[tuple(cell)] for cell in np.floor(points[:, :3] / 0.25)])
    assert len(set(ours["label"])) > 2
    np.testing.assert_array_equal(ours["label"], scores.argmax(1))
    np.testing.assert_allclose(ours["confidence"], scores.max(1) / scores.sum(1), rtol=1e-5)
    np.testing.assert_array_equal(np.column_stack([ours[axis] for axis in "xyz"]), points[:, :3])

    case = record.cases[0]
    assert (record.tile_m, record.halo_m, record.map.tiles, record.map.points) == (7, 4, 16, 6000)
    assert (case.agreement, case.parity.passes) == (1, 3)
    assert 0 < case.checked_voxels < case.voxels and case.memory.total_mb > 0 and record.points_per_s(case) > 0
    assert stored(project) == [record]
    assert [path.name for path in (project.path / "cache/maps").iterdir()] == [".locks"]  # no tile is kept


def test_tiles_shares_sum_to_one_and_the_outer_halo_has_none():
    tiling, cells = Tiling(side=32, halo=16, stride=16), np.mgrid[-32:0, 64:96].reshape(2, -1).T
    shares = {tile: tiling.weights(tile, cells) for tile in around((-1, 2))}
    np.testing.assert_allclose(sum(shares.values()), 1)
    assert cells[shares[0, 2] > 0, 0].min() == -4
    assert aligned_tiling(10, 1, 0.05, 16) == Tiling(208, 32, 16)
    assert aligned_tiling(12.8, 0, 0.05, 16) == Tiling(256, 0, 16)


def test_where_tiles_meet_their_scores_are_averaged_by_weight(tmp_path):
    opinions = {(0, 0): ([0.6, 0.4], [1, 0.75, 0]), (1, 0): ([0.1, 0.9], [0, 0.25, 1])}
    paths = {tile: tmp_path / f"{tile[0]}.npz" for tile in opinions}
    for tile, (scores, weights) in opinions.items():
        np.savez(paths[tile], **labels.votes(np.arange(3), np.zeros(3, int), np.log([scores]), np.array(weights)))
    found = np.empty(3, labels.LABELLED)
    labels.merge(paths, found)
    assert found["label"].tolist() == [0, 1, 1]
    np.testing.assert_allclose(found["confidence"], [0.6, 0.525, 0.9], rtol=1e-6)


def test_a_wrong_engine_gets_no_speed_and_writes_no_labels(project):
    terrain(1500).tofile(project.path / "map.bin")
    flags = ["--input", "map.bin", "--tile", 8, "--engine", project.faulty("nan", "final"), "--output", "labels.npy"]
    record = segment(project, *flags, code=1)
    case = record.cases[0]
    assert (case.status, case.seconds, record.points_per_s(case)) == ("mismatch", {}, None)
    assert "NaN" in case.reason
    assert not (project.path / "labels.npy").exists()


GAINING = """
from .reference import Reference


class Gaining(Reference):
    def convolution(self, layer):
        convolve = super().convolution(layer)
        return (lambda *arguments: convolve(*arguments) * 1.005) if layer.name == "middle" else convolve
"""
FITFUL = """
from .reference import Reference


class Fitful(Reference):
    '''Wrong in one row of its fourth pass alone, as a race can be.'''

    passes = 0

    def convolution(self, layer):
        convolve = super().convolution(layer)

        def planted(x, source, target):
            y = convolve(x, source, target)
            self.passes += 1
            y[0] += 3 * (self.passes == 4)
            return y

        return planted if layer.name == "final" else convolve
"""


@pytest.mark.parametrize(
    ("flags", "reason"), [([], "worst row"), pytest.param(["--check", 1], "two passes", marks=pytest.mark.slow)]
)
def test_a_fault_that_spares_the_first_tiles_is_still_found(project, flags, reason):
    terrain(1500).tofile(project.path / "map.bin")
    project.write("adapters/fitful.py", FITFUL)
    project.write("envs/fitful.yaml", {"adapter": "fitful"})
    earlier = project.write("labels.npy", b"earlier labels")
    record = segment(project, "--input=map.bin", "--tile=8", "--engine=fitful", "--output", earlier, *flags, code=1)
    assert record.cases[0].status == "mismatch" and reason in record.cases[0].reason
    assert earlier.read_bytes() == b"earlier labels"


@pytest.mark.slow
def test_a_survey_in_files_with_a_dark_one_and_missing_returns_gets_the_labels_of_one_clean_file(project):
    points = terrain(2000)
    points[:, 3] = np.round(points[:, 3] * np.repeat([200, 60_000], 1000))
    np.save(project.path / "clean.npy", points)
    holed = np.insert(points, [0, 7, 7, 1500, 2000], np.nan, axis=0)
    np.save(project.path / "part1.npy", holed[:1000])
    np.save(project.path / "part2.npy", holed[1000:])
    segment(project, "--input", "clean.npy", "--tile", 16, "--output", "a.npy")
    segment(project, "--input", "part*.npy", "--tile", 16, "--output", "b.npy")

    expected = np.full(len(holed), -1)
    expected[np.isfinite(holed[:, 0])] = np.load(project.path / "a.npy")
    np.testing.assert_array_equal(np.load(project.path / "b.npy"), expected)


def test_tiles_are_not_used_again_once_the_input_weights_or_settings_change(here):
    def identity(changes=None, tile=8, threads=1, **settings):
        given = {"extends": "tiny-unet", "input": {"scans": ["map.bin"]}, "checkpoint": {"path": "unet.pth"}}
        suite = {"workloads": [merged(given, changes or {})], "map": {"tile": tile, **settings}}
        here.write("workloads/suites/tiles.yaml", {"extends": "brief", **suite})
        (job,) = make_plan(Request(suite="tiles", threads=threads)).jobs
        return job.key()

    here.write("map.bin", terrain(99).tobytes())
    here.write("unet.pth", b"first")
    assert identity() == identity()
    found = [identity(), identity(tile=9), identity(threads=2), identity(halo=1), identity(local_xy=True)]
    found += [identity(check=1), identity({"voxels": {"size": 0.5}}), identity({"input": {"intensity_scale": 2}})]
    for name, content in (("map.bin", terrain(99, seed=1).tobytes()), ("unet.pth", b"other")):
        here.write(name, content)
        found.append(identity())
    assert len(set(found)) == len(found)


@pytest.mark.slow
def test_a_killed_run_resumes_with_the_same_labels(project, own_cache):
    terrain().tofile(project.path / "map.bin")
    flags = ["--input", "map.bin", "--tile", 6, "--halo", 1, "--engine", project.faulty("slow", amount=0.2)]
    first = segment(project, *flags, "--output", "first.npy")
    process = project.start("map", "tiny-unet", *flags, "--output", "second.npy")
    while len(list(own_cache.glob("maps/*/0/*/*.json"))) < 4:
        assert process.poll() is None
        time.sleep(0.02)
    process.kill()
    process.communicate()
    assert not (project.path / "second.npy").exists()
    second = segment(project, *flags, "--output", "second.npy")

    assert first.cases[0].resumed_tiles == 0 and 4 <= second.cases[0].resumed_tiles < second.map.tiles
    assert second.cases[0].labels_digest == first.cases[0].labels_digest
    assert second.cases[0].parity == first.cases[0].parity
    np.testing.assert_array_equal(np.load(project.path / "second.npy"), np.load(project.path / "first.npy"))


@pytest.mark.slow
def test_a_suite_sweeps_tile_and_voxel_size_into_a_report_that_merges_by_copying(project):
    terrain().tofile(project.path / "map.bin")
    settings = {"tile": [4, 12], "halo": 0, "untiled": True}
    suite = {"engines": ["reference"], "workloads": ["tiny-unet"], "sweep": {"voxel_size": [0.25, 0.5]}}
    project.write("workloads/suites/tiles.yaml", {**suite, "map": settings})
    project.run("--scan", "map.bin", suite="tiles")
    agreement = {(record.voxel_m, record.tile_m): record.cases[0].agreement for record in stored(project)}
    assert len(agreement) == 4 and agreement[0.5, 4] < agreement[0.5, 12] < 1

    assert f"{agreement[0.5, 4]:.2%}" in project.run("--scan", "map.bin", suite="tiles").stdout
    assert len(stored(project)) == 4 and project.records() == []
    shutil.copytree(project.path / "results" / "cpu", project.path / "results" / "copy")
    project.cli("report")
    page = (project.path / "reports" / "report.md").read_text()
    assert "## Large maps" in page and page.count(f"| {agreement[0.5, 4]:.2%} |") == 1
    assert (project.path / "reports" / "figures" / "maps.svg").exists()


@pytest.mark.parametrize("flags", [{"batch": 2}, {"sustain": 1}])
def test_a_suite_of_maps_refuses_what_it_would_ignore(here, flags):
    assert make_plan(Request(suite="maps")).jobs[0].settings.untiled
    with pytest.raises(InputError, match="segments one whole map"):
        make_plan(Request(suite="maps", **flags))


@pytest.mark.slow
def test_a_georeferenced_file_and_posed_scans_come_back_in_their_own_frame(project):
    points, far = terrain(1500), np.array([500_000, 4_000_000, 0])
    header = laspy.LasHeader(point_format=3)
    header.offsets, header.scales = far, [0.001] * 3
    las = laspy.LasData(header)
    las.xyz = points[:, :3] + far
    las.write(project.path / "map.laz")
    assert "recentred" in segment(project, "--input", "map.laz", "--tile", 8, "--output", "a.ply").map.notes[0]
    for name in ("scans/0.bin", "scans/1.bin"):
        project.write(name, points.tobytes())
    project.write("poses.txt", "1 0 0 0 0 1 0 0 0 0 1 0\n0 -1 0 30 1 0 0 0 0 0 1 0\n")
    segment(project, "--input", "scans", "--poses", "poses.txt", "--tile", 16, "--output", "b.ply")

    turned = np.column_stack([30 - points[:, 1], points[:, 0], points[:, 2]])
    for name, expected in (("a.ply", points[:, :3] + far), ("b.ply", np.vstack([points[:, :3], turned]))):
        ours = PlyData.read(project.path / name)["vertex"]
        np.testing.assert_allclose(np.column_stack([ours[axis] for axis in "xyz"]), expected, atol=1e-3, rtol=0)


@pytest.mark.slow
def test_two_copies_of_a_place_far_apart_get_the_same_labels(project):
    points = np.round(terrain(1000) * 64) / 64
    np.vstack([points, points + np.float32([640, 0, 0, 0])]).tofile(project.path / "map.bin")
    project.write("workloads/xy.yaml", {"extends": "tiny-unet", "voxels": {"features": ["x", "y", "z"]}})
    for flags, same in (([], True), (["--map-xy"], False)):
        record = segment(project, "--input", "map.bin", "--tile", 16, "--output", "out.npy", *flags, workload="xy")
        assert np.array_equal(*np.split(np.load(project.path / "out.npy"), 2)) == same
        assert record.local_xy == any("tile's middle" in note for note in record.map.notes) == same


@pytest.mark.slow
def test_a_network_on_points_runs_in_tiles_that_follow_its_coarsest_grid(project):
    terrain(1500).tofile(project.path / "map.bin")
    project.write("workloads/small.yaml", {"extends": "kpfcnn", "network": {"width": 8}})
    flags = ["--input", "map.bin", "--engine", "kdtree", "--voxel-size", 0.25, "--tile", 11, "--halo", 3]
    record = segment(project, *flags, "--local-xy", "--untiled", workload="small")
    assert (record.tile_m, record.halo_m) == (12, 4) and record.cases[0].agreement > 0.8


def test_a_simulated_map_has_the_points_asked_for_and_holds_every_smaller_one():
    small, large = ([part.xyz for part in simulate_town(points)] for points in (5000, 1_200_000))
    assert (sum(map(len, small)), sum(map(len, large)), len(large)) == (5000, 1_200_000, 2)
    np.testing.assert_array_equal(small[0], large[0][:5000])
    assert large[0][:, 0].max() < large[1][:, 0].min()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["tiny-unet"], "either --input"),
        (["tiny", "--points", 9], "task is segmentation"),
        (["tiny-unet", "--points", 9, "--tile", -1], "tile"),
        (["tiny-unet", "--points", 9, "--tile", 2, "--halo", 9], "wider than the tile"),
        (["tiny-unet", "--points", 10**8, "--untiled"], "at most 20,000,000"),
        (["tiny-unet", "--points", 9, "--output", "labels.csv"], "must end in .npy"),
        (["tiny-unet", "--input", "map.npy", "--output", "map.npy"], "that this command reads"),
        (["tiny-unet", "--input", "map.npy"], "past the limit"),
    ],
)
def test_bad_requests_are_refused(project, flags, message):
    np.save(project.path / "map.npy", np.vstack([terrain(99), [[9e6, 0, 0, 0]]]))
    assert message in project.cli("map", *flags, code=2).stderr


def test_labels_from_untrained_weights_say_so_wherever_they_go(labelled):
    project, done = labelled
    for text in (done.stdout, done.stderr, *PlyData.read(project.path / "labels.ply").comments[-1:]):
        assert "the labels mean nothing" in text


@pytest.mark.slow
def test_in_fp16_a_small_gain_in_one_layer_costs_a_map_its_labels(project):
    terrain(1500).tofile(project.path / "map.bin")
    project.write("adapters/gaining.py", GAINING)
    project.write("envs/gaining.yaml", {"adapter": "gaining"})
    flags = ["--input", "map.bin", "--precision", "fp16", "--engine"]
    assert segment(project, *flags, "reference").cases[0].status == "ok"
    assert "layer middle is the first to diverge" in segment(project, *flags, "gaining", code=1).cases[0].reason
