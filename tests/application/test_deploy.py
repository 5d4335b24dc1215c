"""`sparsebench deploy`, and its packages where there is no sparsebench."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import textwrap
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from rosbags.typesys import Stores, get_typestore

import sparsebench
from support.clouds import DETECTOR, answer_of, elsewhere, engine_python, inferred, street
from support.engines import OLD_PYTHON, needs_old_python, oracle_python
from support.paths import ROOT, SCANS, needs_scans
from support.project import Project

POINTS = street()
TRAINED = SCANS.parent / "trained"


@pytest.fixture(scope="module")
def unet(tmp_path_factory):
    """Checked on a scan too."""
    project = Project(tmp_path_factory.mktemp("deployed") / "my prójekt")
    project.write("secret.bin", POINTS.tobytes())
    project.cli("deploy", "tiny-unet", "--engine", "reference", "--scan", "secret.bin", "--output", "out/unet")
    return project.path / "out" / "unet"


def imported(folder):
    spec = importlib.util.spec_from_file_location(folder.name, folder / "__init__.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize("old", [False, pytest.param(True, marks=[pytest.mark.slow, needs_old_python])])
def test_a_package_that_is_moved_and_renamed_gives_infers_labels(here, unet, tmp_path, old):
    shutil.copytree(unet, tmp_path / "renamed")
    python = OLD_PYTHON if old else oracle_python()
    found = answer_of(python, tmp_path, "renamed", POINTS, "labels")
    assert np.array_equal(found, inferred(here, "tiny-unet", POINTS)[1])


def test_a_package_holds_neither_the_users_scan_nor_their_paths(unet):
    for file in filter(os.path.isfile, unet.rglob("*")):
        content = file.read_bytes()
        assert POINTS[0, :1].astype(np.float64).tobytes() not in content and b"secret" not in content
        assert not re.search(rb"(?m)^\s*(from|import) sparsebench|jekt/", content) and not file.is_symlink()


@pytest.mark.slow
def test_a_scan_is_the_self_test_only_on_request(project):
    project.write("scan.bin", POINTS.tobytes())
    project.cli("deploy", "tiny-unet", "--engine=reference", "--scan=scan.bin", "--keep-scan", "--output=kept")
    assert np.array_equal(np.load(project.path / "kept" / "self_test.npz")["/points"]["x"], POINTS[:, 0])


def test_a_wrong_engine_is_not_deployed(project):
    said = project.cli("deploy", "tiny-unet", "--engine", project.faulty("mirrored"), "--output", "wrong", code=1)
    assert "differs from the float64 oracle" in said.stderr and not list(project.path.glob("*wrong*"))


@pytest.mark.parametrize(
    ("output", "message"),
    [("small-unet", "like small_unet"), ("torch", "hide the module"), ("envs", "holds"), ("file", "is a file")],
)
def test_an_output_that_cannot_be_imported_or_is_the_users_is_refused(project, output, message):
    project.write("file", "mine")
    assert message in project.cli("deploy", "tiny", "--engine=reference", "--output", output, code=2).stderr


@pytest.mark.parametrize("name", ["README.md", "runtime/notes.txt"])
def test_a_package_that_the_user_has_changed_is_not_replaced(project, unet, name):
    shutil.copytree(unet, project.path / "unet")
    file = project.write(f"unet/{name}", "mine")
    assert name in project.cli("deploy", "tiny", "--engine=reference", "--output=unet", code=2).stderr
    assert file.read_text() == "mine"


@pytest.mark.slow
def test_a_used_package_is_replaced_and_two_share_a_process_with_sparsebench(here, unet):
    shutil.copytree(unet, here.path / "unet")
    here.write("unet/__pycache__/__init__.cpython-38.pyc", "")
    backbone = here.path / "workloads" / "tiny_unet.py"
    ours = sparsebench.load("tiny-unet", "reference", threads=1)
    backbone.write_text(backbone.read_text().replace("8, 6, relu", "8, 9, relu"))
    here.cli("deploy", "tiny-unet", "--engine=reference", "--output=unet")

    models = [imported(unet).load(threads=1), imported(here.path / "unet").load(threads=1), ours]
    first, second, third = (model(POINTS)["scores"] for model in models)
    assert second.shape[1] == 9 and np.array_equal(first, third) and not list(here.path.glob(".unet*"))


@pytest.mark.slow
def test_a_package_for_a_card_that_is_not_here_tests_itself_when_it_is_loaded(project):
    wrong = project.faulty("mirrored")
    said = project.cli("deploy", "tiny-unet", "--engine", wrong, "--target=orin", "--output=board")
    assert "was not checked" in said.stderr
    with pytest.raises(Exception, match="differs from the float64 oracle"):
        imported(project.path / "board").load(device="cpu")
    assert elsewhere(oracle_python(), project.path, "-m", "board", "--device=cpu", code=1).startswith("failed")


@pytest.mark.slow
def test_on_a_simulated_card_answers_stay_on_the_device_and_tf32_is_left_as_it_was(here):
    here.cli("deploy", "tiny-unet", "--engine=reference", "--target=cuda", "--precision=fp16", "--output=board")
    np.save(here.path / "points.npy", POINTS)
    code = """
        import numpy as np, torch
        from simulated_card import simulated_card

        with simulated_card():
            import board

            torch.backends.cudnn.allow_tf32 = True
            model, points = board.load(), np.load("points.npy")
            answer = model(torch.tensor(points, device="cuda"))
            assert answer["labels"].is_cuda and answer["scores"].is_cuda and torch.backends.cudnn.allow_tf32
            assert model(torch.zeros((2, 4), device="cuda"))["labels"].is_cuda
            assert np.array_equal(answer["labels"].cpu().numpy(), model(points)["labels"])
            np.save("labels.npy", model(points)["labels"])
        """
    card = {"PYTHONPATH": str(ROOT / "tests" / "simulated_card"), "CUDA_VISIBLE_DEVICES": "0"}
    elsewhere(oracle_python(), here.path, "-c", textwrap.dedent(code), env=card)
    assert np.mean(np.load(here.path / "labels.npy") == inferred(here, "tiny-unet", POINTS)[1]) > 0.99


@pytest.mark.slow
def test_pip_installs_a_package_whole(unet, tmp_path):
    source = shutil.copytree(unet, tmp_path / "source")
    flags = ["--no-deps", "--no-index", "--no-build-isolation", "--target", tmp_path / "site"]
    elsewhere(sys.executable, tmp_path, "-m", "pip", "install", *flags, source)
    assert elsewhere(oracle_python(), tmp_path / "site", "-m", "unet").startswith("ok")


@pytest.mark.slow
def test_a_detector_on_native_gives_infers_boxes_from_a_read_only_install(here):
    here.write("workloads/near.yaml", DETECTOR)
    here.cli("deploy", "near", "--engine=native", "--output=site/detector")
    site, points = here.path / "site", np.column_stack([POINTS * [1, 1, 1, 255], np.zeros(len(POINTS))]).astype("f4")
    subprocess.run(["chmod", "-R", "a-w", site / "detector"], check=True)
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []
    nowhere = {"HOME": str(site / "detector"), "XDG_CACHE_HOME": ""}
    boxes = answer_of(engine_python("native"), site, "detector", points, "boxes", env=nowhere, before=as_user)
    subprocess.run(["chmod", "-R", "u+w", site], check=True)
    expected = inferred(here, "near", points, "scan.pcd.bin", "native")[1]
    assert len(expected)
    np.testing.assert_allclose(boxes, expected, atol=1e-4)


@pytest.mark.slow
def test_an_int8_package_tests_each_layer_and_is_the_model_that_load_gives(here):
    said = here.cli("deploy", "tiny-unet", "--engine=reference", "--precision=int8", "--output=narrow").stdout
    ours, wide = (sparsebench.load("tiny-unet", "reference", precision=one, threads=1) for one in ("int8", "fp32"))
    scores = imported(here.path / "narrow").load(threads=1)(POINTS)["scores"]
    assert "each layer is exact" in said and np.array_equal(scores, ours(POINTS)["scores"])
    assert 0 < np.abs(scores - wide(POINTS)["scores"]).max() < 0.1


def test_flags_that_libspconv_has_no_use_for_are_refused(project):
    said = project.cli("deploy", "centerpoint", "--format=libspconv", "--threads=2", "--output=out", code=2)
    assert "--threads has no effect" in said.stderr


@needs_scans
@pytest.mark.slow
def test_the_trained_network_on_spconv_gives_infers_labels_for_a_real_scan_on_any_number_of_threads(here):
    workload, weights = str(TRAINED / "small-unet.yaml"), str(TRAINED / "small_unet.pth")
    here.cli("deploy", workload, "--engine=spconv", "--weights", weights, "--output=unet")
    points = np.fromfile(SCANS / "semantickitti_000000.bin", np.float32).reshape(-1, 4)[:40_000]
    found = answer_of(engine_python("spconv"), here.path, "unet", points, "labels", env={"OMP_NUM_THREADS": "4"})
    assert np.array_equal(found, inferred(here, workload, points, engine="spconv", weights=weights)[1])


def test_the_ros_node_labels_a_real_message(unet, monkeypatch):
    """The message is an organised cloud with padding, as an Ouster's, and has been through ROS's serialisation."""
    store, name = get_typestore(Stores.ROS2_HUMBLE), "sensor_msgs/msg/PointCloud2"
    messages = SimpleNamespace(**{kind.rpartition("/")[2]: type_ for kind, type_ in store.types.items()})

    class Node:
        create_publisher, create_subscription, get_logger = Mock(), Mock(), Mock()

        def __init__(self, name):
            pass

    package = imported(unet)
    stand_ins = {"rclpy": Mock(), "rclpy.node": Mock(Node=Node), "rclpy.qos": Mock(), "sensor_msgs.msg": messages}
    for module, stand_in in {**stand_ins, "unet": package}.items():
        monkeypatch.setitem(sys.modules, module, stand_in)
    example = {"__name__": "example"}
    exec((ROOT / "docs" / "examples" / "ros2_node.py").read_text(), example)
    node, callback = example["Labeller"](), Node.create_subscription.call_args.args[2]

    points = POINTS.copy()
    points[17, :3] = np.nan
    padded = np.pad(np.insert(points, 3, 1, axis=1), [(0, 0), (0, 3)]).reshape(30, -1)
    data = np.pad(padded, [(0, 0), (0, 2)]).view(np.uint8).ravel()
    offsets = {"x": (0, 7), "y": (4, 7), "z": (8, 7), "intensity": (16, 7), "ring": (20, 4), "t": (24, 6)}
    fields = [messages.PointField(field, offset, kind, 1) for field, (offset, kind) in offsets.items()]
    header = messages.Header(messages.Time(1, 2), "lidar")
    message = messages.PointCloud2(header, 30, 100, fields, False, 32, 3208, data, False)
    callback(store.deserialize_cdr(store.serialize_cdr(message, name), name))

    (sent,) = node.publisher.publish.call_args.args
    sent = store.deserialize_cdr(store.serialize_cdr(replace(sent, data=np.asarray(sent.data)), name), name)
    labels = example["points_of"](sent)["label"]
    assert sent.header == header and labels[17] == -1 and np.array_equal(labels, package.load()(points)["labels"])

    callback(replace(message, height=1, width=0, row_step=0, data=data[:0]))
    assert node.publisher.publish.call_args.args[0].width == 0
    callback(replace(message, fields=fields[:3]))
    assert "reads intensity" in Node.get_logger().warning.call_args.args[0]
