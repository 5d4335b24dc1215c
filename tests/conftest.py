import csv
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import types
from pathlib import Path

import pytest
import yaml

from sparsebench.common.specs import PLUGIN_PACKAGE
from sparsebench.results import store

ROOT = Path(__file__).parents[1]
PLUGINS = ROOT / "tests" / "plugins"
SCANS = ROOT.parent / "shared" / "scans"
needs_scans = pytest.mark.skipif(not SCANS.is_dir(), reason="the real scans are not beside the checkout")
collect_ignore = ["gpu"]  # a suite of its own: make test-gpu

# No test asserts a speed, so parallel test processes need not wait for each other's timing jobs.
LOCK = tempfile.NamedTemporaryFile(prefix="sparsebench-", suffix=".lock")  # noqa: SIM115
os.environ["SPARSEBENCH_LOCK"] = LOCK.name

# Tests of the worker side import plug-ins in this process, under the name that a worker gives them.
sys.modules[PLUGIN_PACKAGE] = types.ModuleType(PLUGIN_PACKAGE)
sys.modules[PLUGIN_PACKAGE].__path__ = [str(ROOT), str(PLUGINS)]

# Interpreters that we cannot build: the variable that names one, and the engine that it runs.
OWN_INTERPRETERS = {
    "my-torchsparse": ("SPARSEBENCH_TEST_TORCHSPARSE", "torchsparse"),
    "python38": ("SPARSEBENCH_TEST_PYTHON38", "reference"),
}


def slow_engine(name):
    variable = OWN_INTERPRETERS.get(name, ("PATH",))[0]
    absent = pytest.mark.skipif(variable not in os.environ, reason=f"{variable} names no interpreter")
    return pytest.param(name, marks=[pytest.mark.slow, absent])


EVERY_ENGINE = ["reference", "spconv", "native", *map(slow_engine, ["minkowski", "spconv@2.3.6", *OWN_INTERPRETERS])]


def layer_weights(value):
    """A checkpoint of the workload `layer`, with 16 channels."""
    import torch

    norm = {f"subm_norm.{name}": torch.ones(16) for name in ("weight", "bias", "running_mean", "running_var")}
    return {"subm.weight": torch.full((16, 3, 3, 3, 16), float(value)), **norm}


class Project:
    """A user's working directory, outside the checkout, with the test plug-ins in it."""

    def __init__(self, path):
        self.path = path
        shutil.copytree(PLUGINS, path, dirs_exist_ok=True)
        for name, (variable, engine) in OWN_INTERPRETERS.items():
            if variable in os.environ:
                self.write(f"envs/{name}.yaml", {"extends": engine, "python": os.environ[variable]})

    def write(self, name, content):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = yaml.safe_dump(content) if isinstance(content, dict) else content
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def faulty(self, fault, layer="stem", **settings):
        self.write(
            f"envs/{fault}.yaml", {"adapter": "faulty", "settings": {"fault": fault, "layer": layer, **settings}}
        )
        return fault

    def start(self, *arguments, module="sparsebench", env=None, **options):
        command = [sys.executable, "-m", module, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.path, env={**os.environ, **(env or {})}, **pipes, **options)

    def cli(self, *arguments, code=0, **options):
        process = self.start(*arguments, **options)
        out, err = process.communicate()
        assert process.returncode == code, out + err
        assert "Traceback" not in out + err
        return subprocess.CompletedProcess(arguments, code, out, err)

    def run(self, *arguments, engines=(), suite="brief", **options):
        return self.cli("run", suite, *arguments, *(f"--engine={engine}" for engine in engines), **options)

    def json(self, *arguments, code=0):
        return json.loads(self.cli(*arguments, "--json", code=code).stdout)

    def records(self):
        return store.load(store.record_paths(self.path / "results"))

    def cases(self):
        return {case.engine: case for case in self.records()[-1].cases}

    def rows(self):
        return list(csv.DictReader(io.StringIO(self.cli("export").stdout)))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "my prójekt")


@pytest.fixture
def here(project, monkeypatch):
    """The project as this process's working directory, for calling the driver directly."""
    from sparsebench.cache.staging import plugin_files

    monkeypatch.chdir(project.path)
    plugin_files.cache_clear()
    return project
