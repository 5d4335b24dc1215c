"""The engines that tests run on."""

import os

import pytest

from sparsebench.cache.locations import cache_dir
from sparsebench.targets.builds import ensure_python
from sparsebench.targets.workers import oracle_setup

OLD_PYTHON = os.environ.get("SPARSEBENCH_TEST_PYTHON38")
needs_old_python = pytest.mark.skipif(not OLD_PYTHON, reason="SPARSEBENCH_TEST_PYTHON38 names no interpreter")

# Interpreters that we cannot build: the variable that names one, and the engine that it runs.
OWN_INTERPRETERS = {
    "my-torchsparse": ("SPARSEBENCH_TEST_TORCHSPARSE", "torchsparse"),
    "python38": ("SPARSEBENCH_TEST_PYTHON38", "reference"),
}


def oracle_python():
    setup = oracle_setup()
    return ensure_python(setup.engine, setup.target)


def empty_cache(folder):
    """But for the environments, which it shares with the tests' usual cache."""
    oracle_setup()  # or torch would be installed through the link, which does not last
    folder.mkdir()
    (folder / "envs").symlink_to(cache_dir() / "envs")
    return folder


def slow_engine(name):
    variable = OWN_INTERPRETERS.get(name, ("PATH",))[0]
    absent = pytest.mark.skipif(variable not in os.environ, reason=f"{variable} names no interpreter")
    return pytest.param(name, marks=[pytest.mark.slow, absent])


EVERY_ENGINE = ["reference", "spconv", "native", *map(slow_engine, ["minkowski", "spconv@2.3.6", *OWN_INTERPRETERS])]
