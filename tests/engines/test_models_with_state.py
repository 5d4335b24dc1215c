"""Users' models that change their own weights, draw random numbers or run for a long time."""

import gc

import numpy as np
import pytest
import torch

from sparsebench.common.specs import EngineSpec
from support.engines import slow_engine
from support.lookalike_runs import around_zero, difference, inferred, model, one_file
from support.models import on_reference, outputs, scattered, written

NET = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = spconv.SubMConv3d(4, 4, 3, bias=False), nn.BatchNorm1d(4)
    def forward(self, x):
        weight = self.conv.weight
        {}
"""
CHANGES = {
    "a weight from the frame": "weight.data.fill_(len(x.features) / 1e3); return self.conv(x)",
    "a norm from the frame": "self.norm.weight.data.fill_(len(x.features)); return self.norm(self.conv(x).features)",
    "a weight between calls": "y = self.conv(x); weight.data.neg_(); y = self.conv(y); weight.data.neg_(); return y",
    "a weight swapped and put back": """old = weight.data
        for scale in (1, 2, 3):
            weight.data = old * scale; x = self.conv(x); weight.data = old
        return x""",
    "statistics that adapt": """before = self.norm(self.conv(x).features)
        self.norm.train()(x.features + 1)
        return before, self.norm.eval()(self.conv(x).features)""",
}
GENERATED = {
    "spconv": model("spconv_generated", "Generated", seed=0, dims=3),
    "minkowski": model("minkowski_generated", "Generated", seeds=[0, 1]),
    "torchsparse": model("torchsparse_models", "Generated", "torchsparse@1.4", seeds=[0, 1]),
}
FRAMES = [scattered(), scattered(sites=500, seed=1)]


def as_written(workers, spec):
    """Over both frames, in one life of the model."""
    with workers.of("spconv") as worker:
        worker.ask.start(EngineSpec("spconv", as_written=True), spec)
        return [worker.exchange(frame, worker.ask.infer)[1] for frame in FRAMES]


@pytest.mark.parametrize("change", CHANGES)
def test_a_model_that_changes_its_weights_computes_what_it_does_on_spconv(workers, tmp_path, change):
    spec = written(tmp_path / "net", NET.format(CHANGES[change]))
    network = on_reference(spec)
    for frame, real in zip(FRAMES, as_written(workers, spec), strict=True):
        assert difference(outputs(network, frame), real) == ""


def test_a_model_draws_the_same_random_numbers_on_every_engine(workers, tmp_path):
    spec = written(tmp_path / "net", NET.format("return self.conv(x).features[:9].clone() + torch.rand(9, 4)"))
    assert difference(inferred(workers, "spconv", spec, FRAMES[0], tmp_path), outputs(on_reference(spec))) == ""


def test_a_field_of_points_is_returned_as_its_features(tmp_path):
    source = """
        import MinkowskiEngine as ME
        import torch
        class Net(torch.nn.Module):
            def forward(self, x):
                return {"sites": x, "points": ME.TensorField(x.F * 2, x.C + 0.25)}
    """
    frame = around_zero()
    np.testing.assert_array_equal(outputs(on_reference(one_file(tmp_path, source)), frame)["points"], frame.feats * 2)


@pytest.mark.parametrize("api", GENERATED)
def test_a_pass_leaves_no_tensor_for_the_cycle_collector(api):
    network, counts = on_reference(GENERATED[api]), []
    gc.collect()
    gc.disable()
    try:
        for _ in range(3):
            outputs(network)
            counts.append(sum(issubclass(type(one), torch.Tensor) for one in gc.get_objects()))
    finally:
        gc.enable()
    assert counts[2] == counts[1]


def test_infer_gives_a_model_the_axes_and_features_of_its_arrays(project):
    written(project.path, "def Net():\n    return spconv.SubMConv2d(5, 3, 3)")
    project.write("bare.yaml", {"model": "net.py:Net"})
    np.savez(project.path / "in.npz", coords=scattered((30, 30)).coords, feats=np.ones((700, 5)))
    project.cli("infer", "bare.yaml", "--engine", "reference", "--input", "in.npz", "--output", "out.npz")
    saved = np.load(project.path / "out.npz")
    assert (saved["out.coords"].shape, saved["out.feats"].shape) == ((700, 3), (700, 3))


def test_compiled_code_that_asks_only_for_a_shape_gets_the_real_one(tmp_path):
    script = "@torch.jit.script\ndef rows(x):\n    return x.size(0)\n"
    spec = written(tmp_path / "net", script + NET.format("return torch.tensor(rows(self.conv(x).features))"))
    assert outputs(on_reference(spec))["out"] == [700]


@pytest.mark.parametrize("engine", ["reference", slow_engine("python38")])
def test_a_model_that_indexes_its_features_runs_once(workers, engine, tmp_path):
    body = "self.calls = getattr(self, 'calls', 0) + 1; return self.conv(x).features[:1, 0] * 0 + self.calls"
    assert inferred(workers, engine, written(tmp_path / "net", NET.format(body)), FRAMES[0], tmp_path)["out"] == [1]
