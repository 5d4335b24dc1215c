"""The spconv adapter's CUDA path, on spconv-triton's real kernels under Triton's interpreter."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sparsebench.worker.checks.conformance import CASES

pytestmark = pytest.mark.slow


def test_every_case_is_exact_but_the_two_without_sites(tmp_path: Path) -> None:
    shutil.copytree(Path(__file__).parent / "plugins", tmp_path, dirs_exist_ok=True)
    command = [sys.executable, "-m", "sparsebench", "doctor", "--engine", "interpreted-triton"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    report = " ".join(done.stdout.split())
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"interpreted-triton: ok: {len(CASES) - 2} exact, 2 refused of {len(CASES)} cases" in report
    assert "dilating to no sites: refused" in report
