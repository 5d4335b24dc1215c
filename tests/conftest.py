"""Keeps the tests apart from the user's own cache and measurements, and gives each a project."""

import os
import sys
import tempfile
import types
from contextlib import ExitStack
from pathlib import Path

import platformdirs
import pytest

pytest.register_assert_rewrite("support")

from sparsebench.cache.staging import plugin_files  # noqa: E402
from sparsebench.common.specs import PLUGIN_PACKAGE  # noqa: E402
from sparsebench.station import machine  # noqa: E402
from support.engines import empty_cache  # noqa: E402
from support.paths import PLUGINS, ROOT  # noqa: E402
from support.project import Project  # noqa: E402
from support.workers import Workers  # noqa: E402

collect_ignore = ["gpu"]  # a suite of its own: make test-gpu

# Tests of the worker side import plug-ins in this process, under the name that a worker gives them.
sys.modules[PLUGIN_PACKAGE] = types.ModuleType(PLUGIN_PACKAGE)
sys.modules[PLUGIN_PACKAGE].__path__ = [str(ROOT), str(PLUGINS)]


def pytest_configure(config):
    # It outlasts the session and serves every checkout, so that each environment is built once.
    cache = os.environ.get("SPARSEBENCH_TEST_CACHE") or platformdirs.user_cache_dir("sparsebench-tests")
    os.environ["SPARSEBENCH_CACHE"] = cache
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of hundreds of processes compiles our code again

    # To a real measurement, the whole session is other heavy work. No test asserts a speed, so the jobs of
    # parallel test processes need not wait for each other, and each of those has a lock of its own.
    held = ExitStack()
    config.add_cleanup(held.close)
    held.enter_context(machine.locked(exclusive=False))
    machine.LOCK = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="sparsebench-")), "lock")
    os.environ["SPARSEBENCH_LOCK"] = str(machine.LOCK)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "my prójekt")


@pytest.fixture
def here(project, monkeypatch):
    """The project as this process's working directory, for calling the driver directly."""
    monkeypatch.chdir(project.path)
    plugin_files.cache_clear()
    return project


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """In place of the one that all tests share."""
    monkeypatch.setenv("SPARSEBENCH_CACHE", str(empty_cache(tmp_path / "cache")))
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    with Workers(Project(tmp_path_factory.mktemp("workers"))) as shared:
        yield shared
