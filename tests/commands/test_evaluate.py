"""`sparsebench evaluate`, on real engines."""

import numpy as np
import pytest

from sparsebench.config.dataset import load_dataset
from sparsebench.results.tables import read_results
from support.made_up_records import case, evaluation, failed, record, save
from support.paths import SCANS, needs_scans

TRAINED = SCANS.parent / "trained"
POINTS = 1500


def cloud(seed, points=POINTS):
    random = np.random.default_rng(seed)
    return np.column_stack([random.uniform(0, 1, (points, 3)) * [8, 8, 1], random.uniform(0, 1, points)]).astype("f4")


@pytest.fixture
def labelled(project):
    """Three labelled scans, in which half of class 1 is out of range, and two that have no labels."""
    voxels, source = {"range": [0, 0, 0, 6, 8, 1]}, {"label_map": {10: 0, 20: 1}}
    project.write("net.yaml", {"extends": "tiny-unet", "voxels": voxels, "input": source})
    for number in range(5):
        points = cloud(number)
        project.write(f"scans/{number}.bin", points.tobytes())
        ids = np.where(points[:, 0] < 4, 10, 20) * (points[:, 1] > 1) * (number < 3)
        if number < 4:
            project.write(f"scans/{number}.label", ids.astype("u4").tobytes())
    return "evaluate", "net.yaml", "--scan", "scans"


def test_a_wrong_or_broken_engine_has_no_score_and_costs_the_others_nothing(project, labelled):
    engines = [project.faulty("mirrored"), project.faulty("segfault"), "reference"]
    wrong, broken, right = project.json(*labelled, *(f"--engine={name}" for name in engines), code=1)
    assert [(one["status"], one["miou"]) for one in (wrong, broken)] == [("mismatch", None), ("crashed", None)]
    assert (right["status"], right["scans"], right["scans_found"]) == ("ok", 3, 5)
    points = np.concatenate([cloud(number) for number in range(3)])
    counted = points[points[:, 1] > 1]
    assert right["counted"].startswith(f"{len(counted):,} labelled points, of which {sum(counted[:, 0] >= 6):,} got")

    again = project.cli(*labelled, "--engine=reference")
    assert "this result is stored" in again.stderr
    assert f"{right['miou']:.6f}" in again.stdout
    assert "Left out for want of labels: 2 scans" in again.stdout
    project.write("scans/2.label", np.full(POINTS, 10, "u4").tobytes())
    (relabelled,) = project.json(*labelled, "--engine=reference")
    assert relabelled["scans_digest"] != right["scans_digest"]
    assert relabelled["miou"] != right["miou"]


RARE_RACE = """
import torch
from .reference import Reference

class Rare(Reference):
    def tensor(self, coords, feats, level):
        return super().tensor(coords, feats + torch.rand_like(feats) * (len(feats) < 100), level)
"""


def test_on_several_threads_a_race_on_any_one_scan_is_found(project, labelled):
    project.write("adapters/rare.py", RARE_RACE)
    project.write("envs/rare.yaml", {"adapter": "rare"})
    project.write("scans/2.bin", cloud(2, 90).tobytes())
    project.write("scans/2.label", np.full(90, 10, "u4").tobytes())
    (found,) = project.json(*labelled, "--engine=rare", "--threads=2", code=1)
    assert (found["status"], found["miou"]) == ("mismatch", None)
    assert found["reason"].startswith("on 2.bin, two passes differ")
    assert found["reason"].endswith("try --threads 1")


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("net.yaml", "give the labelled scans with --scan"),
        ("net.yaml --scan scans/[34].bin", "none of the 2 scans has labels"),
        ("tiny-unet --scan scans", "set input.dataset or input.label_map"),
        ("centerpoint --scan scans", "has no `task` that can be scored"),
        ("centerpoint-detector --scan scans", "give it with --boxes"),
        ("net.yaml --scan scans --boxes b.csv", "--boxes scores detection"),
        ("minkloc3d --scan scans --positions places.csv", "two or more traversals"),
    ],
)
def test_what_cannot_be_scored_is_refused_before_any_engine_starts(project, labelled, arguments, says):
    project.write("places.csv", "file,x,y\n0,0,0\n1,1,1\n")
    assert says in project.cli("evaluate", *arguments.split(), code=2).stderr
    assert not (project.path / "results").exists()


