"""The authors' checkpoints load as they were saved, and anything doubtful is an error that names it."""

import argparse
import collections
import datetime
import io
import json
import os
import pickle
import re
import sys
import tarfile
import typing
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from golden.golden_weights import make_state_dict
from sparsebench.common.errors import InputError
from sparsebench.common.specs import NetworkSpec
from sparsebench.config.workload import load_workload
from sparsebench.worker.model.checkpoint import _entries, convert
from sparsebench.worker.model.plugins import build_backbone
from sparsebench.worker.naming import Naming
from support.paths import GOLDEN


def state_of(case):
    arrays = make_state_dict(GOLDEN / f"{case}.keys.json", seed=1)
    return {key: torch.from_numpy(value) for key, value in arrays.items()}


def under(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def built(name, network=None, from_points=False):
    workload = load_workload(name)
    return build_backbone(
        NetworkSpec(workload.backbone, network or workload.network, workload.voxels, None, from_points)
    )


# CenterPoint with four channels, in OpenPCDet's names and layout.
NARROW = {"network": {"widths": [4] * 4, "out_channels": 4}}
SMALL = {
    key: torch.rand([4 if n > 5 else n for n in shape])
    for key, shape in json.loads((GOLDEN / "centerpoint.keys.json").read_text())
}


@pytest.fixture
def load(tmp_path):
    def converted(content, name="centerpoint", from_points=False, prefix=None, layout=None, network=None, **saving):
        path = tmp_path / "checkpoint.pth"
        path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path, **saving)
        return convert(built(name, network, from_points), path, prefix, layout)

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
    narrow = {"name": "pillarnet18", "network": {"widths": [8] * 5, "version": "paper"}}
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
            return os.mkdir, (str(tmp_path / "ran"),)

    for zipped in (True, False):
        assert_same(
            load({"model": SMALL, "hook": Trap()}, **NARROW, _use_new_zipfile_serialization=zipped),
            load(SMALL, **NARROW),
        )
    with pytest.raises(InputError, match="not a readable torch checkpoint"):
        load(pickle.dumps(Trap(), protocol=2))
    with pytest.raises(InputError, match="no tensors that can be read without running pickled code"):
        load({"model": Trap()})
    assert not (tmp_path / "ran").exists()


