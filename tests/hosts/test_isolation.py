"""The tests themselves leave the user's cache alone, and wait for a real measurement."""

import fcntl
import os
import subprocess
import sys

import platformdirs
import pytest

from sparsebench.cache.locations import cache_dir
from support.paths import ROOT


def test_their_cache_is_not_the_users():
    assert not cache_dir().is_relative_to(platformdirs.user_cache_dir("sparsebench"))


@pytest.mark.slow
def test_a_session_waits_for_a_measurement_that_holds_the_machine(tmp_path):
    command = [sys.executable, "-m", "pytest", __file__, "-m", "not slow"]
    variables = {**os.environ, "SPARSEBENCH_LOCK": str(tmp_path / "lock")}
    with (tmp_path / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        session = subprocess.Popen(command, cwd=ROOT, env=variables, stdout=-1, stderr=-1, text=True)
        assert session.stderr.readline().startswith("waiting for another sparsebench run")
        assert session.poll() is None
    assert "1 passed" in session.communicate()[0]
