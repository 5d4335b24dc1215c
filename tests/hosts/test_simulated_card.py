"""Our CUDA branches, on a simulated A100. What they time there means nothing, so no test looks at it."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from sparsebench.config.engine import load_engine
from sparsebench.config.target import load_target
from sparsebench.results import store
from sparsebench.targets.builds import ensure_python
from support.paths import ROOT

pytestmark = pytest.mark.slow
CARD = ROOT / "tests" / "simulated_card"
A100 = {
    "env": {"PYTHONPATH": os.pathsep.join(filter(None, [str(CARD), os.environ.get("PYTHONPATH")]))},
    "errors": "strict",
}  # a new interpreter

TUNED = """
import numpy as np
import torch
from .reference import Reference


class Tuned(Reference):
    '''Its tuner takes 20 MB of the card for each pass, and each pass leaks 1 MB on the host.'''

    leaked, workspace = [], 0

    def tune(self, run_pass):
        with (self.tuning_folder / "log").open("a") as log:
            self.processes_before = log.tell()
            log.write("x")
        self.workspace = 20_000_000
        return True

    def tensor(self, coords, feats, level):
        level.state["workspace"] = torch.ones(self.workspace, dtype=torch.uint8, device=self.device)
        self.leaked.append(np.ones(1_000_000, np.uint8))
        return super().tensor(coords, feats, level)

    def effective_settings(self):
        return {"processes_before": self.processes_before}
"""


def interpreter(project, name, python, variables=""):
    """A script, since a worker does not inherit PYTHONPATH."""
    path = project.write(name, f'#!/bin/sh\n{variables} PYTHONPATH="{CARD}" exec "{python}" "$@"\n')
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def a100(here, own_cache):
    here.write("profiles/targets/a100.yaml", {"python": interpreter(here, "python", sys.executable), "energy_s": 0})
    small = {"extends": "tiny", "input": {"max_points": 200}}
    here.write("workloads/suites/small.yaml", {"extends": "brief", "workloads": [small], "frames": 1})
    return here


def with_triton(project):
    cpu = load_target("cpu")
    python = ensure_python(load_engine("interpreted-triton", cpu), cpu)
    return interpreter(project, "triton-python", python, "TRITON_INTERPRET=1")


def test_a_whole_run_in_each_precision_from_plan_to_report(a100):
    a100.write("envs/native.yaml", {"python": with_triton(a100)})
    done = a100.run("--target", "a100", suite="small", engines=["reference", "native"], **A100)

    assert "reference outputs on the card" in done.stderr and "on the CPU" not in done.stderr
    records = a100.records()
    assert sorted(record.precision for record in records) == ["fp16", "fp32", "tf32"]
    for record in records:
        assert [(case.status, case.reason, case.failed_probes) for case in record.cases] == [("ok", "", {})] * 2
        assert all(case.stack.cuda and 0 < case.memory.torch_peak_mb == case.memory.peak_mb for case in record.cases)
    assert "NVIDIA A100" in (a100.path / "reports" / "report.md").read_text()


def test_a_wrong_engine_is_found_on_the_card_and_memory_is_measured_as_tuned(a100):
    a100.write("adapters/tuned.py", TUNED)
    a100.write("envs/tuned.yaml", {"adapter": "tuned"})
    faults = [a100.faulty("row", "up"), a100.faulty("floor", "grow")]
    a100.write("profiles/targets/a100.yaml", {"python": str(a100.path / "python"), "energy_s": 1.5})
    a100.write("workloads/suites/longer.yaml", {"extends": "small", "schedule": {"process_s": 4}})
    a100.run("--target=a100", "--precision=fp32", "--sustain=0.3", suite="longer", engines=["tuned", *faults], **A100)

    tuned, row, floor = a100.records()[0].cases
    assert (row.status, row.diagnosis.layer, floor.status, floor.diagnosis.fault) == (
        "mismatch",
        "up",
        "mismatch",
        "sites",
    )
    assert (tuned.status, tuned.failed_probes) == ("ok", {})
    assert 20 < tuned.memory.peak_mb < 25  # with the tuner's workspace, and without 150 MB of kernels
    assert tuned.memory.growth_mb_per_frame == pytest.approx(1, rel=0.2)
    assert tuned.tuning_ms and tuned.settings["processes_before"] == 2
    assert tuned.processes[0].energy.power_w and tuned.sustained.samples_ms


def test_a_training_step_a_map_infer_and_doctor(a100):
    a100.run("--target=a100", "--precision=fp32", "--train", suite="small", **A100)
    (case,) = a100.records()[0].cases
    assert (case.status, case.reason) == ("ok", "") and case.parity.gradient < 1e-3

    found = json.loads(a100.cli("map", "tiny-unet", "--target=a100", "--points=500", "--json", **A100).stdout)
    assert found["cases"][0]["status"] == "ok" and found["cases"][0]["memory"]["device_mb"] > 400

    np.save("scan.npy", np.random.default_rng(0).uniform(-0.9, 0.9, (200, 3)))
    a100.cli("infer", "tiny", "--target=a100", "--precision=fp16", "--input=scan.npy", "--check", **A100)
    assert "reference: ok" in a100.cli("doctor", "--target=a100", "--engine=reference", **A100).stdout


def test_ten_minutes_rehearsed_with_nothing_but_torch_numpy_and_pytest(tmp_path):
    for absent in ("pydantic", "yaml", "pynvml", "scipy"):
        (tmp_path / f"{absent}.py").write_text("raise ImportError('not installed here')")
    (tmp_path / "python").write_text(f'#!/bin/sh\nPYTHONPATH="{CARD}" exec "{sys.executable}" "$@"\n')
    (tmp_path / "python").chmod(0o755)
    options = f"--minutes 4 --output {tmp_path}/card --points 150 --adapter reference --python {tmp_path}/python"
    variables = {"PYTHONPATH": f"{tmp_path}:{CARD}", "CUDA_VISIBLE_DEVICES": "0", "SIMULATED_CARD_IN": "pytest"}
    command = ["make", "-C", ROOT, "ten-minutes", f"PYTHON={sys.executable}", f"ARGS={options}"]
    done = subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True, check=False)

    logs = "".join(path.read_text() for path in (tmp_path / "card").glob("*.log"))
    assert done.returncode == 0, done.stdout + done.stderr + logs
    stages = [line.partition(":")[0] for line in done.stdout.splitlines() if " passed, " in line]
    assert stages == ["conformance", "goldens", "tuning", "comparison", "bf16 and int8", "training"]
    records = store.load(store.record_paths(tmp_path / "card" / "results"))
    assert records and all("A100" in record.host.hardware.device for record in records)
