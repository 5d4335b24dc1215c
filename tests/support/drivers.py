"""Drivers that start at once: each is a fork of one process that has done the imports, and nothing else.

So each has its own folder, variables, streams, signals and exit code, and keeps nothing of an earlier command.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from sparsebench import cli
from sparsebench.common import terminal
from sparsebench.report.console.summary import conclude
from sparsebench.run.plan import make_plan
from sparsebench.run.steps import run_here

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [f"sparsebench.{name}" for name in ("cli", "run.steps", "run.workflow", "report.pages", "report.sections")]
    + ["sparsebench.results.export", "sparsebench.scans.readers", "scipy.special"]
)


def command(arguments):
    sys.argv = ["sparsebench", *arguments]
    cli.main()


def steps(request, report):
    with terminal.program():
        records = run_here(make_plan(request))
        if report:
            conclude(records)


def forked(function, arguments, cwd, variables):
    """As subprocess.run, for one of the functions above."""
    with tempfile.TemporaryDirectory() as folder:
        streams = Path(folder, "out"), Path(folder, "err")
        process = FORKS.Process(target=_enter, args=(function, arguments, cwd, variables, streams))
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, process.exitcode, *(path.read_text() for path in streams))


def _enter(function, arguments, cwd, variables, streams):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(variables)
    for number, path in enumerate(streams, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    function(*arguments)