def archive_of(*members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for member in members:
            archive.writestr(member, "")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a readable torch checkpoint"),
        (b"PK\x03\x04 cut short", "not a readable torch checkpoint"),
        (b"<html>Sign in to download</html>", "not a readable torch checkpoint"),
        (safetensors.torch.save({"weight": torch.ones(99)})[:-9], "is it complete"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00", "git lfs pull"),
        (archive_of("model/data.pkl", "model/constants.pkl"), "TorchScript archive"),
        (tarfile.TarInfo("model.pth").tobuf() + bytes(1024), "tar archive; unpack it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_checkpoint_is_said_to_be_what_it_is(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


class Config(dict):
    """As mmengine's ConfigDict: a dictionary with attributes, pickled item by item."""


class ReducedConfig(dict):
    """Its other form, which is rebuilt by a call."""

    def __reduce_ex__(self, protocol):
        return ReducedConfig, (dict(self),), None, None, None


class Node:
    """As OmegaConf's: objects with state, which refer to their parents."""

    def __init__(self, parent=None):
        self.parent, self.kinds = parent, collections.defaultdict(dict, any=typing.Any)
        self.content = {"child": Node(self)} if parent is None else {Path("runs"), datetime.date(2024, 1, 1)}


@pytest.mark.parametrize("saving", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 4}], ids=str)
def test_any_objects_beside_the_weights_are_passed_over(load, saving):
    meta = Config(classes=["car"], more=ReducedConfig(depth=3), itself=[])
    meta["itself"].append(meta)
    others = [collections.deque([1]), np.random.RandomState(0), np.array([None]), torch.eye(2).to_sparse(), len]
    checkpoint = {"meta": meta, "hyper_parameters": Node(), "others": others, "state_dict": Config(SMALL)}
    assert_same(load(checkpoint, **NARROW, **saving), load(SMALL, **NARROW))


def as_module(state):
    root = torch.nn.Module()
    root.register_buffer("scratch", torch.ones(1), persistent=False)
    for key, value in state.items():
        *path, leaf = key.split(".")
        module = root
        for name in path:
            if name not in module._modules:
                module.add_module(name, torch.nn.Module())
            module = module._modules[name]
        module.register_parameter(leaf, torch.nn.Parameter(value, requires_grad=False))
    return root


def as_npz(state):
    buffer = io.BytesIO()
    np.savez(buffer, **state)
    return buffer.getvalue()


SAVED_AS = {
    "safetensors": safetensors.torch.save,
    "npz": as_npz,
    "compiled": lambda state: under("_orig_mod.", state),
    "compiled inside": lambda state: {re.sub(r"^(conv\d\.)", r"\1_orig_mod.", k): v for k, v in state.items()},
    "parallel inside": lambda state: {re.sub(r"^(conv2\.)", r"\1module.", k): v for k, v in state.items()},
    "with its compiled twin": lambda state: under("net.", state) | under("fast._orig_mod.", state),
    "a list": lambda state: [state, {"lr": 0.1}],
    "numpy arrays": lambda state: {key: np.asfortranarray(value.double()) for key, value in state.items()},
    "a whole module": as_module,
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_each_way_of_saving_gives_the_same_weights(load, form):
    assert_same(load(SAVED_AS[form](SMALL), **NARROW), load(SMALL, **NARROW))


def test_safetensors_in_bfloat16_load_and_a_missing_library_is_named(load, monkeypatch):
    rounded = {key: value.bfloat16() for key, value in SMALL.items()}
    assert_same(load(safetensors.torch.save(rounded), **NARROW), load(rounded, **NARROW))
    content = safetensors.torch.save(SMALL)
    monkeypatch.setitem(sys.modules, "safetensors.torch", None)
    with pytest.raises(InputError, match="pip install safetensors"):
        load(content, **NARROW)


DET3D_STAGE = {"0.0": "0", "0.1": "1", "1": "3", "2": "4"}


def in_det3d(key):
    if found := re.match(r"(conv[234])\.(0\.[01]|[12])\.(.+)", key):
        return f"{found[1]}.{DET3D_STAGE[found[2]]}.{found[3]}"
    return key.replace("conv_out", "extra_conv")


def in_mmdetection3d(key):
    if not (found := re.match(r"conv(\d)\.(\d)\.(.+)", key)):
        return key
    # The blocks and downsampling layers in their order, three to a stage.
    stage, place = divmod(3 * (int(found[1]) - 1) + int(found[2]) - (found[1] != "1"), 3)
    return f"encoder_layers.encoder_layer{stage + 1}.{place}.{found[3]}"


def test_centerpoint_loads_under_its_authors_names(load):
    theirs = {in_det3d(key): value.movedim(0, -1) if value.dim() == 5 else value for key, value in SMALL.items()}
    assert {"conv2.4.bn2.bias", "extra_conv.0.weight"} < theirs.keys()
    assert_same(load({"state_dict": under("backbone.", theirs)}, **NARROW), load(SMALL, **NARROW))


def test_centerpoint_loads_under_mmdetection3ds_names_which_have_no_bias_in_the_blocks(load):
    biases = [key for key in SMALL if re.search(r"conv[12]\.bias", key)]
    theirs = {in_mmdetection3d(key): value for key, value in SMALL.items() if key not in biases}
    assert "encoder_layers.encoder_layer3.2.0.weight" in theirs
    zeros = {key: torch.zeros(4) for key in biases}
    assert_same(load({"state_dict": under("pts_middle_encoder.", theirs)}, **NARROW), load(SMALL | zeros, **NARROW))
    with pytest.raises(InputError, match=r"conv1\.0\.conv1\.bias is missing"):
        load({key: value for key, value in SMALL.items() if key != biases[0]}, **NARROW)


@pytest.mark.parametrize(
    ("code_base", "names", "heading", "size"),
    [
        # A heading of 0.3 and a box of 4 x 2 x 1, as each code base's head gives them.
        (
            0,
            ("neck.blocks.1.16", "neck.deblocks.0.0", "bbox_head.tasks.0.reg.1", "bbox_head.tasks.0.{}.3"),
            (np.sin(-0.3 - np.pi / 2), np.cos(-0.3 - np.pi / 2)),
            (2, 4, 1),
        ),
        (
            1,
            (
                "pts_backbone.blocks.1.15",
                "pts_neck.deblocks.0.0",
                "pts_bbox_head.task_heads.0.reg.0.bn",
                "pts_bbox_head.task_heads.0.{}.1",
            ),
            (np.sin(0.3), np.cos(0.3)),
            (4, 2, 1),
        ),
    ],
    ids=["det3d", "mmdetection3d"],
)
def test_a_whole_centerpoint_of_another_code_base_gives_its_boxes(load, code_base, names, heading, size):
    network = {**NARROW["network"], "groups": [1], "neck": {"widths": [3, 5], "up_widths": [6, 6]}}
    detector = built("centerpoint-detector", network)
    naming = detector.other_namings()[code_base]
    entries, _ = _entries(detector, naming)
    theirs = {name: torch.rand(entry.stored_shape("KRSC")) for name, entry in entries.items()}
    deepest, lateral, norm, last = names
    assert {f"{deepest}.weight", f"{norm}.running_var"} < theirs.keys()
    theirs[f"{lateral}.weight"] = torch.rand(6, 3, 1, 1)
    theirs[f"{last.format('rot')}.bias"], theirs[f"{last.format('dim')}.bias"] = map(torch.tensor, (heading, size))

    loaded = load(theirs, "centerpoint-detector", network=network)
    assert np.array_equal(loaded["neck.ups.0.weight"], theirs[f"{lateral}.weight"])
    assert loaded["head.1.regressions.2.1.bias"].tolist() == [4, 2, 1]
    assert loaded["head.1.regressions.3.1.bias"] == pytest.approx([np.cos(0.3), np.sin(0.3)])


@pytest.mark.parametrize(
    ("case", "description"),
    [
        ("voxelnext", "VoxelNeXt"),
        ("pillarnet18", "PillarNet"),
        ("minkloc3d", "MinkLoc3D"),
        ("minkunet34c", "MinkowskiEngine's MinkUNet"),
        ("minkunet34-w32-spconv", "mmdetection3d's MinkUNet"),
        ("spvcnn-w16", "mmdetection3d's SPVCNN"),
        ("centerpoint-detector", "OpenPCDet's CenterPoint"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_said_to_be_what_it_seems(load, case, description):
    keys = json.loads((GOLDEN / f"{case}.keys.json").read_text())
    with pytest.raises(InputError, match=f"The file seems to be {description}"):
        load({key: torch.ones(1) for key, _ in keys}, **NARROW)


def test_an_unknown_networks_checkpoint_is_described(load):
    with pytest.raises(InputError, match=r"another network's.* from embed\.weight \(8, 3\) to fc\.weight \(2, 8\)"):
        load({"embed.weight": torch.ones(8, 3), "fc.weight": torch.ones(2, 8), "fc.bias": torch.ones(2)}, **NARROW)


def test_pillarnets_encoder_alone_needs_its_version_stated(load):
    encoder = state_of("pillarnet18")
    for content in (
        encoder,
        under("backbone.", encoder) | {"reader.pfn_layers.shared_mlps.0.weight": torch.ones(32, 7)},
    ):
        with pytest.raises(InputError, match=r"version: paper.*version: lts"):
            load(content, "pillarnet18")
    for stated in ({"version": "paper"}, {"version": "lts"}, {"stem_relu": False}):
        loaded = load(encoder, "pillarnet18", network=stated)
        assert np.array_equal(loaded["stages.0.0.bias"], encoder["conv1.0.conv0.0.bias"])


def test_a_kpconv_checkpoint_needs_its_influence_and_neighbour_limits_stated(load):
    entries, _ = _entries(built("kpfcnn", {"width": 8}), Naming("minkowski"))
    state = {name: torch.rand(entry.shape) for name, entry in entries.items()}
    for stated in ({}, {"influence": "linear"}, {"neighbour_limits": [20] * 5}):
        with pytest.raises(InputError, match="neither its influence nor its neighbour limits"):
            load(state, "kpfcnn", True, network={"width": 8, **stated})
    with pytest.raises(InputError, match="only `linear` is built"):
        load(state, "kpfcnn", True, network={"influence": "gaussian"})
    loaded = load(state, "kpfcnn", True, network={"width": 8, "influence": "linear", "neighbour_limits": None})
    assert np.array_equal(loaded["head_mlp.mlp.weight"], state["head_mlp.mlp.weight"])
