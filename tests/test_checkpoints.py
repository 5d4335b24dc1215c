"""The authors' checkpoints load as they were saved, and anything doubtful is an error that names it."""

import argparse
import pickle
from dataclasses import asdict

import numpy as np
import pytest
import torch

from conftest import ROOT
from golden.golden_weights import make_state_dict
from sparsebench.common.errors import InputError
from sparsebench.common.task import NetworkTask
from sparsebench.config.workload import load_workload
from sparsebench.worker.checkpoint import convert
from sparsebench.worker.plugins import build_backbone


def state_of(case):
    arrays = make_state_dict(ROOT / "tests" / "golden" / f"{case}.keys.json", seed=1)
    return {key: torch.from_numpy(value) for key, value in arrays.items()}


def under(prefix, state):
    return {prefix + key: value for key, value in state.items()}


@pytest.fixture
def load(tmp_path):
    def converted(content, name="centerpoint", from_points=False, prefix=None, layout=None, network=None, **saving):
        workload = load_workload(name)
        task = NetworkTask(workload.backbone, network or workload.network, asdict(workload.voxels), None, from_points)
        path = tmp_path / "checkpoint.pth"
        path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path, **saving)
        return convert(build_backbone(task), path, prefix, layout)

    return converted


def assert_same(ours, theirs):
    assert ours.keys() == theirs.keys()
    assert all(np.array_equal(ours[key], theirs[key]) for key in ours)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_whole_training_checkpoint_gives_the_weights_of_its_backbone(load, zipped):
    state = state_of("centerpoint")
    checkpoint = {
        "epoch": 20,
        "it": np.int64(77_000),
        "model_state": {
            "global_step": torch.tensor([77_000]),
            **under("module.backbone_3d.", state),
            "module.dense_head.shared_conv.0.weight": torch.ones(3),
        },
        "optimizer_state": {
            "state": {0: {"exp_avg": torch.ones(16, 3, 3, 3, 5)}},
            "param_groups": [{"lr": np.float64(1e-3), "betas": (np.float32(0.9), 0.99), "history": np.arange(3.0)}],
        },
        "arguments": argparse.Namespace(batch_size=4),
        "version": "pcdet+0.6.0",
    }
    assert_same(load(checkpoint, _use_new_zipfile_serialization=zipped), load(state))


def test_scalars_that_numpy_1_pickled_load_too(load, tmp_path):
    state = state_of("centerpoint")
    torch.save({"model": state, "lr": np.float64(0.1)}, tmp_path / "new.pth", _use_new_zipfile_serialization=False)
    old = (tmp_path / "new.pth").read_bytes().replace(b"numpy._core.multiarray", b"numpy.core.multiarray")
    assert b"numpy.core.multiarray\nscalar" in old
    assert_same(load(old), load(state))


@pytest.mark.parametrize("axes", [(1, 2, 3, 4, 0), (1, 2, 3, 0, 4)], ids=["in, out", "out, in"])
def test_older_spconv_layouts_give_the_same_weights(load, axes):
    state = state_of("centerpoint")
    older = {key: value.permute(axes).contiguous() if value.dim() == 5 else value for key, value in state.items()}
    assert_same(load(older), load(state))


def test_a_layout_that_shapes_cannot_settle_is_an_error_until_it_is_stated(load):
    state = state_of("pillarnet18")
    square = {key: torch.rand([8 if n > 3 else n for n in value.shape]) for key, value in state.items()}
    older = {k: v.permute(1, 2, 3, 0) if v.dim() == 4 and not k.startswith("conv5") else v for k, v in square.items()}
    narrow = {"name": "pillarnet18", "network": {"widths": [8] * 5}}
    with pytest.raises(InputError, match=r"conv1\.0\.conv0\.0\.weight .* RSCK and RSKC alike.*layout"):
        load(older, **narrow)
    assert_same(load(older, layout="RSCK", **narrow), load(square, **narrow))


@pytest.mark.parametrize("prefix", ["", "backbone_3d."])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"conv3.1.bn2.running_var": None}, r"conv3\.1\.bn2\.running_var is missing"),
        ({"conv2.0.0.weight": torch.ones(32, 3, 3, 3, 8)}, r"conv2\.0\.0\.weight has shape \(32, 3, 3, 3, 8\), not"),
        ({"conv5.0.0.weight": torch.ones(1)}, r"conv5\.0\.0\.weight is not used"),
        ({"conv_out.1.bias": torch.full((128,), torch.nan)}, r"conv_out\.1\.bias is not finite"),
    ],
)
def test_a_faulty_entry_is_named(load, prefix, change, message):
    state = {key: value for key, value in (state_of("centerpoint") | change).items() if value is not None}
    with pytest.raises(InputError, match=message):
        load(under(prefix, state))


def test_a_deeper_networks_checkpoint_does_not_pass_for_a_shallower_ones(load):
    with pytest.raises(InputError, match=r"conv1\.2\.conv1\.0\.weight is not used"):
        load(state_of("pillarnet34"), "pillarnet18")


def test_two_copies_of_the_backbone_need_a_choice(load):
    state = state_of("centerpoint")
    both = {"model": {key: value * 2 for key, value in state.items()}, "ema": state}
    with pytest.raises(InputError, match=r"2 times, under 'model\.' and 'ema\.'"):
        load(both)
    assert_same(load(both, prefix="ema"), load(state))


def test_pillarnets_point_encoder_is_found_beside_its_backbone(load):
    shapes = {
        "0.weight": (32, 11),
        **{f"1.{leaf}": (32,) for leaf in ("weight", "bias", "running_mean", "running_var")},
    }
    reader = {key: torch.rand(shape) for key, shape in shapes.items()}
    encoder = under("backbone.", state_of("pillarnet18"))
    loaded = load({"state_dict": encoder | under("reader.pfn_layers.shared_mlps.", reader)}, "pillarnet18", True)
    assert np.array_equal(loaded["point_encoder.linear.weight"], reader["0.weight"])
    with pytest.raises(InputError, match=r"reader\.pfn_layers\.shared_mlps\.0\.weight is missing"):
        load(encoder, "pillarnet18", True)


def test_pickled_code_never_runs(load, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    for content in ({"model": state_of("centerpoint"), "hook": Trap()}, pickle.dumps(Trap(), protocol=2)):
        with pytest.raises(InputError, match="could run code"):
            load(content)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut short", b"<html>Sign in to download</html>"])
def test_a_file_that_is_no_checkpoint_is_said_to_be_none(load, content):
    with pytest.raises(InputError, match="not a readable torch checkpoint"):
        load(content)
