"""The networks on points, and the layers that they are made of."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from sparsebench.common.errors import InputError, Unsupported
from sparsebench.common.frame import Frame, batch, selected
from sparsebench.common.parity import TOLERANCES, compare
from sparsebench.common.specs import EngineSpec, NetworkSpec
from sparsebench.config.workload import load_workload
from sparsebench.worker.checks import diagnosis, point_conformance
from sparsebench.worker.model.checkpoint import convert
from sparsebench.worker.model.network import Network, start_engine, to_arrays
from sparsebench.worker.model.plugins import build_backbone
from sparsebench.worker.model.weights import seed_weights
from sparsebench.worker.point_adapter import PointAdapter
from support.paths import GOLDEN

SMALL = {"extends": "kpfcnn-deformable", "network": {"width": 8}, "input": {"max_points": 1500}}
NARROW = {"widths": [8, 8, 16, 16, 16], "blocks": [2, 1, 1, 1, 1]}
SMALL_X = {"extends": "kpconvx-l", "network": NARROW, "input": {"max_points": 1500}}
SMALL_CNN = {"extends": "kpcnn", "network": {"width": 8}, "input": {"max_points": 400}}


def task_of(entry):
    workload = load_workload(entry)
    return NetworkSpec(workload.backbone, workload.network, workload.voxels)


def built(entry):
    return build_backbone(task_of(entry))


def bound(entry, adapter="kdtree", precision="fp32"):
    backbone = built(entry)
    seed_weights(backbone)
    return Network(backbone, start_engine(EngineSpec(adapter, precision=precision)))


def golden_frame(case="kpfcnn"):
    golden = np.load(GOLDEN / f"{case}.npz")
    return Frame(golden["input.coords"], golden["input.feats"])


@pytest.mark.parametrize(
    ("name", "trainable", "fixed"),
    [
        ("kpfcnn", 18_340_371, 585),
        ("kpfcnn-s3dis", 24_377_933, 630),
        ("kpfcnn-s3dis-deformable", 25_587_758, 855),
        ("kpcnn", 6_143_688, 630),
        ("kpconvx-l", 18_288_909, 4515),
        ({"extends": "kpconvx-l", "network": {"groups": 8}}, 13_501_805, 4515),
        ("kpconvd-l", 7_829_069, 4515),
    ],
)
def test_the_parameter_counts_are_the_authors(name, trainable, fixed):
    backbone = built(name)
    assert sum(value.numel() for value in backbone.parameters()) == trainable
    assert sum(value.numel() for key, value in backbone.named_buffers() if key.endswith("kernel_points")) == fixed


@pytest.mark.parametrize(("adapter", "precision"), [("reference", "fp64"), ("kdtree", "fp32")])
@pytest.mark.parametrize("case", point_conformance.CASES)
def test_each_layer_matches_its_formula_over_all_pairs(case, adapter, precision):
    found = point_conformance.check(case, start_engine(EngineSpec(adapter, precision=precision)))
    assert found.verdict == "exact", found.detail


def test_a_run_judges_the_point_engine_and_each_kind_of_engine_refuses_the_others_network(project):
    workloads = [{**SMALL, "input": {"max_points": 400}}, "tiny"]
    project.write("workloads/suites/both.yaml", {"extends": "brief", "workloads": workloads, "frames": 1})
    project.measure(["kdtree", "spconv"], suite="both", report=True)

    cases = {(record.workload.name, case.engine): case for record in project.records() for case in record.cases}
    points = cases["kpfcnn-deformable", "kdtree"]
    assert (points.status, points.kernel_maps, points.task["label_agreement"]) == ("ok", 13, 1)
    assert all(ms > 0 for process in points.processes for ms in process.kernel_map_ms)
    assert cases["kpfcnn-deformable", "spconv"].status == cases["tiny", "kdtree"].status == "unsupported"
    assert "works on points" in cases["kpfcnn-deformable", "spconv"].reason
    assert "deformed k15" in (project.path / "reports" / "report.md").read_text()


@pytest.mark.slow
def test_a_run_counts_the_maps_and_layers_of_kpconvx_and_scores_the_classifier(project):
    project.write("workloads/suites/both.yaml", {"extends": "brief", "workloads": [SMALL_X, SMALL_CNN], "frames": 1})
    project.measure(["kdtree"], suite="both", report=True)

    found = {record.workload.name: record.cases[0] for record in project.records()}
    assert {name: (case.status, case.kernel_maps, case.task["label_agreement"]) for name, case in found.items()} == {
        "kpconvx-l": ("ok", 9, 1),
        "kpcnn": ("ok", 9, 1),
    }
    assert "depthwise k43" in (project.path / "reports" / "report.md").read_text()


@pytest.mark.parametrize(
    ("name", "case"), [("kpfcnn-deformable", "kpfcnn"), ("kpconvx-l", "kpconvx-l"), ("kpcnn", "kpcnn")]
)
def test_seeded_weights_keep_every_layer_near_unit_size(name, case):
    network, sizes = bound(name), {}
    with network.watching(lambda unit, _, output: sizes.update({unit.name: float(output.square().mean().sqrt())})):
        network.run(network.upload(golden_frame(case)))
    assert all(0.02 < size < 200 for size in sizes.values()), sizes


@pytest.mark.parametrize(
    ("method", "spoil", "layer", "fault"),
    [
        ("search", lambda real, search: real(replace(search, limit=3)), "encoder_blocks.0.KPConv", "values"),
        (
            "subsample",
            lambda real, fine: replace(real(fine), positions=real(fine).positions + 20_000),
            "encoder_blocks.2.KPConv",
            "sites",
        ),
    ],
)
def test_a_wrong_search_or_subsampling_is_traced_to_its_layer(method, spoil, layer, fault):
    network = bound(SMALL)
    real = getattr(network.adapter, method)
    setattr(network.adapter, method, lambda argument: spoil(real, argument))
    found = diagnosis.explain(network, task_of(SMALL), network.upload(golden_frame()), TOLERANCES["fp32"])
    assert (found.layer, found.fault) == (layer, fault)


@pytest.mark.parametrize(
    ("method", "spoil", "layer", "fault"),
    [
        ("assign", lambda real, *given: real(*given[:2], replace(given[2], extent=1e9)), "stem.conv", "values"),
        ("partition", lambda real, *given: nudged(*real(*given)), "encoder_2.0.conv", "sites"),
    ],
)
def test_a_wrong_assignment_or_partition_is_traced_to_its_layer(method, spoil, layer, fault):
    network = bound(SMALL_X)
    frame = network.upload(golden_frame("kpconvx-l"))
    assert diagnosis.check_layers(network, task_of(SMALL_X), frame).layer is None
    real = getattr(network.adapter, method)
    setattr(network.adapter, method, lambda *given: spoil(real, *given))
    found = diagnosis.explain(network, task_of(SMALL_X), frame, TOLERANCES["fp32"])
    assert (found.layer, found.fault) == (layer, fault)


def nudged(points, rows):
    return replace(points, positions=points.positions + 1), rows


def test_an_adapter_with_only_the_required_methods_runs_kpfcnn_and_refuses_kpconvx():
    adapter = start_engine(EngineSpec("kdtree"))
    adapter.nearest_convolution = lambda layer: PointAdapter.nearest_convolution(adapter, layer)
    assert point_conformance.check("points", adapter).verdict == "exact"
    with pytest.raises(Unsupported, match="has no `nearest_convolution`"):
        Network(built(SMALL_X), adapter)
    adapter.offers = ("voxels",)
    with pytest.raises(Unsupported, match="works on points"):
        Network(built(SMALL_X), adapter)


def test_the_nearest_points_beyond_the_searchs_radius_would_add_nothing():
    near, far = bound(SMALL_X), bound(SMALL_X)
    far.backbone.reach = 8
    ours, wider = (to_arrays(net.run(net.upload(golden_frame("kpconvx-l")))) for net in (near, far))
    assert near.backbone.reach == pytest.approx(3.78)
    assert compare(ours, wider, TOLERANCES["fp32"]).rel_l2 < 1e-6


def test_each_sample_of_a_batch_gets_the_class_scores_that_it_gets_alone():
    # With limits that every list reaches; otherwise the authors' max-pool pads lists to the batch's longest.
    network = bound({**SMALL_CNN, "network": {"width": 8, "neighbour_limits": [4] * 5}})
    frame = golden_frame("kpcnn")
    samples = [selected(frame, frame.coords[:, 0] == i) for i in range(2)]
    samples = [replace(one, coords=one.coords * np.int32([0, 1, 1, 1])) for one in samples]
    together, *alone = (network.run(network.upload(one))["logits"] for one in (batch(samples), *samples))
    np.testing.assert_allclose(together, torch.cat(alone), atol=1e-4)


def test_a_checkpoint_of_the_gated_network_is_named_when_given_to_the_plain_one(tmp_path):
    np.savez(tmp_path / "x.npz", **{"encoder_2.0.conv.alpha_mlp.0.weight": np.zeros((2, 2))})
    with pytest.raises(InputError, match="seems to be KPConvX"):
        convert(built({**SMALL_X, "extends": "kpconvd-l"}), tmp_path / "x.npz", None, None)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"groups": 5}, "groups must divide"),
        ({"blocks": [3, 3]}, "blocks needs"),
        ({"neighbour_limits": None}, "neighbour_limits needs"),
        ({"radius": 9}, "radius is from"),
        ({"cell_ratio": 2.123}, "multiple of 0.05"),
    ],
)
def test_a_setting_of_kpconvx_that_cannot_be_built_is_refused_by_name(setting, message):
    with pytest.raises(InputError, match=message):
        built({"extends": "kpconvx-l", "network": setting})


def test_a_range_moves_the_grid_and_not_the_answer():
    frame, box = golden_frame(), [-3.84] * 3 + [3.84] * 3
    shifted = replace(frame, coords=frame.coords + np.int32([0, 64, 64, 64]), shape=np.array([128] * 3))
    free, boxed = bound(SMALL), bound({**SMALL, "voxels": {"range": box}})
    ours, theirs = (to_arrays(net.run(net.upload(one))) for net, one in ((boxed, shifted), (free, frame)))
    np.testing.assert_allclose(ours["logits.feats"], theirs["logits.feats"], atol=1e-4)


def test_what_would_give_a_quietly_wrong_answer_is_refused():
    with pytest.raises(Unsupported, match="fp16 would move them"):
        bound(SMALL, "reference", "fp16")
    with pytest.raises(InputError, match="features that begin x, y, z"):
        built({**SMALL, "voxels": {"features": ["one", "x", "y", "z"]}})
    network, frame = bound(SMALL), golden_frame()
    with pytest.raises(InputError, match="inside its own cell"):
        network.run(network.upload(replace(frame, feats=frame.feats * 2)))
    finer = built({**SMALL, "voxels": {"size": 0.03}})
    finer.load_state_dict(built(SMALL).state_dict())
    with pytest.raises(InputError, match="2 times as far apart"):
        Network(finer, network.adapter)
