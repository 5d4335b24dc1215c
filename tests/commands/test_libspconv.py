"""`deploy --format libspconv`. Each file is run here as the board would run it, and checked with its own check.py."""

import json
import subprocess
import sys
from contextlib import ExitStack, nullcontext

import numpy as np
import onnx
import pytest

from sparsebench.common.errors import InputError
from sparsebench.common.libspconv_check import load_tensor, save_tensor
from sparsebench.config.request import Request
from sparsebench.config.workload import load_workload
from sparsebench.inputs.frames import ensure_frames
from sparsebench.inputs.source import find_source
from sparsebench.run.libspconv import tracing
from sparsebench.run.libspconv.export import export
from sparsebench.run.libspconv.operators import evaluate
from support.engines import OLD_PYTHON
from support.paths import SCANS, needs_scans

GRID = {"size": 0.05, "range": [-1, -0.9, -0.8, 1.05, 0.95, 0.85], "features": ["x", "y", "z", "one"]}
NO_GRID = {"size": 0.05, "features": ["x", "y", "z", "one"]}

MODELS = {
    "spconv": """
import spconv.pytorch as spconv
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = spconv.SparseSequential(spconv.SubMConv3d(4, 16, 3), nn.BatchNorm1d(16), nn.ReLU())
        self.down = spconv.SparseConv3d(16, 32, 3, 2, 1, indice_key="down")
        self.up = spconv.SparseInverseConv3d(32, 16, 3, indice_key="down")
        self.last = spconv.SparseConv3d(16, 32, 3, 2)

    def forward(self, x):
        x = self.stem(spconv.SparseConvTensor(x.features, x.indices[:, [0, 3, 2, 1]], x.spatial_shape[::-1], 1))
        y = self.up(self.down(x))
        y = self.last(y.replace_feature((y.features + x.features).relu()))
        return y.replace_feature(y.features[:, :]).dense()
""",
    "minkowski": """
import MinkowskiEngine as ME
from MinkowskiEngine.modules.resnet_block import BasicBlock
from torch import nn

def Net():
    return nn.Sequential(
        ME.MinkowskiConvolution(4, 16, 3, dimension=3), ME.MinkowskiBatchNorm(16), ME.MinkowskiReLU(),
        ME.MinkowskiConvolution(16, 16, 2, stride=2, dimension=3), BasicBlock(16, 16, dimension=3),
        ME.MinkowskiConvolutionTranspose(16, 16, 2, stride=2, dimension=3), ME.MinkowskiLinear(16, 5),
    )
""",
    "torchsparse": """
import torchsparse.nn as spnn
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(spnn.Conv3d(4, 16, 3), spnn.BatchNorm(16), spnn.ReLU(True))
        self.down, self.middle = spnn.Conv3d(16, 32, 2, stride=2), spnn.Conv3d(32, 32, 3)
        self.up = spnn.Conv3d(32, 16, 2, stride=2, transposed=True)

    def forward(self, x):
        x = self.stem(x)
        return (self.up(self.middle(self.down(x))) + x).F
""",
}


@pytest.fixture(scope="module")
def oracles():
    with ExitStack() as stack:
        yield stack, {}


@pytest.fixture
def deploy(here, oracles, monkeypatch):
    """Exports a network of exportable.py. The tests share one worker, which takes longer to start than they do."""
    (stack, opened), open_oracle = oracles, tracing.open_oracle

    def shared(plugin):
        if plugin not in opened:
            opened[plugin] = stack.enter_context(open_oracle(plugin, 1))
        return nullcontext(opened[plugin])

    monkeypatch.setattr(tracing, "open_oracle", shared)

    def deploy(network, voxels=GRID, precision="fp16", **options):
        kind = {"model": network} if ".py:" in network else {"backbone": f"exportable:{network}"}
        workload = {**kind, "network": options, "voxels": voxels, "input": {"simulate": "submap"}}
        here.write("workloads/net.yaml", workload)
        told = export("net", Request(precision=[precision]), here.path / "board")
        return Board(here.path / "board", "\n".join(told))

    return deploy


