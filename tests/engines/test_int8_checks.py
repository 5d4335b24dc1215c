"""An int8 engine is right if each layer matches exact integer arithmetic. What int8 costs is another matter."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from sparsebench.common.calibration import Scale
from sparsebench.common.errors import InputError, Unsupported
from sparsebench.common.files import save_arrays
from sparsebench.common.frame import thinned
from sparsebench.common.specs import ModelSpec, NetworkSpec
from sparsebench.config.workload import load_workload
from sparsebench.run.infer import frame_from_scan
from sparsebench.worker.checks import diagnosis, int8_conformance
from sparsebench.worker.checks.int8_judge import Int8Judge
from sparsebench.worker.layers import units
from sparsebench.worker.model.calibration import calibrate
from sparsebench.worker.model.network import start_oracle
from sparsebench.worker.model.plugins import adapter_class
from sparsebench.worker.model.training import bound
from sparsebench.worker.quantisation import quantise
from support.paths import ROOT

CORNER = {"input": {"simulate": "street32"}, "voxels": {"size": [0.2, 0.2, 8], "range": [0, -6.4, -5, 12.8, 6.4, 3]}}
SMALL = {
    "minkunet34": {
        "network": {"stem": 16, "widths": [16, 16, 24, 24, 16, 16, 16, 16], "blocks": [1] * 8},
        "input": {"max_points": 1500},
    },
    "pillarnet18": {"network": {"widths": [16] * 5, "blocks": [1] * 4}, **CORNER},
    "minkunet4d": {"network": {"stem": 8, "widths": [8] * 8, "blocks": [1] * 8}, "input": {"max_points": 800}},
}


@cache
def case(name="minkunet34"):
    workload = load_workload({"extends": name, **SMALL[name]})
    spec, frame = NetworkSpec(workload.backbone, workload.network, workload.voxels), frame_from_scan(workload)
    return replace(spec, int8=calibrate(spec, [thinned(frame, 1)])), frame


def engine(adapter="faulty_int8", **settings):
    return adapter_class(adapter)(torch.device("cpu"), "int8", settings)


def outputs(network, frame):
    return network.run(network.upload(frame))


def judged(folder, spec=None, **settings):
    """A network on two frames, and its judge."""
    spec, frames = spec or case()[0], [case()[1], thinned(case()[1], 2)]
    oracle, references = bound(spec, start_oracle()), [str(folder / f"reference-{i}.npz") for i in range(2)]
    for frame, name in zip(frames, references, strict=True):
        save_arrays(folder / name, oracle.arrays(outputs(oracle, frame)))
    network = bound(spec, engine(**settings))
    judge = Int8Judge(network, spec, frames, references, None, folder / "verified")
    return (lambda frame: judge.check(frame, outputs(network, frames[frame]))), judge


def test_ties_go_to_the_even_integer_and_values_past_the_range_are_clipped():
    values = torch.tensor([-200, -1.25, -0.25, 0.25, 0.75, 1.25, 200])
    assert quantise(values, Scale(0.5, True)).tolist() == [-127, -2, 0, 0, 2, 2, 127]
    assert quantise(values, Scale(0.5, False)).tolist() == [0, 0, 0, 0, 2, 2, 255]


@pytest.mark.parametrize("name", SMALL)
def test_the_reference_engine_is_exact_in_every_layer_and_near_float64(name):
    spec, frame = case(name)
    network, oracle = bound(spec, engine("reference")), bound(spec, start_oracle())
    assert diagnosis.check_layers(network, spec, network.upload(frame)).layer is None
    ours, exact = (one.arrays(outputs(one, frame)) for one in (network, oracle))
    for key in (key for key in exact if not key.endswith(".coords")):
        assert 1e-3 < np.linalg.norm(ours[key] - exact[key]) / np.linalg.norm(exact[key]) < 0.1


def test_activations_stay_narrow_through_residuals_and_joins_and_only_the_ends_are_wide():
    spec, frame = case()
    network, types = bound(spec, engine("reference")), {}
    with network.watching(lambda unit, inputs, y: types.update({unit.name: [x.matrix.dtype for x in (*inputs, y)]})):
        outputs(network, frame)
    assert spec.int8.wide == {"conv0p1s1": "first", "final": "last"}
    assert types["block3.0.conv2"] == [torch.uint8, torch.int8, torch.uint8]  # its shortcut has no ReLU
    assert types["block5.0.conv1"] == types["block8.0.conv1"] == [torch.uint8] * 2  # the latter joins the wide stem's
    wide = [name for name, found in types.items() if torch.float32 in found]
    assert wide == ["conv0p1s1", "conv1p1s2", "block8.0.conv2", "final"]


def test_dense_layers_are_int8_too_and_an_output_that_is_read_stays_wide():
    found = case("pillarnet18")[0].int8
    assert list(found.wide) == ["conv1.0.conv0.0", "conv5.4.0"] and "conv5.3.0" in found.layers
    assert found.layers["conv4.3.conv1.0"].output and not found.layers["conv4.3.conv2.0"].output


def test_a_workload_keeps_other_layers_wide_by_name():
    spec, frame = case()
    found = calibrate(spec, [frame], ["block1.*"], wide_ends=False)
    assert list(found.wide) == ["block1.0.conv1", "block1.0.conv2"] and found.layers["conv1p1s2"].output is None
    network = bound(replace(spec, int8=found), engine("reference"))
    assert [unit.name for unit in units(network.backbone) if not unit.int8] == list(found.wide)
    with pytest.raises(InputError, match=r"'blok1' is none of the convolutions: conv0p1s1, conv1p1s2"):
        calibrate(spec, [frame], ["blok1"])
    with pytest.raises(Unsupported, match="no convolution that could be in int8"):
        bound(replace(spec, int8=calibrate(spec, [frame], ["*"])), engine("reference"))


@pytest.mark.parametrize(
    ("fault", "layer", "amount"),
    [
        ("scale", "block2.0.conv1", 1.0001),
        ("scale", "block8.0.conv2", 1.00001),  # whose output is wide
        ("saturation", "block8.0.conv1", 0),
        ("truncation", "convtr5p8s2", 0),
        ("dropped tap", "block1.0.conv2", 0),
        ("residual scale", "block5.0.conv2", 0),
        ("noise", "conv0p1s1", 1e-3),
        ("rows", "(the adapter's tensor)", 0),
    ],
)
def test_a_planted_fault_is_traced_to_its_layer(fault, layer, amount):
    spec, frame = case()
    network = bound(spec, engine(fault=fault, layer=layer, amount=amount))
    found = diagnosis.check_layers(network, spec, network.upload(frame))
    assert (found.layer, found.parity.fault) == (layer, "values")


USERS_MODEL = """
import spconv.pytorch as spconv
from torch import nn


