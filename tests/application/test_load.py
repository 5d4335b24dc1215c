"""`sparsebench.load`: from an application's points to its answers."""

import pickle
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import sparsebench
from sparsebench.common.errors import InputError
from support.clouds import DETECTOR, inferred, street
from support.paths import PLUGINS, SCANS, needs_scans

POINTS = street()
NAMES = ["x", "y", "z", "intensity"]


@pytest.fixture(scope="module")
def load():
    def loaded(workload="tiny-unet", **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(PLUGINS)
            return sparsebench.load(workload, **{"engine": "reference", "threads": 1, **options})

    return loaded


@pytest.fixture(scope="module")
def model(load):
    return load()


@pytest.fixture(scope="module")
def labels(model):
    return model(POINTS)["labels"]


def application(project, code):
    """In an interpreter of its own, since it loads an engine for good."""
    np.save(project.path / "points.npy", POINTS)
    start = "import os, random, sys, numpy as np, torch, sparsebench\npoints = np.load('points.npy')\n"
    command = [sys.executable, "-c", start + textwrap.dedent(code)]
    done = subprocess.run(command, cwd=project.path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_each_point_gets_infers_label_and_scores_that_agree(here, model):
    points = POINTS.copy()
    points[[5, 50], [0, 2]], points[[7, 8], :3], points[9, 3] = (np.nan, np.inf), 0, np.nan
    left_out = np.isin(np.arange(len(points)), [5, 7, 8, 50])
    outputs, expected = inferred(here, "tiny-unet", points)
    answer = model(points, raw=True)

    assert len(set(expected)) > 1 and np.array_equal(answer["labels"][~left_out], expected)
    assert (answer["labels"][left_out] == -1).all() and not answer["scores"][left_out].any()
    assert np.array_equal(answer["scores"][~left_out].argmax(1), expected)
    np.testing.assert_allclose(answer["scores"][~left_out].sum(1), 1, rtol=1e-5)
    np.testing.assert_allclose(answer["outputs"]["logits.feats"], outputs["logits.feats"], atol=1e-5)


def test_points_beyond_the_range_or_the_cap_have_no_label(here):
    voxels = {"range": [0, -5, -5, 5, 5, 5], "max_voxels": 700}
    here.write("workloads/half.yaml", {"extends": "tiny-unet", "voxels": voxels})
    half = sparsebench.load("half", "reference", threads=1)
    found = half(POINTS)["labels"]
    assert (found[POINTS[:, 0] < 0] == -1).all() and (found[POINTS[:, 0] >= 0] == -1).any()
    assert np.array_equal(found[found >= 0], inferred(here, "half", POINTS)[1])
    with pytest.raises(sparsebench.CloudError, match="no point is in range"):
        half(POINTS + np.array([100, 0, 0, 0]))


def _records(dtypes, names=NAMES, points=POINTS):
    return np.rec.fromarrays(list(points.T), formats=dtypes, names=names)


@pytest.mark.parametrize(
    "points",
    [
        POINTS.astype(np.float64),
        POINTS.astype(">f4"),
        np.asfortranarray(POINTS),
        np.repeat(POINTS, 2, axis=0)[::2],
        POINTS.tolist(),
        POINTS * [1, 1, 1, 255],
        _records([">f4", "f8", "f4", "f4"]),
        _records(["f4"] * 4, ["Remission", "Z", "Y", "X"], POINTS[:, ::-1]).reshape(30, 100),
    ],
    ids=["float64", "big-endian", "by column", "strided", "lists", "0 to 255", "fields", "organised"],
)
def test_the_same_points_in_another_form_get_the_same_labels(model, labels, points):
    assert np.array_equal(model(points)["labels"], labels)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_tensor_is_answered_with_tensors(model, dtype):
    points = torch.tensor(POINTS, dtype=dtype, requires_grad=True)
    with torch.autocast("cpu"):
        answer = model(points)
    expected = model(points.detach().float().numpy())
    assert torch.equal(answer["labels"], torch.from_numpy(expected["labels"]))
    assert torch.equal(answer["scores"], torch.from_numpy(expected["scores"]))


def test_a_user_states_other_columns_and_ranges(load, labels):
    points = np.column_stack([np.zeros(len(POINTS)), POINTS * [1, 1, 1, 4096]])
    assert np.array_equal(load(columns="_ x y z intensity", intensity_range=(0, 4096))(points)["labels"], labels)
    dark = load()(POINTS * [1, 1, 1, 0])["labels"]
    assert np.array_equal(load(columns="x y z")(POINTS[:, :3])["labels"], dark)


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (POINTS.ravel(), r"shape \(12000,\).*x, y, z, intensity"),
        (POINTS.T, r"shape \(4, 3000\)"),
        (POINTS[None], r"shape \(1, 3000, 4\)"),
        (np.hstack([POINTS, POINTS]), "`columns` of load"),
        (POINTS[:, :3], "reads intensity"),
        (POINTS * [1, 1, 1, 4096], "intensity_range="),
        (POINTS * [1e9, 1, 1, 1], "past the limit"),
        (_records(["f4"] * 4, ["u", "v", "w", "i"]), "fields named x, y and z"),
        ("scan.bin", "not numbers"),
        (None, "not numbers"),
        ([[1, 2, 3, 0], [1]], "not an array"),
    ],
)
def test_a_malformed_cloud_is_refused_and_the_next_is_answered(model, labels, points, message):
    with pytest.raises(sparsebench.CloudError, match=message):
        model(points)
    assert np.array_equal(model(POINTS[:100])["labels"] >= 0, np.ones(100, bool))