class Board:
    def __init__(self, folder, told=""):
        self.folder, self.told = folder, told
        self.model = onnx.load(folder / "backbone.onnx")
        self.manifest = json.loads((folder / "export.json").read_text())
        self.operators = [node.op_type for node in self.model.graph.node]
        self.indices = load_tensor(folder / "input.indices.tensor")

    def attributes(self, name):
        (node,) = (node for node in self.model.graph.node if node.name == name)
        return {one.name: onnx.helper.get_attribute_value(one) for one in node.attribute}

    def infer(self, int8=False, with_indices=True):
        """Saves the outputs as NVIDIA's sample program does, with a strided layer's rows in an order of its own."""
        features = load_tensor(self.folder / "input.features.tensor")
        results = evaluate(self.model, features, self.indices, self.manifest["grid_size"], int8)
        for number, (output, (values, indices)) in enumerate(zip(self.model.graph.output, results, strict=True)):
            if indices is not None and not np.array_equal(indices, self.indices):
                values, indices = values[::-1], indices[::-1]
                if with_indices:
                    save_tensor(self.folder / f"output{number}_{output.name}.indices.tensor", indices)
            save_tensor(self.folder / f"output{number}_{output.name}.tensor", values)
        return self

    def check(self, *arguments, code=0):
        command = [OLD_PYTHON or sys.executable, "-I", "check.py", *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stdout + done.stderr

    def error(self, precision="fp16"):
        return max(output["errors_when_exported"][precision]["rel_l2"] for output in self.manifest["outputs"])


def test_the_command_writes_a_file_that_computes_what_infer_does(project):
    project.write("workloads/net.yaml", {"extends": "tiny", "backbone": "exportable:Detector", "voxels": GRID})
    told = project.cli("deploy", "net", "--format=libspconv", "--output=for the board").stdout
    board = Board(project.path / "for the board").infer()
    assert "libspconv itself has not run this file" in told and "--grid_size=41,37,33" in told
    assert "bev: ok" in board.check()

    features = load_tensor(board.folder / "input.features.tensor")
    np.savez(project.path / "in.npz", coords=board.indices, feats=features)
    project.cli("infer", "net", "--input=in.npz", "--output=out.npz")
    expected = np.load(project.path / "out.npz")["bev"]
    assert np.linalg.norm(load_tensor(board.folder / "output0_bev.tensor") - expected) < 2e-3 * np.linalg.norm(expected)


def test_the_file_is_in_the_dialect_that_the_parser_reads(deploy):
    board = deploy("Detector")
    convolution, graph = "SparseConvolution", board.model.graph
    assert board.operators == [*[convolution] * 3, "Add", "Relu", *[convolution] * 3, "ScatterDense", "Reshape"]
    assert len(graph.input) == 1 and {node.domain for node in graph.node} == {""}
    assert all(one.data_type == onnx.TensorProto.FLOAT16 and one.raw_data for one in graph.initializer)
    assert {one.name: list(one.dims) for one in graph.initializer}["spread.weight"] == [16, 1, 3, 5, 16]
    down = board.attributes("down")
    assert (down["kernel_size"], down["stride"], down["padding"]) == ([3, 2, 3], [4, 2, 1], [0, 1, 1])
    assert (down["subm"], down["inverse"], down["activation"], down["output_bound"]) == (0, 0, b"ReLU", 200_000)
    keys = [board.attributes(name)["rulebook"] for name in ("stem", "block.conv1", "spread", "down", "last")]
    assert keys[0] == keys[1] and len(set(keys)) == 4
    header = np.fromfile(board.folder / "input.features.tensor", "<i4", 5)
    assert header.tolist() == [0x33FF1101, 2, 2, len(board.indices), 4]
    assert "spread (1x3x5)" not in board.told and "matched kernel" not in board.told


@pytest.mark.parametrize(
    ("order", "ending", "name"),
    [
        ([0, 1, 4, 2, 3], ["ScatterDense", "Transpose", "Reshape"], "bev"),
        ([0, 2, 1, 3, 4], ["ScatterDense"], "dense"),
    ],
)
def test_a_dense_output_is_transposed_only_as_in_nvidias_own_files(deploy, order, ending, name):
    board = deploy("Detector", order=order)
    assert board.operators[-len(ending) :] == ending and board.error() < 2e-3
    assert f"{name}: ok" in board.infer().check()


def test_a_2d_network_runs_one_cell_high_and_is_cut_before_its_neck(deploy):
    board = deploy("WithNeck", {**GRID, "axes": "yx", "size": [0.05, 0.05, 2]})
    assert board.manifest["grid_size"] == [1, 37, 41] and board.attributes("down")["kernel_size"] == [1, 3, 3]
    assert load_tensor(board.folder / "expected0_bev.tensor").shape == (1, 16, 19, 21) and board.error() < 2e-3
    assert "ends with the sparse backbone" in board.told and "heatmap" in board.told


@pytest.mark.parametrize(("kind", "grid"), [("floor", [44, 40, 36]), ("dilating", [41, 37, 33])])
def test_inverse_layers_and_several_outputs(deploy, kind, grid):
    board = deploy("Pyramid", kind=kind)
    assert board.manifest["grid_size"] == grid and board.error() < 2e-3
    assert board.attributes("up1")["rulebook"] == board.attributes("down1")["rulebook"]
    told = board.infer().check()
    assert "middle: ok" in told and "fine: ok" in told


def test_a_network_without_a_grid_is_moved_by_whole_cells_of_its_coarsest_level(deploy):
    board = deploy("Pyramid", NO_GRID)
    workload = load_workload("net")
    cells = np.load(ensure_frames(workload, find_source(workload, 1, 1)).paths[0])["coords"][:, 1:]
    origin = np.array(board.manifest["origin"])
    assert cells.min() < 0 and not (origin % 4).any() and np.array_equal(board.indices[:, 1:], cells - origin)
    assert board.indices.min() >= 0 and board.error() < 2e-3 and "subtract a multiple of [4, 4, 4]" in board.told


@pytest.mark.parametrize(("code", "convolutions"), [("usual", 3), ("preactivation", 4)])
def test_norms_sums_and_relus_in_plain_torch_become_nodes(deploy, code, convolutions):
    board = deploy("Between", code=code)
    assert board.operators.count("SparseConvolution") == convolutions and board.error() < 2e-3


@pytest.mark.parametrize(
    ("network", "options", "reason"),
    [
        ("Between", {"code": "cat"}, r"joined reads the result of a concatenation \(exportable.py, line \d+\)"),
        ("Between", {"code": "pool"}, r"last reads the result of max pooling \(pool\)"),
        ("Between", {"code": "gelu"}, "last reads the result of torch's gelu"),
        ("Between", {"code": "edited"}, "last reads the result of torch's select"),
        ("Between", {"code": "gated"}, "last reads the result of torch's mean"),
        ("Between", {"code": "counted"}, "at bare changes from one frame to another"),
        ("Between", {"code": "branching"}, "last follows Python code that reads features"),
        ("Between", {"code": "through_numpy"}, "last reads features that come from neither"),
        ("Between", {"code": "huge"}, "of bare reach .* which fp16 cannot hold"),
        ("Strided", {"layers": ["wide_floor"]}, r"wide_floor outputs the sites floor\(c / stride\)"),
        ("Strided", {"layers": ["floor", "wide_transposed"]}, "wide_transposed .* does not run floor"),
        ("Strided", {"layers": ["even"]}, "even is a submanifold layer whose kernel is even"),
        ("Strided", {"layers": ["dilating", "floor"]}, "would give floor other sites at the edge of the grid"),
    ],
)
def test_what_the_dialect_cannot_express_is_refused_by_the_layers_name(deploy, here, network, options, reason):
    with pytest.raises(InputError, match=f"net cannot be written for libspconv: .*{reason}"):
        deploy(network, **options)
    assert not list(here.path.glob("*board*"))


def test_a_graph_that_computes_something_else_is_never_saved(deploy, here, monkeypatch):
    monkeypatch.setattr(np, "moveaxis", lambda values, *axes, move=np.moveaxis: move(values, *axes)[:, ::-1])
    with pytest.raises(InputError, match="its output middle is not the oracle's"):
        deploy("Pyramid")
    assert not list(here.path.glob("*board*"))


def test_int8_has_one_precision_and_one_range_for_each_tensor(deploy):
    board = deploy("Detector", precision="int8")
    names = ["stem", "block.conv1", "block.conv2", "block.conv2.add", "spread", "down", "last"]
    chain = [(one["precision"], one["output_precision"]) for one in map(board.attributes, names)]
    assert chain == [(b"fp16", b"int8"), *[(b"int8", b"int8")] * 4, (b"int8", b"fp16"), (b"fp16", b"fp16")]
    first, add = board.attributes("block.conv1"), board.attributes("block.conv2.add")
    assert first["input_dynamic_range"] == add["input0_dynamic_range"] == add["input1_dynamic_range"] > 0
    weight = next(one for one in board.model.graph.initializer if one.name == "block.conv1.weight")
    assert first["weight_dynamic_ranges"] == np.abs(onnx.numpy_helper.to_array(weight)).max((1, 2, 3, 4)).tolist()
    assert board.error("fp16") < 2e-3 < board.error("int8") < 0.06
    assert "bev: ok" in board.infer(int8=True).check() and "bev: ok" in board.infer().check("--fp16")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("api", "voxels", "convolutions", "told"),
    [
        ("spconv", GRID, 4, "indices in zyx order"),
        ("minkowski", NO_GRID, 5, "goes on, from a linear layer"),
        ("torchsparse", NO_GRID, 4, "out (sparse"),
    ],
)
def test_a_users_model_in_each_api(deploy, here, api, voxels, convolutions, told):
    board = deploy(f"{here.write(f'net_{api}.py', MODELS[api])}:Net", voxels, "int8")
    assert board.operators.count("SparseConvolution") == convolutions and told in board.told
    assert ("ScatterDense" in board.operators) == (api == "spconv")
    assert board.error("fp16") < 2e-3 < board.error("int8") < 0.06
    assert ": ok" in board.infer(int8=True).check()


