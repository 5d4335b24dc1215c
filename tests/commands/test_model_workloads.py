"""A user's own model in a run: where it is found, its baseline, and what makes its result stale."""

import subprocess
import zipfile

import pytest

from sparsebench.common.errors import InputError
from sparsebench.common.records import Record
from sparsebench.common.schedule import Thresholds
from sparsebench.config.engine import load_engine
from sparsebench.config.request import Request
from sparsebench.config.target import load_target
from sparsebench.config.workload import load_workload
from sparsebench.results import store
from sparsebench.run.plan import make_plan
from sparsebench.run.upgrade import gate_plan
from sparsebench.targets.builds import ensure_python

NET = """
import json

import spconv.pytorch as spconv
from torch import nn

from blocks import block


def build(bias=False):
    width = json.load(open("config/width.json"))
    return spconv.SparseSequential(block(4, width), spconv.SubMConv3d(width, 5, 3, bias=bias, indice_key="a"))
"""
BLOCKS = """
import spconv.pytorch as spconv
from torch import nn


def block(entering, width):
    convolution = spconv.SubMConv3d(entering, width, 3, bias=False, indice_key="a")
    return spconv.SparseSequential(convolution, nn.BatchNorm1d(width), nn.ReLU())
"""
WORKLOAD = {
    "extends": "minkunet34",
    "model": "code/net.py:build",
    "sources": "shared code",
    "voxels": {"size": 0.4, "features": ["x", "y", "z", "intensity"], "origin": "lowest"},
    "input": {"max_points": 1500, "usual_voxels": None},
}


@pytest.fixture
def mine(here):
    here.write("code/net.py", NET)
    here.write("shared code/blocks.py", BLOCKS)
    here.write("config/width.json", "8")
    here.write("workloads/mine.yaml", WORKLOAD)
    return here


def test_the_model_as_written_is_the_baseline_until_its_code_or_its_data_change(mine):
    def measure():
        printed = mine.measure(["reference"], workload="mine", frames=1, report=True).stdout
        return printed, mine.records()

    printed, (first,) = measure()
    assert [(case.engine, case.as_written, case.status) for case in first.cases] == [
        ("spconv-as-written", True, "ok"),
        ("reference", False, "ok"),
    ]
    assert "spconv-as-written" in printed
    assert first.workload.backbone == "net.py:build"
    assert first.cases[0].stack.engine_version == "2.3.8"
    assert len(measure()[1]) == 1

    mine.write("config/width.json", "6")
    narrower = measure()[1][-1]
    assert narrower.workload.parameters < first.workload.parameters
    assert narrower.workload.code != first.workload.code
    assert {case.status for case in narrower.cases} == {"ok"}


@pytest.mark.slow
def test_an_edit_to_a_file_that_the_model_imports_is_measured_again(mine):
    mine.measure(["reference"], workload="mine", frames=1, skip_as_written=True)
    mine.write("shared code/blocks.py", BLOCKS.replace("nn.ReLU()", "nn.Tanh()"))
    mine.measure(["reference"], workload="mine", frames=1, skip_as_written=True)
    before, after = mine.records()
    assert before.workload.code != after.workload.code
    assert [case.status for case in after.cases] == ["ok"]


@pytest.mark.slow
def test_a_model_that_its_own_engine_cannot_run_here_says_so_and_costs_no_other_result(mine):
    mine.write("workloads/mine.yaml", {**WORKLOAD, "network": {"bias": True}})
    mine.run("--workload=mine", "--frames=1", engines=["spconv"])
    cases = mine.cases()
    assert (cases["spconv-as-written"].status, cases["spconv"].status) == ("unsupported", "ok")
    assert "bias" in cases["spconv-as-written"].reason


def test_each_job_gets_its_own_baseline_on_the_release_that_was_asked_for(mine):
    mine.write("workloads/mine.yaml", {**WORKLOAD, "written_for": "spconv"})
    plan = make_plan(Request(suite="brief", workload=["mine", "tiny"], engine=["native", "spconv@2.3.6"]))
    assert [[engine.name for engine in job.engines] for job in plan.jobs] == [
        ["spconv@2.3.6-as-written", "native", "spconv@2.3.6"],
        ["native", "spconv@2.3.6"],
    ]
    assert plan.jobs[0].engines[0].version == "2.3.6"


