"""The wheel carries all that a run needs, and the example CI workflow gates an upgrade."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import yaml

from conftest import ROOT

pytestmark = pytest.mark.slow


def test_an_installed_wheel_measures_and_reports_from_an_empty_directory(tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
    venv.create(tmp_path / "clean", symlinks=True)
    subprocess.run([*pip, "--python", tmp_path / "clean/bin/python", "install", *tmp_path.glob("*.whl")], check=True)
    (empty := tmp_path / "my benchmarks").mkdir()

    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [tmp_path / "clean/bin/sparsebench", "run", "--workload", "minkloc3d", "--frames", "1"]
    subprocess.run(command, cwd=empty, env=variables, check=True)

    export = subprocess.check_output([command[0], "export"], cwd=empty, env=variables, text=True)
    assert export.count(",ok,") == 3
    assert "MinkLoc3D" in (empty / "reports/index.html").read_text()


def test_the_example_workflow_compares_the_two_versions_of_a_pull_request(project):
    def git(*words):
        subprocess.run(["git", "-c", "user.name=test", "-c", "user.email=", *words], cwd=project.path, check=True)

    project.write("spconv-version.txt", "2.3.6\r\n")
    git("init", "--quiet")
    git("add", "spconv-version.txt")
    git("commit", "--quiet", "--message", "Pin spconv")
    project.write("spconv-version.txt", "2.3.8\n")
    steps = yaml.safe_load((ROOT / "docs/examples/upgrade-gate.yml").read_text())["jobs"]["compare"]["steps"]
    variables = {
        "BASE_COMMIT": "HEAD",
        "GATE_FLAGS": "--suite brief --max-processes 4",
        "GITHUB_STEP_SUMMARY": "summary.md",
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
    }
    script = next(step["run"] for step in steps if step.get("name") == "Compare")
    subprocess.run(["bash", "-e", "-c", script], cwd=project.path, env=os.environ | variables, check=False)

    assert {engine: case.status for engine, case in project.cases().items()} == {
        "spconv@2.3.6": "ok",
        "spconv@2.3.8": "ok",
    }
    assert "2.3.6" in Path(project.path, "summary.md").read_text()