def test_code_before_a_models_first_layer_is_not_left_out(deploy, here):
    model = here.write("scaled.py", MODELS["spconv"].replace("Tensor(x.features,", "Tensor(x.features.tanh(),"))
    with pytest.raises(InputError, match=r"stem.0 reads the result of torch's tanh \(scaled.py, line 14\)"):
        deploy(f"{model}:Net")


@pytest.mark.slow
def test_a_dense_output_whose_grid_follows_the_frame_is_refused(deploy, here):
    model = here.write("sized.py", MODELS["spconv"].replace("x.spatial_shape[::-1]", "[len(x.indices) // 40 + 50] * 3"))
    with pytest.raises(InputError, match="the shape of its output out changes from one frame to another"):
        deploy(f"{model}:Net")


def test_the_check_says_how_far_off_an_output_is_and_where(deploy):
    board = deploy("Pyramid")
    assert "output0_middle.tensor: No such file" in board.check(code=2)
    assert "middle: unchecked" in board.infer(with_indices=False).check(code=3)

    board.infer()
    fine, indices = board.folder / "output1_fine.tensor", board.folder / "output0_middle.indices.tensor"
    values, sites = load_tensor(fine).copy(), load_tensor(indices).copy()
    values[7, 3] += 50
    save_tensor(fine, values)
    told = board.check(code=1)
    assert "middle: ok" in told and f"at site {tuple(board.indices[7].tolist())}, where channel 3 is" in told
    values[9] = np.nan
    sites[0, 1] = 999
    save_tensor(fine, values)
    save_tensor(indices, sites)
    told = board.check(code=1)
    assert "NaN or infinity in 1 of" in told and "1 missing" in told and "1 extra, such as (0, 999," in told
    fine.write_bytes(fine.read_bytes()[:-2])
    assert "cut short" in board.check(code=2)


def test_bad_requests_are_refused_before_any_pass(here, monkeypatch):
    with pytest.raises(InputError, match="fp16 or in int8, not in bf16"):
        export("tiny", Request(precision=["bf16"]), here.path / "board")
    notes = here.write("board/notes.txt", "mine")
    with pytest.raises(InputError, match="board"):
        export("tiny", Request(precision=["fp16"]), here.path / "board")
    assert notes.read_text() == "mine"
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(InputError, match=r"pip install 'sparsebench\[onnx\]'"):
        export("tiny", Request(precision=["fp16"]), here.path / "other")


@pytest.mark.slow
@needs_scans
def test_centerpoint_on_a_real_scan(project):
    scan = SCANS / "nuscenes_n015_sweep.pcd.bin"
    told = project.cli("deploy", "centerpoint", "--format=libspconv", f"--scan={scan}", "--output=board").stdout
    board = Board(project.path / "board")
    assert board.operators.count("SparseConvolution") == 21 and "matched kernel" not in told
    assert board.manifest["grid_size"] == [41, 1440, 1440] and board.error() < 2e-3
    assert load_tensor(board.folder / "expected0_bev.tensor").shape == (1, 256, 180, 180)
    assert "bev: ok" in board.infer().check()
