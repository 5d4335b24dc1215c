"""A user's own model, loaded and deployed."""

import shutil

import numpy as np
import pytest

import sparsebench
from support.clouds import answer_of, engine_python, inferred, street
from support.engines import OLD_PYTHON, oracle_python

POINTS = street()
MODEL = """
from pathlib import Path

import spconv.pytorch as spconv
from torch import nn

from blocks import block


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        classes = int(Path(__file__).with_name("classes.txt").read_text())
        final = spconv.SubMConv3d(8, classes, 1, bias=False)
        self.layers = spconv.SparseSequential(block(4, 8), block(8, 8), final)

    def forward(self, x):
        from late import centred

        y = self.layers(x)
        return y.replace_feature(centred(y.features))
"""
BLOCKS = """
import spconv.pytorch as spconv
from torch import nn


def block(before, after):
    return spconv.SparseSequential(spconv.SubMConv3d(before, after, 3, bias=False), nn.BatchNorm1d(after), nn.ReLU())
"""


@pytest.fixture
def mine(here):
    files = {"unet.py": MODEL, "blocks.py": BLOCKS, "classes.txt": "5", "train.py": "# not imported"}
    for name, text in {**files, "late.py": "def centred(x):\n    return x - x.mean(0)\n"}.items():
        here.write(f"src/{name}", text)
    voxels = {"features": ["x", "y", "z", "intensity"], "origin": "lowest"}
    here.write("workloads/mine.yaml", {"extends": "tiny-unet", "model": "src/unet.py:Net", "voxels": voxels})
    return here


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["reference", "spconv-as-written"])
def test_a_package_carries_what_the_model_reads_and_gives_infers_labels(mine, tmp_path, engine):
    mine.cli("deploy", "mine", "--engine", engine, "--output", tmp_path / "unet")  # the name of its own module too
    expected = inferred(mine, "mine", POINTS, engine=engine)[1]
    shutil.rmtree(mine.path / "src")
    python = (OLD_PYTHON or oracle_python()) if engine == "reference" else engine_python("spconv")

    carried = {path.name for path in (tmp_path / "unet" / "sources").rglob("*.*")}
    assert carried == {"unet.py", "blocks.py", "late.py", "classes.txt"}
    assert len(set(expected)) > 1 and np.array_equal(answer_of(python, tmp_path, "unet", POINTS, "labels"), expected)


@pytest.mark.slow
def test_a_loaded_model_gives_infers_labels_and_an_edit_counts(mine):
    first = sparsebench.load("mine", "reference", threads=1)
    expected = inferred(mine, "mine", POINTS)[1]
    assert np.array_equal(first(POINTS)["labels"], expected)

    mine.write("src/unet.py", MODEL.replace("centred(y.features)", "centred(y.features)[:, :3]"))
    assert sparsebench.load("mine", "reference", threads=1)([])["scores"].shape == (0, 3)
    assert np.array_equal(first(POINTS)["labels"], expected)