@pytest.mark.parametrize(
    ("sides", "skip", "expected"),
    [
        (("spconv@2.3.6", "spconv"), False, ["spconv@2.3.6-as-written", "spconv-as-written"]),
        (("spconv", "native"), False, ["spconv-as-written", "native"]),
        (("spconv@2.3.6", "spconv"), True, ["spconv@2.3.6", "spconv"]),
        (("spconv", "tuned"), False, ["spconv", "tuned"]),
    ],
)
def test_compare_times_the_model_as_written_unless_the_question_is_about_the_adapter(mine, sides, skip, expected):
    mine.write("workloads/mine.yaml", {**WORKLOAD, "written_for": "spconv"})
    mine.write("envs/tuned.yaml", {"extends": "spconv", "settings": {"algorithm": "Native"}})
    plan = gate_plan(*sides, Request(suite="brief", workload="mine", skip_as_written=skip), Thresholds(), 8, 60)
    assert [engine.name for engine in plan.jobs[0].engines] == expected


def test_a_model_takes_over_a_workloads_voxels_and_task_but_not_its_network(mine):
    (job,) = make_plan(Request(workload="minkunet18-w16", model="code/net.py:build", skip_as_written=True)).jobs
    base = load_workload("minkunet18-w16")
    assert (job.workload.name, job.workload.network, job.workload.backbone) == ("net", {}, None)
    assert (job.workload.voxels, job.workload.task) == (base.voxels, base.task)
    (bare,) = make_plan(Request(model="code/net.py:build", skip_as_written=True)).jobs
    assert bare.workload.voxels.features == ("x", "y", "z", "intensity")


def test_a_models_file_is_found_beside_its_workload_and_inside_its_package(mine):
    for name in ("pkg/__init__.py", "pkg/nets/__init__.py", "pkg/nets/unet.py"):
        mine.write(f"elsewhere/{name}", "")
    mine.write("elsewhere/theirs.yaml", {"extends": "minkunet34", "model": "pkg/nets/unet.py:Net"})
    model = load_workload("elsewhere/theirs.yaml").model_spec()
    assert (model.module, model.folders) == ("pkg.nets.unet", [str(mine.path / "elsewhere")])


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"model": "code/net.py"}, "must be FILE.py:NAME or package.module:NAME"),
        ({"model": "code/nett.py:build"}, "there is no file"),
        ({"model": "code/random.py:build"}, "a module of Python's own"),
        ({"sources": "nowhere"}, "there is no folder"),
        ({"backbone": "minkunet:MinkUNet"}, "either `backbone`"),
        ({"model": None, "extends": "tiny", "voxels": {}}, "`sources` belongs to a `model`"),
    ],
)
def test_a_mistake_in_naming_a_model_is_named(mine, keys, words):
    mine.write("code/random.py", NET)
    mine.write("workloads/mine.yaml", {**WORKLOAD, **keys})
    with pytest.raises(InputError, match=words):
        make_plan(Request(suite="brief", workload="mine"))


def test_only_a_model_can_run_as_written(here):
    with pytest.raises(InputError, match="tiny is written in our layers"):
        make_plan(Request(suite="brief", engine="spconv-as-written"))


@pytest.mark.slow
def test_a_models_requirements_are_installed_for_every_engine(mine, tmp_path):
    wheel = tmp_path / "blocks-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("blocks.py", BLOCKS)
        archive.writestr("blocks-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: blocks\nVersion: 1.0\n")
        archive.writestr("blocks-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("blocks-1.0.dist-info/RECORD", "")
    mine.write("workloads/mine.yaml", {**WORKLOAD, "sources": []})
    assert "No module named 'blocks'" in mine.run("--workload=mine", code=2).stderr
    mine.write("workloads/mine.yaml", {**WORKLOAD, "sources": [], "requirements": [str(wheel)]})
    mine.measure(["spconv"], workload="mine", frames=1)
    assert {case.status for case in mine.cases().values()} == {"ok"}


@pytest.mark.slow
def test_a_pack_carries_the_models_code(mine, tmp_path):
    mine.cli(
        "pack",
        "brief",
        "--target=cpu",
        "--workload=mine",
        "--engine=spconv",
        "--frames=1",
        f"--output={tmp_path / 'pack'}",
    )
    for folder in ("code", "shared code", "config"):
        (mine.path / folder).rename(mine.path / f"{folder} gone")
    cpu = load_target("cpu")
    done = subprocess.run(
        [ensure_python(load_engine("spconv", cpu), cpu), tmp_path / "pack"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    (record,) = store.load_kind(Record, tmp_path / "pack" / "results")
    assert [case.status for case in record.cases] == ["ok", "ok"]
