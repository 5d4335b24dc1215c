"""The wheel carries all that a run needs."""

import os
import subprocess
import sys
import venv

import pytest

from support.paths import ROOT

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
