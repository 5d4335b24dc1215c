"""Models in MinkowskiEngine's API give the same outputs on the real engine and, through its look-alike, on any."""

import numpy as np
import pytest
import torch

from sparsebench.common.errors import InputError
from sparsebench.worker.layers import units
from sparsebench.worker.model.plugins import build_backbone
from support.engines import slow_engine
from support.lookalike_runs import MODELS, around_zero, difference, inferred, model, one_file
from support.models import on_reference, outputs

CASES = {
    "3D": (model("minkowski_generated", "Generated", seeds=list(range(10))), around_zero()),
    "2D": (model("minkowski_generated", "Generated", seeds=[10, 11, 12], dims=2), around_zero((40, 30))),
    "4D": (model("minkowski_generated", "Generated", seeds=[13, 14], dims=4), around_zero((8, 8, 8, 4), 600)),
    "tour": (model("minkowski_tour", "Tour"), around_zero()),
}
SMALL_UNET = {"classes": 19, "widths": [32, 32, 64, 128, 64, 64, 32, 32], "blocks": [1] * 8}
NET = """
import MinkowskiEngine as ME
import torch
from MinkowskiEngine import MinkowskiInterpolation, MinkowskiPruningFunction
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = {layer}
    def forward(self, x):
        return {result}
"""


@pytest.fixture(scope="module")
def real(workers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    return {name: inferred(workers, "minkowski", *case, folder, as_written=True) for name, case in CASES.items()}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_oracle_computes_what_minkowskiengine_does(real, name):
    spec, frame = CASES[name]
    network = on_reference(spec, "fp64")
    for _ in range(2):
        assert difference(outputs(network, frame), real[name]) == ""
    assert not network.backbone.eager


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["reference", "native", "spconv", "minkowski", slow_engine("python38")])
def test_so_does_every_engine(workers, real, engine, tmp_path):
    for name, case in CASES.items():
        assert difference(inferred(workers, engine, *case, tmp_path), real[name]) == "", name


def test_a_users_minkunet_equals_ours_with_the_same_checkpoint(project):
    torch.save(build_backbone(model("small_unet", "SmallUNet")).module.state_dict(), project.path / "weights.pth")
    frame = around_zero()
    np.savez(project.path / "in.npz", coords=frame.coords, feats=frame.feats)
    voxels = {"features": ["x", "y", "z", "intensity"]}
    project.write("ours.yaml", {"extends": "minkunet34", "network": SMALL_UNET, "voxels": voxels})
    flags = "--input", "in.npz", "--weights", "weights.pth"
    project.cli("infer", f"{MODELS}/small_unet.py:SmallUNet", *flags, "--output", "theirs.npz")
    assert " ok " in project.cli("infer", "ours.yaml", *flags, "--expect", "theirs.npz").stdout


def test_every_norm_and_relu_of_a_minkunet_joins_its_convolution():
    network = on_reference(model("small_unet", "SmallUNet"))
    outputs(network, around_zero())
    made = {unit.name: unit for unit in units(network.backbone)}
    assert [name for name, unit in made.items() if unit.norm_spec is None] == ["final"]
    assert all(unit.relu != (name == "final" or "downsample" in name) for name, unit in made.items())


def run(folder, result, layer="None"):
    return outputs(on_reference(one_file(folder, NET.format(layer=layer, result=result))), around_zero())


def test_each_point_is_sliced_from_the_coarse_site_that_it_lies_in(tmp_path):
    result = "self.layer((field := ME.TensorField(x.F, x.C + 0.25)).sparse()).slice(field).F"
    sliced, frame = run(tmp_path, result, "ME.MinkowskiSumPooling(4, 4, dimension=3)")["out"], around_zero()
    cells = frame.coords // [1, 4, 4, 4]
    together = (cells[:, None] == cells).all(2)
    np.testing.assert_allclose(sliced, together @ frame.feats, atol=1e-5)


def test_tensors_share_a_manager_where_the_model_asks_for_that(tmp_path):
    mode = "ME.set_sparse_tensor_operation_mode(ME.SparseTensorOperationMode.SHARE_COORDINATE_MANAGER)"
    (tmp_path / "apart").mkdir()
    assert np.allclose(run(tmp_path, "(x + ME.SparseTensor(x.F, x.C)).F", mode)["out"], 2 * around_zero().feats)
    with pytest.raises(InputError, match="only tensors that share a coordinate manager"):
        run(tmp_path / "apart", "x + ME.SparseTensor(x.F, x.C)")


CROSS = "kernel_generator=ME.KernelGenerator(3, region_type=ME.RegionType.HYPER_CROSS, dimension=3)"


@pytest.mark.parametrize(
    ("layer", "result", "message"),
    [
        ("ME.MinkowskiPruning()", "self.layer(x, x.F[:, 0] > 0)", "MinkowskiPruning is not covered"),
        (
            "ME.MinkowskiGenerativeConvolutionTranspose(4, 4, 2, 2, dimension=3)",
            "self.layer(x)",
            "MinkowskiGenerativeConvolutionTranspose is not covered",
        ),
        (
            "ME.MinkowskiConvolutionTranspose(4, 4, 2, 2, dimension=3)",
            "self.layer(ME.SparseTensor(x.F, x.C * torch.IntTensor([1, 2, 2, 2]), 2))",
            "MinkowskiConvolutionTranspose that generates sites is not covered",
        ),
        ("ME.MinkowskiConvolution(4, 4, 3, expand_coordinates=True, dimension=3)", "self.layer(x)", "expand_coord"),
        (f"ME.MinkowskiConvolution(4, 4, {CROSS}, dimension=3)", "self.layer(x)", "HYPER_CROSS is not covered"),
        ("ME.MinkowskiConvolution(4, 4, 3, dimension=3)", "self.layer(x, x.C)", "onto a tensor of coordinates"),
        ("ME.MinkowskiMaxPooling(1, 2, dimension=3)", "self.layer(x)", "a window that can be empty"),
        ("ME.MinkowskiAvgPooling(2, 2, dimension=3)", "ME.cat(x, self.layer(x))", "on the same sites"),
        ("None", "ME.SparseTensor(x.F, x.C, tensor_stride=2)", "not multiples of its stride"),
        ("None", "x.features_at_coordinates(x.C.float())", "features_at_coordinates is not covered"),
        ("None", "x.dense()", "needs a `min_coordinate`"),
    ],
)
def test_what_is_not_covered_is_refused_at_the_line_that_runs_it(tmp_path, layer, result, message):
    with pytest.raises(InputError, match=f"^{tmp_path}/net.py:9: .*{message}"):
        run(tmp_path, result, layer)
