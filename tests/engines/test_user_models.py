"""A user's unchanged model: what is fused, what stays its own, and what it is told when something is wrong."""

import gc
import sys
import types
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch

from sparsebench.common.errors import EngineFailed, InputError
from sparsebench.common.parity import TOLERANCES, compare
from sparsebench.common.specs import EngineSpec
from sparsebench.worker.checks.diagnosis import check_layers
from sparsebench.worker.layers import units
from sparsebench.worker.model.checkpoint import convert
from sparsebench.worker.model.plugins import build_backbone
from sparsebench.worker.model.weights import model_weights
from sparsebench.worker.probes import profile
from support.models import on_reference, outputs, scattered, written

BLOCK = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = spconv.SparseSequential(spconv.SubMConv3d(4, 8, 3), nn.BatchNorm1d(8), nn.ReLU())
        self.conv, self.shortcut = spconv.SubMConv3d(8, 8, 3), spconv.SubMConv3d(8, 8, 1)
        self.norm, self.head = nn.BatchNorm1d(8), nn.Linear(8, 3)

    def forward(self, x):
        x = self.stem(x)
        y = self.norm(self.conv(x).features)
        y += self.shortcut(x).features
        return self.head(torch.relu_(y))
"""


def around(forward, layer="spconv.SubMConv3d(4, 4, 3)"):
    """The lines of `forward` start at line 11."""
    lines = "\n".join(f"        {line}" for line in forward.split("; "))
    start = f"\nclass Net(nn.Module):\n    def __init__(self):\n        super().__init__()\n        self.conv = {layer}"
    return f"{start}\n\n    def forward(self, x):\n{lines}\n"


def run(folder, source, precision="fp32"):
    return outputs(on_reference(written(folder, source), precision))


def calls(network):
    """Each unit that a pass runs, with what was fused into it."""
    seen = []

    def note(unit, inputs, _):
        if isinstance(unit, torch.nn.Module):
            parts = {"norm": unit.norm_spec, "residual": len(inputs) > 1, "relu": unit.relu}
            seen.append(" ".join([unit.name, *(name for name, there in parts.items() if there)]))

    with network.watching(note):
        outputs(network)
    return seen


def test_norms_sums_and_relus_join_their_convolution(tmp_path):
    assert calls(on_reference(written(tmp_path, BLOCK))) == ["stem.0 norm relu", "shortcut", "conv norm residual relu"]


def test_a_value_that_is_used_twice_is_computed_once(tmp_path):
    source = around("y = self.conv(x).features; z = self.conv(x.replace_feature(y.relu())); return z, y")
    assert calls(on_reference(written(tmp_path, source))) == ["conv", "conv"]


def test_a_layer_whose_output_is_dropped_still_runs(tmp_path):
    assert calls(on_reference(written(tmp_path, around("self.conv(x); return x")))) == ["conv"]


def test_layers_are_timed_counted_and_checked_under_the_model_s_own_names(tmp_path):
    spec = written(tmp_path, BLOCK)
    network = on_reference(spec)
    frame = network.upload(scattered())
    facts = profile.run_and_count(on_reference(spec), frame)[1]
    assert [(one.name, one.kind, one.sites) for one in facts[-2:]] == [
        ("conv", "subm k3", 700),
        ("head", "linear", 700),
    ]
    assert 0 < check_layers(network, spec, frame).parity.rel_l2 < 1e-5
    assert set(profile.layer_times(network, frame)) == {"stem.0", "conv", "shortcut", "head", "(other)"}
    assert profile.kernel_maps(network, frame).count == 1
    assert network.parameters == sum(value.numel() for value in network.backbone.module.parameters())


def test_torchscript_between_layers_gets_real_values(tmp_path):
    scripted = "\n@torch.jit.script\ndef centred(x):\n    return x - x.sum(0) / x.size(0)\n"
    source = around("return centred(self.conv(x).features)") + scripted
    plain = run(tmp_path / "plain", source.replace("@torch.jit.script", ""))
    assert compare(run(tmp_path / "scripted", source), plain, TOLERANCES["fp32"]).fault is None


def test_weights_that_change_while_a_layer_waits_are_read_when_it_was_called(tmp_path):
    flips = "y = self.conv(x); self.conv.weight.neg_(); z = self.conv(x); self.conv.weight.neg_(); return y + z"
    network = on_reference(written(tmp_path, around(flips, "spconv.SubMConv3d(4, 4, 3, bias=False)")))
    assert not outputs(network)["out.feats"].any()


def test_normalised_weights_are_bound_once(tmp_path):
    source = around("return self.conv(x)", "nn.utils.parametrizations.weight_norm(spconv.SubMConv3d(4, 4, 3))")
    network = on_reference(written(tmp_path, source))
    first, (unit,) = outputs(network), units(network.backbone)
    assert np.array_equal(outputs(network)["out.feats"], first["out.feats"])
    assert units(network.backbone) == [unit]


@pytest.mark.parametrize("precision", ["fp64", "fp16", "bf16"])
def test_float32_constants_and_cuda_work_in_every_precision_on_a_cpu(tmp_path, precision):
    source = around(
        "mix = torch.eye(4, device='cuda').flip(0).cuda(); y = self.conv(x.replace_feature(x.features.float() @ mix)); "
        "return self.conv(y).features.to('cuda:0') @ mix"
    )
    assert compare(run(tmp_path, source, precision), run(tmp_path, source), TOLERANCES["fp32"]).rel_l2 < 0.02


def test_a_pass_is_seeded_and_leaves_the_frame_and_the_caller_s_generator_alone(tmp_path):
    source = around("x.features.mul_(2); return self.conv(x).features[torch.randperm(700)]")
    state, network = torch.get_rng_state(), on_reference(written(tmp_path, source))
    frame = network.upload(scattered())
    assert torch.equal(network.run(frame)["out"], network.run(frame)["out"])
    assert torch.equal(torch.get_rng_state(), state)


def test_late_imports_get_the_look_alike_and_the_process_keeps_its_own_modules(tmp_path, monkeypatch):
    own = {name: types.ModuleType(name) for name in ("spconv", "net")}
    for name, module in own.items():
        monkeypatch.setitem(sys.modules, name, module)
    late = (
        "import importlib.util; from spconv.pytorch.functional import sparse_add; "
        "assert importlib.util.find_spec('spconv.pytorch.ops'); "
        "assert isinstance(x, importlib.import_module('spconv.pytorch.core').SparseConvTensor); "
        "return sparse_add(x, self.conv(x))"
    )
    before = sys.path[:], sys.meta_path[:]
    first = on_reference(written(tmp_path / "first", around(late)))
    second = on_reference(written(tmp_path / "second", around("return {'other': x}")))
    assert [set(outputs(one)) for one in (first, second)] == [
        {"out.coords", "out.feats"},
        {"other.coords", "other.feats"},
    ]
    assert {name: module for name, module in sys.modules.items() if name.split(".")[0] in own} == own
    assert (sys.path, sys.meta_path) == before


def test_an_edited_model_is_imported_again(tmp_path):
    assert set(run(tmp_path, around("return {'old': x.features}"))) == {"old"}
    assert set(run(tmp_path, around("return {'edited': x.features}"))) == {"edited"}


def test_only_random_weights_are_drawn_again(tmp_path):
    pruned = "\nBuilt = Net\ndef Net():\n    net = Built()\n    net.conv.weight.data[0] = 7\n    return net\n"
    model = build_backbone(written(tmp_path, BLOCK + pruned))
    weights, own = model_weights(model, None), model.module.state_dict()
    assert (weights["conv.weight"][0] == 7).all()
    assert not np.array_equal(weights["conv.weight"][1], own["conv.weight"][1])
    assert np.array_equal(weights["norm.weight"], own["norm.weight"])


WRAPPED = BLOCK + "\nBuilt = Net\ndef Net():\n    return nn.Sequential(Built())\n"


@pytest.mark.parametrize("spconv_1", [False, True])
def test_a_detector_s_checkpoint_loads_into_a_wrapper(tmp_path, spconv_1):
    model = build_backbone(written(tmp_path, WRAPPED))
    state = {name: torch.rand(value.shape).to(value) for name, value in model.module.state_dict().items()}
    stored = {name.replace("0.", "module.backbone_3d.", 1): value for name, value in state.items()}
    for name, value in stored.items():
        if spconv_1 and value.dim() == 5 and value.shape[1] > 1:
            stored[name] = value.permute(1, 2, 3, 4, 0)
        elif spconv_1 and value.dim() == 5:
            stored[name] = value.reshape(1, 1, 1, 8, 8)
    torch.save({"model_state": {**stored, "module.dense_head.weight": torch.ones(2)}}, tmp_path / "detector.pth")
    weights = convert(model, tmp_path / "detector.pth", None, "RSCK" if spconv_1 else None)
    assert list(weights) == list(state)
    assert all(np.array_equal(weights[name], state[name]) for name in state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("norm.bias"), "entry norm.bias is missing"),
        (lambda state: state.update(spare=torch.ones(1)), "entry spare is not used by this model"),
        (lambda state: state.update({"head.bias": torch.ones(4)}), r"entry head.bias has shape \(4,\), not \(3,\)"),
        (lambda state: state["head.bias"].fill_(np.nan), "entry head.bias holds NaN"),
    ],
)
def test_a_checkpoint_must_fit_exactly(tmp_path, change, message):
    model = build_backbone(written(tmp_path, BLOCK))
    change(state := model.module.state_dict())
    torch.save(state, tmp_path / "weights.pth")
    with pytest.raises(InputError, match=message):
        convert(model, tmp_path / "weights.pth", None, None)


TWICE = "spconv.SparseConvTensor(x.features.repeat(2, 1), x.indices.repeat(2, 1), x.spatial_shape, 2)"
ONE_KEY = "spconv.SparseSequential(*(spconv.SubMConv3d(4, 4, k, indice_key='a') for k in (3, 5)))"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (around("return self.conv(x)", "spconv.SparseConvTranspose3d(4, 4, 2)"), "11: spconv's SparseConvTranspose3d"),
        (around("return spconv.utils.PointToVoxel()"), "11: spconv.pytorch.utils.PointToVoxel is not covered"),
        (around("return spconv.Novelty()"), "11: spconv.pytorch.Novelty is not covered"),
        (around("import spconv.core_cc"), "11: spconv.core_cc is not covered"),
        (around("from spconv.pytorch import Novelty"), "11: spconv.pytorch.Novelty is not covered"),
        (around("return x", "spconv.SubMConv3d(4, 4, 3, groups=2)"), r"8: SubMConv3d\(groups=2\) is not covered"),
        (around("return self.conv(x)", "spconv.SubMConv3d(5, 4, 3)"), "11: conv takes 5 channels, but its input has 4"),
        (around(f"return self.conv({TWICE})"), "11: a sparse layer reads 1,400 sites, of which 700 repeat"),
        (around("x.indices[:, 1] -= 1; return self.conv(x)"), r"12: a sparse layer reads the site \[., -1"),
        (around("return self.conv(x)", ONE_KEY), "11: indice_key 'a' belongs to a layer of subm k3"),
    ],
)
def test_a_refusal_names_the_call_and_the_user_s_line(tmp_path, source, message):
    with pytest.raises(InputError, match=f"^{tmp_path}/net.py:{message}"):
        run(tmp_path, source)


def test_a_product_per_row_takes_repeated_sites(tmp_path):
    feats = run(tmp_path, around(f"return self.conv({TWICE}), self.conv(x)", "spconv.SubMConv3d(4, 3, 1)"))
    assert np.allclose(feats["out.0.feats"][700:], feats["out.1.feats"], atol=1e-6)


def test_the_user_s_own_error_shows_only_their_frames(tmp_path):
    with pytest.raises(InputError) as raised:
        run(tmp_path, around("return self.conv(x).features @ torch.ones(5, 5)"))
    lines = str(raised.value).splitlines()
    assert [line for line in lines if "File" in line] == [f'  File "{tmp_path}/net.py", line 11, in forward']
    assert lines[-1].startswith("RuntimeError: mat1 and mat2 shapes cannot be multiplied")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "defines nothing named Net"),
        ("def Net(): return 3", "Net returned a int, not a torch module"),
        ("def Net(width): ...", "network: Net missing a required argument: 'width'"),
        ("import missing_package", "(?s)No module named 'missing_package'.*`requirements`"),
        (around("return x").replace("(self, x)", "(self, x, size)"), "Net.forward must take one argument"),
        (around("return {'loss': 0.0}"), "the model returned a dict that holds no tensor"),
    ],
)
def test_what_is_no_model_is_told_so(tmp_path, source, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, source)


def test_training_is_refused(tmp_path):
    with pytest.raises(InputError, match="a `model` is run for inference only"):
        on_reference(replace(written(tmp_path, BLOCK), training=True))


def test_the_model_as_written_says_why_it_cannot_run(workers, tmp_path):
    scattered().save(tmp_path / "frame.npz")
    reason = r"cannot run on cpu: spconv's CPU kernels assert on a convolution with a bias in eval\(\), at .*net.py:11"
    with pytest.raises(EngineFailed, match=reason) as raised, workers.of("spconv") as worker:
        worker.ask.start(EngineSpec("spconv", as_written=True), written(tmp_path, around("return self.conv(x)")))
        worker.ask.infer(str(tmp_path / "frame.npz"), str(tmp_path / "outputs.npz"))
    assert raised.value.status == "unsupported"


U_NETS = {
    "spconv": "Net = lambda: spconv.SparseSequential(spconv.SparseConv3d(4, 4, 2, 2, indice_key='a'), nn.ReLU(), "
    "spconv.SparseInverseConv3d(4, 4, 2, 'a'))",
    "minkowski": "import MinkowskiEngine as ME\nNet = lambda: nn.Sequential(ME.MinkowskiConvolution(4, 4, 2, 2, "
    "dimension=3), ME.MinkowskiReLU(), ME.MinkowskiConvolutionTranspose(4, 4, 2, 2, dimension=3))",
}


@pytest.mark.parametrize("api", U_NETS)
def test_a_pass_frees_its_kernel_maps_without_the_garbage_collector(tmp_path, api):
    network, levels = on_reference(written(tmp_path, U_NETS[api])), weakref.WeakSet()
    gc.disable()
    try:
        with network.watching(lambda _, __, y: levels.add(y.level)):
            kept = network.run(network.upload(scattered()))
        assert levels
        del kept
        assert not levels
    finally:
        gc.enable()
