"""`sparsebench run`."""

from __future__ import annotations

import contextlib
import io
import json
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from sparsebench.cli import options
from sparsebench.common import terminal

if TYPE_CHECKING:
    from sparsebench.run.plan import Plan
    from sparsebench.run.workflow import PendingJobs

SNAKEMAKE_FAILED = 1


def run(
    suite: options.Suite = "quick",
    target: options.Target = "cpu",
    workload: options.Workloads = None,
    engine: options.Engines = None,
    scan: options.Scans = None,
    dataset: options.Dataset = None,
    topic: options.Topic = None,
    columns: options.Columns = None,
    dtype: options.Dtype = None,
    poses: options.Poses = None,
    positions: options.Positions = None,
    weights: options.Weights = None,
    threads: options.Threads = None,
    precision: options.Precisions = None,
    batch: options.Batch = None,
    frames: options.Frames = None,
    sustain: options.Sustain = None,
    train: options.Train = False,
    keep_sites: options.KeepSites = False,
    profile: Annotated[
        str | None, typer.Option(metavar="NAME", help="Submit the jobs through a Snakemake profile, such as slurm.")
    ] = None,
    again: Annotated[bool, typer.Option("--again", help="Measure again, and add a record to the stored ones.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would run.")] = False,
) -> None:
    """Measure, store the results, and render the report."""
    request = options.as_request(locals())
    from sparsebench.report.console.summary import conclude
    from sparsebench.run.plan import make_plan
    from sparsebench.run.workflow import check_scans, survey

    folder, plan = _profile(profile) if profile else None, make_plan(request)
    pending, records = survey(request, plan, queued=bool(folder))
    if dry_run:
        _show(plan, pending)
    elif pending.jobs:
        check_scans(plan, pending.jobs)
        _snakemake(replace(pending, driven=True), folder)
    else:
        terminal.say("Nothing to measure: these results are stored. --again measures again.")
        conclude(records)


def _show(plan: Plan, pending: PendingJobs) -> None:
    from sparsebench.report.console.tables import print_table

    rows = []
    for number, job in enumerate(plan.jobs):
        name, frames, batch = job.outline()
        engines, action = ", ".join(one.name for one in job.engines), "measure" if number in pending.jobs else "stored"
        rows.append((job.label, engines, name, action, job.precision, frames, batch, job.threads))
    print_table(
        ("workload", "engines", "first input", "action", "precision", "frames", "batch", "threads"),
        rows,
        left=5,
    )


def _profile(name: str) -> Path:
    """The folder of a profile in profiles/, or at a path, whose executor is installed."""
    from importlib.util import find_spec

    from sparsebench.cache.locations import search_path
    from sparsebench.common.errors import InputError
    from sparsebench.config.yaml_files import read_yaml, unknown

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


def _snakemake(pending: PendingJobs, profile: Path | None) -> None:
    from snakemake.cli import main

    from sparsebench.cache.locations import BUNDLED
    from sparsebench.run.workflow import SURVEYED, WORK

    # In a file, because --config would read a version such as 2.10 as a number; and one that a cluster's nodes see.
    config = (WORK / pending.run / "config.json").absolute()
    config.parent.mkdir(parents=True)
    config.write_text(json.dumps({SURVEYED: asdict(pending)}))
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
        raise typer.Exit(terminal.BAD_USAGE) from None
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
