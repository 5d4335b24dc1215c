"""A user's working directory, and the commands that they run in it."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys

import yaml

from sparsebench.common.records import Record
from sparsebench.config.request import Request
from sparsebench.results import store
from support import drivers
from support.engines import OWN_INTERPRETERS
from support.paths import PLUGINS


class Project:
    """It lies outside the checkout, and has the test plug-ins in it."""

    def __init__(self, path):
        self.path = path
        shutil.copytree(PLUGINS, path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
        for name, (variable, engine) in OWN_INTERPRETERS.items():
            if variable in os.environ:
                self.write(f"envs/{name}.yaml", {"extends": engine, "python": os.environ[variable]})

    def write(self, name, content):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = yaml.safe_dump(content) if isinstance(content, dict) else content
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def faulty(self, fault, layer="stem", pid_file=None, **settings):
        """Writes an engine with that fault, and returns its name."""
        engine = {"adapter": "faulty", "settings": {"fault": fault, "layer": layer, **settings}}
        self.write(f"envs/{fault}.yaml", {**engine, "variables": {"PID_FILE": pid_file or ""}})
        return fault

    def start(self, *arguments, module="sparsebench", env=None, **options):
        """In a new interpreter. The options are Popen's."""
        command = [sys.executable, "-m", module, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.path, env={**os.environ, **(env or {})}, **pipes, **options)

    def cli(self, *arguments, code=0, env=None, **options):
        """In a forked driver; or, with any option of `start`, in a new interpreter."""
        if not options:
            return self._forked(drivers.command, [list(map(str, arguments))], code, env)
        process = self.start(*arguments, env=env, **options)
        out, err = process.communicate()
        return _ended(subprocess.CompletedProcess(arguments, process.returncode, out, err), code)

    def run(self, *arguments, engines=(), suite="brief", **options):
        return self.cli("run", suite, *arguments, *(f"--engine={engine}" for engine in engines), **options)

    def measure(self, engines=(), suite="brief", report=False, code=0, env=None, **flags):
        """The steps of `run`, without Snakemake and a process for each. With `report`, it ends as `run` does."""
        return self._forked(drivers.steps, [Request(suite=suite, engine=list(engines), **flags), report], code, env)

    def _forked(self, function, arguments, code, env):
        return _ended(drivers.forked(function, arguments, self.path, {**os.environ, **(env or {})}), code)

    def json(self, *arguments, code=0):
        return json.loads(self.cli(*arguments, "--json", code=code).stdout)

    def records(self):
        return store.load_kind(Record, self.path / "results")

    def cases(self):
        return {case.engine: case for case in self.records()[-1].cases}

    def rows(self):
        return list(csv.DictReader(io.StringIO(self.cli("export").stdout)))


def _ended(done, code):
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stdout + done.stderr
    return done