@pytest.mark.parametrize("points", [[], POINTS[:0], np.full((3, 4), np.nan), np.zeros((3, 4))])
def test_a_cloud_with_no_measurement_has_no_labels(model, points):
    answer = model(points)
    assert answer["labels"].tolist() == [-1] * len(points) and answer["scores"].shape == (len(points), 6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": "x y intensity"}, "must name x, y and z"),
        ({"intensity_range": (1, 0)}, "lowest value"),
        ({"threads": 0}, "threads must be"),
        ({"device": "tpu"}, "cpu, cuda"),
        ({"precision": "fp12"}, "must be one of"),
        ({"weights": "absent.pth"}, "cannot read the weights"),
    ],
)
def test_bad_arguments_are_named(load, options, message):
    with pytest.raises(InputError, match=message):
        load(**options)


def test_a_detector_gives_infers_boxes_for_merged_sweeps_and_for_a_sweep_with_rings(here):
    here.write("workloads/near.yaml", DETECTOR)
    detector, rows = sparsebench.load("near", "reference", threads=1), np.arange(len(POINTS))
    sweeps, single = (np.column_stack([POINTS * [1, 1, 1, 255], fifth]) for fifth in (rows % 10 / 20, rows % 32))
    answer, expected = detector(sweeps), inferred(here, "near", sweeps.astype(np.float32), "sweeps.pcd.bin")[1]

    assert len(expected) and detector.classes[0] == "car"
    np.testing.assert_allclose(answer["boxes"], expected, atol=1e-3)
    assert np.array_equal(answer["labels"], expected[:, 1]) and np.array_equal(answer["scores"], answer["boxes"][:, 2])
    assert np.array_equal(detector(single)["boxes"], detector(single[:, :4])["boxes"])
    assert detector([])["boxes"].shape == (0, 12)
    far = detector(sweeps + np.array([500_000, 4_000_000, 0, 0, 0]))["boxes"]
    assert np.abs(far[:, 3:5] - [500_000, 4_000_000]).max() < 20


@pytest.mark.slow
def test_a_retrieval_network_gives_infers_descriptor(here):
    retriever = sparsebench.load("minkloc3d", "reference", threads=1)
    np.testing.assert_allclose(retriever(POINTS)["descriptor"], inferred(here, "minkloc3d", POINTS)[1][0], rtol=1e-4)
    with pytest.raises(sparsebench.CloudError, match="no output"):
        retriever([])


def test_a_workload_with_no_task_gives_its_outputs(load):
    outputs = load("tiny")(POINTS[:, :3] / 4)["outputs"]
    rows, sites = outputs["input.rows"], outputs["input.coords"]
    inside = POINTS[rows >= 0, :3].astype(np.float64) / 4
    assert np.array_equal(sites[rows[rows >= 0], 1:], np.floor((inside + 1) / 0.04))
    assert any(name.endswith(".feats") for name in outputs)


