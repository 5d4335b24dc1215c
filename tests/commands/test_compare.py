"""The upgrade gate on real workers. The statistics are in test_gate.py, and the error rates in benchmarks/."""

import pytest

from sparsebench.config.request import Request
from sparsebench.run.plan import make_plan
from sparsebench.run.steps import run_here
from sparsebench.station import scheduler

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
    assert "| tiny | wrong | - |" in printed
    assert "layer stem is the first to diverge" in printed
    assert len(project.cases()["reference"].processes) == 2


@pytest.mark.parametrize(
    "arguments",
    [["spconv", "spcnov"], ["spconv", "spconv@"], ["spconv", "envs"], ["spconv", "spconv", "--error-rate=0"]],
)
def test_bad_usage_exits_with_2(project, arguments):
    assert project.cli("compare", *arguments, code=2).stderr.startswith("error: ")


@pytest.mark.slow
def test_engines_that_do_not_fit_in_memory_together_take_turns_by_process(here, monkeypatch):
    monkeypatch.setattr(scheduler, "available_memory", lambda: 300_000_000)
    (record,) = run_here(make_plan(Request(suite="brief", engine=["reference", "spconv"])))
    assert not record.sampling.interleaved
    assert [(case.status, len(case.processes)) for case in record.cases] == [("ok", 2)] * 2
