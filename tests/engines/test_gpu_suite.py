"""`make test-gpu`, as far as it can be tried without a GPU."""

import json
import os
import re
import subprocess
import sys
from dataclasses import asdict

import pytest
from test_goldens import CASES

from sparsebench.config.workload import load_workload
from support.engines import OLD_PYTHON, needs_old_python
from support.paths import ROOT


def make(python, arguments):
    command = ["make", "-C", ROOT, "test-gpu", f"PYTHON={python}", f"ARGS={arguments}"]
    variables = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": ""}
    return subprocess.run(command, env=variables, capture_output=True, text=True, check=False)


def test_its_networks_are_the_workloads():
    wanted = {}
    for case, (name, _) in CASES.items():
        workload = load_workload(name)
        wanted[case] = {"backbone": workload.backbone, "options": workload.network, "voxels": asdict(workload.voxels)}
        wanted[case] |= {"workload": workload.name, "simulate": workload.input.simulate}
    text = "{\n" + ",\n".join(f"{json.dumps(case)}: {json.dumps(task)}" for case, task in wanted.items()) + "\n}\n"
    assert (ROOT / "tests/gpu/networks.json").read_text() == text, f"write this to tests/gpu/networks.json:\n{text}"


def test_it_fails_without_a_gpu():
    done = make(sys.executable, "")
    assert done.returncode != 0 and "these tests need a GPU: torch" in done.stderr


@pytest.mark.slow
@needs_old_python
def test_it_needs_only_torch_numpy_and_pytest_and_a_named_engine_must_run():
    # That torch has no fp16 products on a CPU.
    done = make(OLD_PYTHON, "--device cpu --adapter reference --adapter spconv --tb no -k 'not fp16'")
    failed = re.findall(r"^FAILED \S+::(\S+)", done.stdout, re.M)
    assert len(failed) == len(CASES) + 3 and all("spconv" in name for name in failed), done.stdout
    assert f" {len(CASES) + 7} passed" in done.stdout
