"""Launching Snakemake on the Snakefile, here or through a cluster's profile."""

from __future__ import annotations

import contextlib
import io
import json
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import cast

from sparsebench.cache.locations import BUNDLED, search_path
from sparsebench.common import terminal
from sparsebench.common.errors import InputError
from sparsebench.config.yaml_files import read_yaml, unknown
from sparsebench.run.workflow import SURVEYED, WORK, PendingJobs

SNAKEMAKE_FAILED = 1


def find_profile(name: str) -> Path:
    """The folder of a profile in profiles/, or at a path, whose executor is installed."""
    folders = [Path(name).expanduser(), *(root / name for root in search_path("profiles"))]
    files = [file for folder in folders for stem in ("profile", "config") if (file := folder / f"{stem}.yaml").exists()]
    if not files:
        known = {file.parent.name for root in search_path("profiles") for file in root.glob("*/profile.yaml")}
        raise unknown("profile", name, sorted(known - {"default"}))
    executor = str(read_yaml(files[0]).get("executor", "local"))
    if executor == "local":
        raise InputError(f"{files[0]} names no executor; leave --profile out to run here")
    if not find_spec(f"snakemake_executor_plugin_{executor}".replace("-", "_")):
        raise InputError(f"{files[0]} needs Snakemake's plug-in: pip install snakemake-executor-plugin-{executor}")
    return files[0].parent.absolute()


def launch(pending: PendingJobs, profile: Path | None) -> None:
    from snakemake.cli import main  # only now: a run that has nothing to measure would wait for it

    # In a file, because --config would read a version such as 2.10 as a number; and one that a cluster's nodes see.
    config = (WORK / pending.run / "config.json").absolute()
    config.parent.mkdir(parents=True)
    config.write_text(json.dumps({SURVEYED: asdict(replace(pending, driven=True))}))
    files = ["--snakefile", str(BUNDLED / "Snakefile"), "--configfile", str(config)]
    files += ["--workflow-profile", str(BUNDLED / "profiles/default")]
    log = io.StringIO()
    try:
        if profile:  # Snakemake's account names the cluster's jobs and their logs, and it cancels them on a signal
            main([*files, "--profile", str(profile)])
        else:  # the steps speak for themselves
            with contextlib.redirect_stderr(log):
                _beside_signals(lambda: main([*files, "--cores", "all"]), pending.tidy)
    except SystemExit as ending:
        if ending.code != SNAKEMAKE_FAILED:
            raise
        if pending.error() is None:  # a bug, or a step that was killed
            terminal.say(log.getvalue()[-3000:])
        raise SystemExit(terminal.BAD_USAGE) from None
    finally:
        pending.tidy()


def _beside_signals(function: Callable[[], None], tidy: Callable[[], None]) -> None:
    """In the main thread, Snakemake would take the signals, wait for its jobs to finish, and call that a failure."""
    outcome: Future[None] = Future()

    def work() -> None:
        try:
            function()
            outcome.set_result(None)
        except BaseException as ending:
            outcome.set_exception(ending)

    threading.Thread(target=work, daemon=True).start()
    try:
        outcome.result()
    except SystemExit as ending:
        if not outcome.done():  # by a signal. The steps die with this process, and leave only whole files
            tidy()
            os._exit(cast(int, ending.code))
        raise
