"""The upgrade gate on real workers. The statistics are in test_gate.py, and the error rates in benchmarks/."""

import pytest

from sparsebench.config.request import Request
from sparsebench.run.plan import make_plan
from sparsebench.run.steps import run_here
from sparsebench.station import scheduler
from support.small_model import SOURCE, small_model, small_weights

BRIEFLY = ["--suite", "brief", "--max-processes", 4]


def test_a_slower_larger_leaking_candidate_is_a_regression_and_its_layer_is_named(project):
    project.write(
        "adapters/worse.py",
        "import time\nimport numpy as np\nfrom .reference import Reference\n\n"
        "class Worse(Reference):\n"
        "    kept = []\n"
        "    def kernel_map(self, geometry, fine, coarse):\n"
        "        if geometry.kind == 'floor':\n"
        "            time.sleep(0.05)\n"
        "            self.kept.append(np.ones(500_000, np.uint8))\n"
        "            np.ones(100_000_000, np.uint8)\n"
        "        return super().kernel_map(geometry, fine, coarse)\n",
    )
    project.write("envs/worse.yaml", {"extends": "reference", "adapter": "worse"})
    (found,) = project.json("compare", "reference", "worse", *BRIEFLY, code=1)["comparisons"]

    assert found["verdict"] == "slower"
    assert next(iter(found["moved_layers_ms"])) == "down"
    assert [text.split()[0] for text in found["regressions"]] == ["latency", "kernel-map", "peak", "memory"]
    assert found["changes"] == ["adapter: reference -> worse"]
    before, after = found["peak_memory_mb"]
    assert after - before == pytest.approx(100, rel=0.1)
    assert project.cases()["worse"].memory.growth_mb_per_frame == pytest.approx(0.5, rel=0.1)


def test_a_wrong_candidate_fails_the_gate_before_the_first_look(project):
    printed = project.cli("compare", "reference", project.faulty("mirrored"), *BRIEFLY, "--markdown", code=1).stdout
    assert printed.startswith("### Regression: mirrored against reference")
    assert "| tiny | wrong | mismatch | - |" in printed
    assert "layer stem is the first to diverge" in printed
    assert len(project.cases()["reference"].processes) == 2


@pytest.mark.parametrize(
    "arguments",
    [["spconv", "spcnov"], ["spconv", "spconv@"], ["spconv", "envs"], ["spconv", "spconv", "--error-rate=0"]],
)
def test_bad_usage_exits_with_2(project, arguments):
    assert project.cli("compare", *arguments, code=2).stderr.startswith("error: ")


@pytest.mark.slow
def test_two_versions_of_a_model_file_take_turns_each_against_its_own_oracle(project):
    small_model(project)
    project.write("next/net.py", SOURCE.format(nap=0.2).replace("tanh", "sigmoid"))
    models = "code/net.py:Net", "next/net.py:Net"  # the workload's `sources` hold a net.py, which must not stand in
    (found,) = project.json("compare", *models, "--workload=small", *BRIEFLY, code=1)["comparisons"]

    assert (found["verdict"], found["candidate"]) == ("slower", "next/net.py:Net on spconv-as-written")
    assert next(iter(found["moved_layers_ms"])) == "(other)"
    assert found["changes"][0].startswith("network's code: ")
    old, new = project.records()
    assert old.run == new.run
    assert old.sampling.interleaved
    assert [record.cases[0].status for record in (old, new)] == ["ok", "ok"]


@pytest.mark.slow
def test_two_checkpoints_are_compared_on_one_network(project):
    small_model(project)
    for seed, name in enumerate(["old.npz", "new.npz"]):
        small_weights(project, name, seed)
    noise = ["--min-change=100", "--same-within=1000", "--kernel-map-change=1000", "--memory-change=100"]
    flags = ["--workload=small", "--engine=reference", *BRIEFLY, *noise]
    printed = project.cli("compare", "old.npz", "new.npz", *flags).stdout
    assert "No regression: new.npz on reference against old.npz on reference" in printed
    assert [line.split()[1] for line in printed.splitlines() if line.startswith("changed:")] == ["weights:"]


@pytest.mark.slow
def test_a_workload_that_the_engine_gets_wrong_fails_against_one_that_it_gets_right(project):
    engine = project.faulty("mirrored", layer="down")
    small_model(project)
    project.write("code/net.py", SOURCE.format(nap=0).replace("self.down", "self.lower"))
    (found,) = project.json("compare", "small", "tiny", "--engine", engine, *BRIEFLY, code=1)["comparisons"]
    assert found["verdict"] == "wrong"
    assert "network: net.py:Net -> tiny:Tiny" in found["changes"]
    assert [record.cases[0].status for record in project.records() if record.workload.name == "small"] == ["ok"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tiny", "spconv"], "must be of one kind"),
        (["tiny", "tiny-unet"], "say with --engine"),
        (["tiny", "tiny-unet", "--engine=spconv,native"], "on one --engine"),
        (["tiny", "tiny-unet", "--engine=spconv", "--workload=tiny"], "--workload would hold for both"),
        (["old.pth", "new.pth", "--engine=spconv"], "which network"),
        (["old.pth", "new.pth", "--engine=spconv", "--workload=tiny"], "cannot read the weights old.pth"),
    ],
)
def test_two_models_that_cannot_be_compared_are_refused(project, arguments, message):
    assert message in project.cli("compare", *arguments, *BRIEFLY, code=2).stderr


@pytest.mark.slow
def test_engines_that_do_not_fit_in_memory_together_take_turns_by_process(here, monkeypatch):
    monkeypatch.setattr(scheduler, "available_memory", lambda: 300_000_000)
    (record,) = run_here(make_plan(Request(suite="brief", engine=["reference", "spconv"])))
    assert not record.sampling.interleaved
    assert [(case.status, len(case.processes)) for case in record.cases] == [("ok", 2)] * 2