def block(before, width):
    convolution = spconv.SubMConv3d(before, width, 3, indice_key="a")
    return spconv.SparseSequential(convolution, nn.BatchNorm1d(width), nn.ReLU())


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.a, self.b, self.c, self.head = block(4, 8), block(8, 8), block(8, 8), block(8, 8), block(8, 5)

    def forward(self, x):
        x = self.b(self.a(self.stem(x)))
        return self.head(self.c(x.replace_feature((x.features - 0.05).sin())))
"""


def test_a_users_model_is_calibrated_and_checked_with_its_own_code_between_the_layers(tmp_path):
    (tmp_path / "int8_net.py").write_text(USERS_MODEL)
    workload = load_workload("tests/plugins/workloads/tiny.yaml", ROOT / "suite")
    frame, model = frame_from_scan(workload), ModelSpec("int8_net", "Net", [str(tmp_path)])
    spec = NetworkSpec("", {}, workload.voxels, model=model)
    spec = replace(spec, int8=calibrate(spec, [frame]))
    first, second, third = spec.int8.layers.values()
    assert list(spec.int8.wide) == ["stem.0", "head.0"]
    assert (first.output, second.output, third.input.signed) == (second.input, None, True)
    for settings, blamed in (({}, None), ({"fault": "truncation", "layer": "a.0"}, "a.0")):
        network = bound(spec, engine(**settings))
        assert diagnosis.check_layers(network, spec, network.upload(frame)).layer == blamed


def test_a_correct_engine_passes_however_much_int8_costs(tmp_path):
    spec, frame = case()
    dim = calibrate(spec, [replace(frame, feats=frame.feats / 100)])
    check, judge = judged(tmp_path, replace(spec, int8=dim))
    assert [(one.fault, one.rel_l2) for one in map(check, (0, 1, 0))] == [(None, 0)] * 3
    assert judge.summary().cost.rel_l2 > 0.1 and judge.summary().limits.rel_l2 == 1e-4


def test_a_fault_on_one_frame_is_caught_and_traced(tmp_path):
    sites = len(thinned(case()[1], 2).coords)
    check, judge = judged(tmp_path, fault="one frame", layer="block8.0.conv1", amount=sites)
    assert (check(0).fault, check(1).fault, judge.traced.layer) == (None, "values", "block8.0.conv1")


def test_a_fault_in_one_row_of_one_pass_is_caught(tmp_path):
    check, _ = judged(tmp_path, fault="one pass", layer="block1.0.conv1", amount=4)
    first, second, third = (check(0) for _ in range(3))  # the verified pass is the second to run
    assert (first.fault, second.fault, third.fault) == (None, None, "values")
    assert "its own pass in which every layer was right" in third.detail


def test_an_engine_whose_wide_sums_vary_is_held_to_what_int8_costs_and_the_record_says_so(tmp_path):
    check, judge = judged(tmp_path, fault="noise", layer="conv0p1s1", amount=1e-5)
    passes = [check(frame) for frame in (0, 1, 0)]
    found = judge.summary()
    assert not any(one.fault for one in passes) and not found.cost.repeatable
    assert 1e-4 < max(one.rel_l2 for one in passes) < found.limits.rel_l2 < 2.1 * found.cost.rel_l2


@pytest.mark.parametrize(
    ("name", "fault", "layer"),
    [("int8 largest sums", "saturation", "layer 1 (subm k3)"), ("int8 ties", "ties away", None)],
)
def test_conformance_shows_faults_that_real_frames_seldom_do(name, fault, layer):
    assert int8_conformance.check(name, engine(fault=fault, layer=layer)).verdict == "wrong"
