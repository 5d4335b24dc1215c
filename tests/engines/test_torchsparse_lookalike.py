"""Models in TorchSparse's API compute what their release does, and no release is assumed."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from sparsebench.common.errors import InputError
from support.engines import slow_engine
from support.lookalike_runs import around_zero, difference, inferred, model, one_file
from support.models import on_reference, outputs, scattered

OLD, NEW = "torchsparse@1.4", "torchsparse@2.1"
FRAME = replace(scattered((9, 8, 7), 200), shape=None)
FRAME.coords[:, 1:] += 1
HASHMAP = {"config": {"kmap_mode": "hashmap"}}
NET = """
import torch
import torchsparse
import torchsparse.nn as spnn
from torchsparse.nn.functional.devoxelize import calc_ti_weights
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = {layer}
    def forward(self, x):
        return {result}
"""


def by_hand(kernel, stride, padding, kept, weights):
    """A strided layer and its transpose, pair by pair. `kept` says whether a cell that a tap reaches is a site."""
    taps = list(itertools.product(range(kernel), repeat=3))
    coarse, pairs = {}, []
    for row, (sample, *site) in enumerate(FRAME.coords.tolist()):
        for number, tap in enumerate(tap[::-1] if kernel % 2 else tap for tap in taps):
            cell, rest = np.divmod(np.add(site, padding) - tap, stride)
            if not rest.any() and kept(sample, cell):
                key = (sample, *cell.tolist())
                coarse[key] = coarse.get(key, 0) + FRAME.feats[row] @ weights["down.kernel"][number]
                pairs.append((row, key, number))
    fine = np.zeros((len(FRAME.coords), 2))
    for row, key, number in pairs:
        fine[row] += coarse[key] @ weights["up.kernel"][number]
    sites = sorted(coarse)
    return np.array(sites), np.array([coarse[site] for site in sites]), fine


def within(*ends):
    return lambda sample, cell: (cell >= 0).all() and (cell < ends).all()


@pytest.mark.parametrize(
    ("written_for", "kernel", "padding", "options", "kept"),
    [
        (OLD, 2, 0, {}, within(9, 9, 9)),
        (OLD, 3, 1, {}, lambda sample, cell: (cell * 2 >= 1).all()),  # not below the cloud's minimum
        (NEW, 2, 0, {}, within(9, 9, 9)),
        (NEW, 2, 0, {"grid": [2, 11, 9, 8]}, within(5, 4, 4)),  # an odd range loses its last plane
        (NEW, 2, 0, {"grid": [2, 11, 9, 8], **HASHMAP}, within(9, 9, 9)),
        (NEW, 3, 0, {}, within(4, 4, 3)),  # the cloud ends at 9, 8, 7
        (NEW, 3, 1, {"padding": 1, "grid": [2, 16, 9, 8]}, within(8, 5, 4)),
        (NEW, 3, 1, {"padding": 1, **HASHMAP}, within(5, 5, 4)),
    ],
)
def test_a_strided_layer_follows_its_release(written_for, kernel, padding, options, kept):
    network = on_reference(model("torchsparse_models", "OneLayer", written_for, kernel=kernel, stride=2, **options))
    weights = {name: value.numpy() for name, value in network.backbone.module.state_dict().items()}
    sites, coarse, fine = by_hand(kernel, 2, padding, kept, weights)
    seen = sites if written_for == NEW else sites[:, [1, 2, 3, 0]] * [2, 2, 2, 1]
    expected = {"down.coords": sites, "down.feats": coarse, "seen": seen.astype("float32"), "up": fine}
    assert difference(outputs(network, FRAME), expected) == ""


def test_a_plain_unet_needs_no_release():
    unsaid, *said = (outputs(on_reference(model("torchsparse_models", "UNet", one)), FRAME) for one in (None, OLD, NEW))
    assert [difference(unsaid, one) for one in said] == ["", ""]


def run(folder, result, layer="None", written_for=None):
    return outputs(on_reference(one_file(folder, NET.format(layer=layer, result=result), written_for)), FRAME)["out"]


@pytest.mark.parametrize(
    ("result", "columns"),
    [
        ("x.C[:, 1:].float()", [1, 2, 3]),
        ("x.C.float() if x.spatial_range is None else 0", [0, 1, 2, 3]),
        ("x.C.float() if x._caches.cmaps is not None else 0", [0, 1, 2, 3]),
        ("x.C.float() if x.cmaps is not None else 0", [1, 2, 3, 0]),
    ],
)
def test_code_that_fits_only_one_release_gets_that_one(tmp_path, result, columns):
    assert np.array_equal(run(tmp_path, result), FRAME.coords[:, columns])


@pytest.mark.parametrize(
    ("layer", "result", "line"),
    [
        ("None", "x.C[:, :3]", 10),
        ("None", "x.C * 2", 10),
        ("None", "torch.cat([x.coords, x.feats], 1)", 10),
        ("None", "(x.C.float(), x.cmaps, x.spatial_range)", 10),
        ("None", "torchsparse.SparseTensor(x.F, torch.zeros(len(x.F), 4).int())", 10),
        ("spnn.Conv3d(4, 4, 3, 2)", "self.layer(x)", 10),
        ("spnn.Conv3d(4, 4, 3, 1, 1)", "self.layer(x)", 8),
    ],
)
def test_the_release_is_asked_for_where_it_changes_the_result(tmp_path, layer, result, line):
    with pytest.raises(InputError, match=f"^({tmp_path}/net.py:{line}: )?TorchSparse 1.4 and 2.1 .*`written_for: "):
        run(tmp_path, result, layer)


def test_coordinates_that_the_model_changes_in_place_are_read_again(tmp_path):
    """Spread that far apart, each site meets only the centre tap."""
    result = "(self.layer(x), x.C[:, 1:].mul_(3), self.layer(x).F - x.F @ self.layer.kernel[13])[2]"
    assert np.abs(run(tmp_path, result, "spnn.Conv3d(4, 4, 3)", NEW)).max() < 1e-6


@pytest.mark.parametrize(
    ("layer", "result", "message"),
    [
        ("None", "torchsparse.nn.functional.sphash(x.C)", "torchsparse.nn.functional.sphash is not covered"),
        ("None", "torchsparse.tensor.PointTensor(x.F, x.C)", "torchsparse.PointTensor is not covered"),
        ("spnn.ToBEVReduction()", "self.layer(x)", "torchsparse.nn.ToBEVReduction is not covered"),
        ("spnn.Conv3d(4, 4, 2, 2, transposed=True, generative=True)", "self.layer(x)", "generative=True. is not"),
        ("spnn.Conv3d(4, 4, 2, 2, transposed=True)", "self.layer(x)", "reuses the kernel map"),
    ],
)
def test_what_is_not_covered_is_refused_at_the_line_that_runs_it(tmp_path, layer, result, message):
    with pytest.raises(InputError, match=f"^{tmp_path}/net.py:10: .*{message}"):
        run(tmp_path, result, layer, NEW)


def test_another_release_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"torchsparse@2\.0 must be torchsparse@1\.4 or torchsparse@2\.1"):
        run(tmp_path, "x", written_for="torchsparse@2.0")


@pytest.mark.parametrize("installed", [slow_engine("my-torchsparse")])
def test_generated_networks_compute_what_the_real_engine_does(workers, installed, tmp_path):
    frame = around_zero(samples=1)  # on a CPU, 1.4 confuses the samples of a batch
    generated = model("torchsparse_models", "Generated", OLD, seeds=list(range(8)))
    for spec in (model("torchsparse_models", "UNet"), generated):
        real = inferred(workers, installed, spec, frame, tmp_path, as_written=True)
        for engine in ("reference", "native", "spconv", installed):
            assert difference(inferred(workers, engine, spec, frame, tmp_path), real) == "", engine