def test_an_answer_is_its_own_and_can_be_sent_to_another_process(model, labels):
    before, answer = POINTS.copy(), model(POINTS)
    model(street(seed=1))
    assert np.array_equal(pickle.loads(pickle.dumps(answer))["labels"], labels) and np.array_equal(before, POINTS)


@pytest.mark.slow
def test_real_engines_are_right_from_several_threads_and_leave_the_process_as_it_was(project):
    application(
        project,
        """
        import gc
        from concurrent.futures import ThreadPoolExecutor
        from sparsebench.common.errors import Unsupported

        def state():
            flags = torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32, torch.is_grad_enabled()
            seeds = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
            with ThreadPoolExecutor(1) as new_thread:
                threads = torch.get_num_threads(), new_thread.submit(torch.get_num_threads).result()
            return threads, flags, seeds, dict(os.environ), list(sys.path), gc.isenabled(), gc.get_freeze_count()

        torch.set_num_threads(3)
        before = state()
        expected = sparsebench.load("tiny-unet", "reference", threads=1)(points)["scores"]
        models = [sparsebench.load("tiny-unet", "native", threads=2), sparsebench.load("tiny-unet", "spconv")]
        assert [model.threads for model in models] == [2, 1]
        with ThreadPoolExecutor(4) as pool:
            for scores in pool.map(lambda model: model(points)["scores"], models * 8):
                np.testing.assert_allclose(scores, expected, atol=1e-5)
        for model in models:
            np.testing.assert_allclose(model(points)["scores"], expected, atol=1e-5)
        assert state() == before

        for engine, threads, refusal in [("spconv", 2, Unsupported), ("spconv@2.3.6", 1, ImportError)]:
            try:
                sparsebench.load("tiny-unet", engine, threads=threads)
                sys.exit(f"{engine} was loaded")
            except refusal:
                pass
        """,
    )


def test_an_engine_sees_its_own_thread_count_whatever_the_callers_is(here):
    here.write("envs/counting.yaml", {"adapter": "counting"})
    here.write(
        "adapters/counting.py",
        "import torch\nfrom .reference import Reference\n\nclass Counting(Reference):\n"
        "    def tensor(self, *given):\n        raise LookupError(torch.get_num_threads())\n",
    )
    counting = sparsebench.load("tiny-unet", "counting", threads=5)
    with ThreadPoolExecutor(1) as pool, pytest.raises(LookupError, match=r"^5$"):
        pool.submit(counting, POINTS).result()
    assert torch.get_num_threads() != 5


def test_a_missing_engine_says_what_to_install(here):
    here.write("adapters/absent.py", "import an_absent_engine\n")
    here.write("envs/absent.yaml", {"adapter": "absent", "requirements": ["an-engine==2.0"], "torch": "1.0"})
    with pytest.raises(ImportError, match=r"needs an_absent_engine.*pip install an-engine==2\.0"):
        sparsebench.load("tiny-unet", "absent")


@pytest.mark.slow
def test_an_edited_backbone_is_loaded_anew_and_the_earlier_model_keeps_its_own(project):
    code = """
        from pathlib import Path
        first, file = sparsebench.load("tiny-unet", "reference"), Path("workloads/tiny_unet.py")
        file.write_text(file.read_text().replace("8, 6, relu", "8, 9, relu"))
        print(*(model(points)["scores"].shape[1] for model in (sparsebench.load("tiny-unet", "reference"), first)))
        """
    assert application(project, code).split() == ["9", "6"]


@needs_scans
@pytest.mark.slow
def test_a_real_scan_gets_infers_labels(here, model):
    points = np.fromfile(SCANS / "kitti_object_000000.bin", np.float32).reshape(-1, 4)
    found = model(points)["labels"]
    assert np.array_equal(found[found >= 0], inferred(here, "tiny-unet", points)[1])


def test_a_sensors_mark_for_no_return_beyond_float32s_cells_is_refused(load):
    points = POINTS.copy()
    points[3, 0] = np.finfo(np.float32).max
    with pytest.raises(sparsebench.CloudError, match=r"3\.4e\+38"):
        load("minkunet18-w16")(points)