@pytest.mark.slow
def test_retrieval_finds_the_places_of_one_traversal_in_another(project):
    for folder, clouds in {"monday": [0, 1, 2, 3], "friday": [0, 1, 3, 2]}.items():
        project.write(f"{folder}/places.csv", "file,x,y\n" + "".join(f"{n},{100 * n},0\n" for n in range(4)))
        for number, seed in enumerate(clouds):
            project.write(f"{folder}/scans/{number}.bin", cloud(seed, 300).tobytes())
    flags = "--scan", "*/scans/*.bin", "--positions", "*/places.csv", "--engine=reference"
    (found,) = project.json("evaluate", "minkloc3d", *flags)
    assert (found["recall_at_1"], found["counted"]) == (0.5, "8 queries in 2 ordered pairs of traversals")


@pytest.mark.slow
def test_a_detector_scores_fully_on_its_own_boxes_in_the_scans_frame(project):
    shift = [[1, 0, 0, -20], [0, 1, 0, 0], [0, 0, 1, 0]]
    keys = {"voxels": {"range": [0, 0, -5, 7.2, 7.2, 3]}, "network": {"score_threshold": 0.01}}
    project.write("net.yaml", {"extends": "voxelnext-detector", **keys, "input": {"transform": shift}})
    for name in ("a", "unnamed"):
        project.write(f"scans/{name}.bin", (cloud(0, 600) + np.array([20, 0, 0, 0], "f4")).tobytes())
    project.cli("infer", "net.yaml", "--input", "scans/a.bin", "--output", "a.npz")
    names, boxes = load_dataset("nuscenes").classes, np.load(project.path / "a.npz")["objects.boxes"]
    project.write("b.csv", "scan,class,x,y\n" + "".join(f"a,{names[int(b[1])]},{b[3] + 20},{b[4]}\n" for b in boxes))
    (found,) = project.json("evaluate", "net.yaml", "--scan", "scans", "--boxes", "b.csv", "--engine=reference")
    assert (found["map"], found["scans"], found["classes"]) == (pytest.approx(1), 1, names)


@pytest.mark.slow
@needs_scans
def test_a_trained_network_scores_as_it_does_in_minkowski_engine_with_a_confusion_matrix(project):
    flags = "--weights", TRAINED / "small_unet.pth", "--scan", SCANS / "semantickitti_08", "--engine=native"
    (found,) = project.json("evaluate", TRAINED / "small-unet.yaml", *flags)
    iou = dict(zip(found["classes"], found["iou"], strict=True))
    ours = [found[key] for key in ("miou", "miou_all_classes", "accuracy")] + [iou["car"], iou["vegetation"]]
    assert ours == pytest.approx([0.306069, 0.241634, 0.685587, 0.61962, 0.79021], abs=1e-5)


def test_results_come_to_python_as_tables_that_join(tmp_path):
    timed = record(case("a", 10), failed("b"))
    save(tmp_path, timed, evaluation(timed, "a", 0.5))
    tables = read_results(tmp_path)
    assert tables.cases.set_index("engine").latency_ms.isna().to_dict() == {"a": False, "b": True}
    layers = tables.layers.merge(tables.cases[["record", "engine", "latency_ms"]]).set_index("layer")
    assert (layers.layer_ms / layers.latency_ms).to_dict() == pytest.approx({"stem": 0.7, "head": 0.2, "(other)": 0.1})
    assert layers.loc["stem", ["pairs", "kernel_map_ms"]].tolist() == [9000, 2]
    assert tables.evaluations.miou.tolist() == [0.5]
