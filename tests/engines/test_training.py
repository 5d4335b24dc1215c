"""A training step: the oracle's gradients are right, and an engine's wrong ones are caught."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from sparsebench.common.errors import InputError, Unsupported
from sparsebench.common.frame import Frame
from sparsebench.common.parity import GRADIENT, STEP_TOLERANCES, compare
from sparsebench.common.specs import EngineSpec, NetworkSpec
from sparsebench.config.request import Request
from sparsebench.config.workload import load_workload
from sparsebench.inputs.frames import voxelise_sample
from sparsebench.inputs.source import find_source
from sparsebench.run.plan import make_plan
from sparsebench.worker.checks.diagnosis import check_layers
from sparsebench.worker.layers import units
from sparsebench.worker.model import training
from sparsebench.worker.model.batch_norm import normalised
from sparsebench.worker.model.network import start_engine
from sparsebench.worker.model.plugins import build_backbone
from sparsebench.worker.model.weights import seed_weights
from support.engines import slow_engine

FEW = {"input": {"max_points": 1500}}
CORNER = {"input": {"simulate": "street32"}, "voxels": {"size": [0.2, 0.2, 0.2], "range": [0, -6.4, -5, 12.8, 6.4, 3]}}
PILLARS = {**CORNER, "voxels": {**CORNER["voxels"], "size": [0.2, 0.2, 8]}}
SMALL = {
    "minkloc3d": {"network": {"widths": [4, 8, 8], "descriptor": 8}, **FEW},
    "spvcnn-w16": {"network": {"width": 0.125}, **FEW},
    "minkunet4d": {"network": {"stem": 4, "widths": [4] * 8}, "input": {"simulate": "street32x3", "max_points": 1500}},
    "voxelnext-detector": {"network": {"widths": [4] * 5, "out_channels": 4, "groups": [2], "pools": None}, **CORNER},
    "pillarnet18-detector": {"network": {"widths": [4] * 5, "groups": [2]}, **PILLARS},
}


def task_of(workload):
    return NetworkSpec(workload.backbone, workload.network, workload.voxels, training=True)


def stepping(workload, precision="fp64", adapter="reference", **settings):
    network = training.bound(task_of(workload), start_engine(EngineSpec(adapter, settings, precision=precision)))
    return network, network.upload(voxelise_sample(find_source(workload, 1, 1).samples[0], workload)[1].frame)


def step(network, frame):
    return network.arrays(network.run(frame))


def test_a_network_on_points_trains_on_the_reference():
    changes = {"network": {"width": 8}, "input": {"max_points": 700}}
    workload = load_workload({"extends": "kpfcnn-deformable", **changes})
    exact, single = (step(*stepping(workload, precision)) for precision in ("fp64", "fp32"))
    assert compare(single, exact, STEP_TOLERANCES["fp32"]).fault is None
    assert all(array.any() for key, array in exact.items() if key.endswith(GRADIENT))


@pytest.mark.parametrize("name", SMALL)
def test_the_oracles_gradients_are_the_slope_of_its_loss(name):
    workload = load_workload({"extends": name, **SMALL[name]})

    def loss_along_the_gradient(distance):
        backbone = build_backbone(task_of(workload)).double()
        seed_weights(backbone)
        weights = {f"{unit.name} (weight)": [unit.weight] for unit in units(backbone)}
        for unit in units(backbone):
            vectors = [unit.bias, *(unit.norm.parameters() if unit.norm else ())]
            weights[f"{unit.name} (bias and norm)"] = [vector for vector in vectors if vector is not None]
        for key, group in network.groups.items():
            for value, twin in zip(weights.get(key) or [backbone.get_parameter(key)], group, strict=True):
                value.data += distance * gradients[twin]
        outputs = step(
            training.TrainingNetwork(backbone, start_engine(EngineSpec("reference", precision="fp64"))), frame
        )
        values = [array for key, array in outputs.items() if not key.endswith((".coords", GRADIENT))]
        return sum(np.logaddexp(0, array).sum() / np.sqrt(array.size) for array in values)

    network, frame = stepping(workload)
    outputs = network.run(frame)
    assert not any(key.endswith(".boxes") for key in outputs)
    gradients = dict(zip(network.neutral, network.gradients(outputs, network.neutral), strict=True))
    assert all(any(gradients[value].any() for value in group) for group in network.groups.values())
    expected = sum(float(gradient.square().sum()) for gradient in gradients.values())
    distance = 1e-6 / expected
    slope = (loss_along_the_gradient(distance) - loss_along_the_gradient(-distance)) / (2 * distance)
    assert slope == pytest.approx(expected, rel=1e-4)


def test_a_step_is_that_of_torchs_own_dense_modules_on_a_full_grid():
    workload = load_workload({"extends": "layer", "voxels": {"features": 3}})
    backbone = build_backbone(task_of(workload)).double()
    seed_weights(backbone)
    (unit,) = units(backbone)
    conv, norm = torch.nn.Conv3d(3, 3, 3, padding=1, bias=False).double(), torch.nn.BatchNorm3d(3).double()
    conv.weight.data = unit.weight.detach().clone()
    norm.load_state_dict(unit.norm.state_dict())
    feats = np.random.default_rng(0).normal(2, 1, (64, 3))
    dense = norm(conv(torch.tensor(feats).T.reshape(1, 3, 4, 4, 4))).relu()
    (torch.nn.functional.softplus(dense).sum() / dense.numel() ** 0.5).backward()

    network = training.TrainingNetwork(backbone, start_engine(EngineSpec("reference", precision="fp64")))
    found = step(network, network.upload(Frame(np.argwhere(np.ones((1, 4, 4, 4))), feats)))
    np.testing.assert_allclose(found["out.feats"], dense.detach().reshape(3, -1).T, atol=1e-12)
    np.testing.assert_allclose(found["subm (weight).gradient"], conv.weight.grad.flatten(), atol=1e-12)
    vectors = torch.cat([norm.weight.grad, norm.bias.grad])
    np.testing.assert_allclose(found["subm (bias and norm).gradient"], vectors, atol=1e-12)


def test_batch_statistics_stay_accurate_over_a_million_rows():
    torch.manual_seed(0)
    x, upstream, results = torch.randn(1_000_000, 4) + 3, torch.randn(1_000_000, 4), []
    for dtype in (torch.float32, torch.float64):
        norm, rows = torch.nn.BatchNorm1d(4).to(dtype), x.to(dtype, copy=True).requires_grad_()
        y = normalised(rows, norm)
        results.append([y.detach(), *torch.autograd.grad(y, [rows, norm.weight, norm.bias], upstream.to(dtype))])
    output, *gradients = (float((ours - exact).norm() / exact.norm()) for ours, exact in zip(*results, strict=True))
    assert output < 1e-6 and max(gradients) < 1e-3


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_steps_repeat_and_a_missing_or_broken_gradient_fails_in_any_precision(precision):
    workload = load_workload({"extends": "minkloc3d", "input": {"max_points": 1500}})
    exact, (network, frame) = step(*stepping(workload)), stepping(workload, precision)
    first, second, limits = step(network, frame), step(network, frame), STEP_TOLERANCES[precision]
    assert all(np.array_equal(first[key], second[key]) for key in first)
    assert compare(first, exact, limits).fault is None
    assert check_layers(network, task_of(workload), frame).layer is None
    key = "backbone.convs.1 (weight).gradient"
    missing = compare({**first, key: first[key] * 0}, exact, limits)
    assert (missing.fault, missing.gradient) == ("values", pytest.approx(1))
    assert missing.detail.startswith("the gradient of backbone.convs.1 (weight)")
    assert compare({**first, key: first[key] * np.nan}, exact, limits).fault == "non-finite"


@pytest.mark.parametrize(
    ("fault", "layer", "found", "detail"),
    [
        ("gradient", "down", "values", "its input's gradient"),
        ("gradient", "stem", "values", "its weight's gradient"),
        ("mirrored", "grow", "values", "output"),
        ("floor", "grow", "sites", "output"),
    ],
)
def test_each_convolution_is_checked_alone(here, fault, layer, found, detail):
    network, frame = stepping(load_workload("tiny"), "fp32", "faulty", fault=fault, layer=layer)
    checked = check_layers(network, task_of(load_workload("tiny")), frame)
    assert (checked.layer, checked.parity.fault) == (layer, found)
    assert checked.parity.detail.startswith(detail)


def test_what_cannot_be_trained_or_checked_says_why(here):
    tiny = load_workload("tiny")
    with pytest.raises(Unsupported, match="in bf16, rounding"):
        stepping(tiny, "bf16")
    network, frame = stepping(tiny)
    with pytest.raises(InputError, match="stem outputs fewer than two sites"):
        network.run(replace(frame, coords=frame.coords[:1], feats=frame.feats[:1]))
    with pytest.raises(InputError, match="cannot be sustained"):
        make_plan(Request(suite="training", sustain=1))


@pytest.mark.slow
def test_a_run_ranks_only_the_engines_whose_gradients_are_right(project):
    project.write(
        "envs/flipped.yaml", {"adapter": "faulty", "settings": {"fault": "gradient", "layer": "up", "amount": 1}}
    )
    project.run("--train", "--frames", 1, engines=["reference", "spconv", "flipped", project.faulty("gradient", "up")])

    (record,) = project.records()
    assert (record.workload.name, record.workload.training) == ("tiny-training", True)
    assert record.command.endswith(" --train")
    right, spconv, flipped, one_row = record.cases
    assert right.status == "ok" and right.memory.peak_mb > 0
    assert 0 < right.parity.gradient < 1e-2 and 0 < right.layer_rel_l2 < 1e-5
    assert list(right.processes[0].part_ms) == ["Forward", "Backward"]
    assert spconv.status == "unsupported" and "cannot train on cpu" in spconv.reason
    assert (flipped.status, flipped.diagnosis.layer, flipped.parity.passes) == ("mismatch", "up", 1)
    assert flipped.parity.gradient > 1 and flipped.parity.rel_l2 < 1e-5
    # One wrong row hides in the whole network's gradients, and not in its own layer's.
    assert (one_row.status, one_row.diagnosis.layer) == ("mismatch", "up") and one_row.parity.gradient < 0.1
    assert [bool(row["latency_ms"]) for row in project.rows()] == [True, False, False, False]
    page = (project.path / "reports" / "report.md").read_text()
    assert all(text in page for text in ("Backward ms", "Worst layer alone"))


@pytest.mark.slow
@pytest.mark.parametrize("engine", list(map(slow_engine, ["minkowski", "python38"])))
def test_an_engine_trains_each_kind_of_network(project, engine):
    workloads = [{"extends": name, **changes} for name, changes in SMALL.items()]
    suite = {"extends": "brief", "workloads": workloads, "frames": 1, "batch": 2, "train": True}
    project.write("workloads/suites/steps.yaml", suite)
    project.run(suite="steps", engines=[engine])
    assert [(row["status"], row["reason"]) for row in project.rows()] == [("ok", "")] * len(SMALL)


@pytest.mark.slow
def test_the_spconv_adapters_cuda_path_trains_on_spconv_tritons_kernels(project):
    project.write("workloads/few.yaml", {"extends": "tiny", "input": {"max_points": 150}})
    project.run("--train", "--frames", 1, "--workload", "few", engines=["interpreted-triton"])
    assert [(row["status"], row["reason"]) for row in project.rows()] == [("ok", "")]
