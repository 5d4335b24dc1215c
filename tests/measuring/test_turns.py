"""The order in which engines run, as their own processes see it."""

import itertools

LOGGED = """
import os
import time

from sparsebench.worker.process.session import Session

from .reference import Reference

timed_pass = Session.timed_pass


def logged(session, frame):
    start = time.monotonic()
    found = timed_pass(session, frame)
    with open(session.adapter.settings["log"], "a") as log:
        print(start, time.monotonic(), os.getpid(), file=log)
    return found


Session.timed_pass = logged


class Logged(Reference):
    defaults = {"log": None}
"""


def test_timed_passes_never_overlap_and_no_engine_follows_itself(project):
    log, engines = project.path / "passes", ["first", "second"]
    project.write("adapters/logged.py", LOGGED)
    for name in engines:
        project.write(f"envs/{name}.yaml", {"adapter": "logged", "settings": {"log": str(log)}})
    project.measure(engines)
    passes = [line.split() for line in log.read_text().splitlines()]
    assert len(passes) == sum(case.parity.passes for case in project.cases().values()) >= 8
    for (_, end, process), (start, _, following) in itertools.pairwise(passes):
        assert float(end) <= float(start) and process != following
