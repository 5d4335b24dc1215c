"""`sparsebench run`."""

from __future__ import annotations

import contextlib
import io
import json
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sparsebench import terminal
from sparsebench.cli import options

if TYPE_CHECKING:
    from sparsebench.config.request import Request
    from sparsebench.workflow import Agenda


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
    profile: Annotated[
        str | None, typer.Option(metavar="NAME", help="Submit the jobs through a Snakemake profile, such as slurm.")
    ] = None,
    again: Annotated[bool, typer.Option("--again", help="Measure again, and add a record to the stored ones.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would run.")] = False,
) -> None:
    """Measure, store the results, and render the report."""
    request = options.as_request(locals())
    from sparsebench.cli.summary import conclude
    from sparsebench.workflow import check_scans, survey

    folder = _profile(profile) if profile else None
    agenda = survey(request, queued=bool(folder))
    if dry_run:
        _show(agenda)
    elif agenda.pending:
        check_scans(agenda.plan, agenda.pending)
        _snakemake(request, folder)
    else:
        terminal.say("Nothing to measure: these results are stored. --again measures again.")
        conclude(agenda.records)


def _show(agenda: Agenda) -> None:
    from sparsebench.cli.tables import print_table

    rows = [
        (
            job.label,
            ", ".join(engine.name for engine in job.engines),
            job.source.samples[0].name + (" (reduced)" if job.reduced else ""),
            "measure" if i in agenda.pending else "stored",
            job.precision,
            len(job.source.frames),
            len(job.source.frames[0]),
            job.threads,
        )
        for i, job in enumerate(agenda.plan.jobs)
    ]
    print_table(
        ("workload", "engines", "first input", "action", "precision", "frames", "batch", "threads"),
        rows,
        left=5,
    )


def _profile(name: str) -> Path:
    """The folder of a profile in profiles/, or at a path, whose executor is installed."""
    from importlib.util import find_spec

    from sparsebench.common.errors import InputError
    from sparsebench.config.yaml_files import read_yaml, unknown
    from sparsebench.locations import search_path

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


def _snakemake(request: Request, profile: Path | None) -> None:
    from snakemake.cli import main

    from sparsebench.locations import BUNDLED
    from sparsebench.workflow import WORK

    log = io.StringIO()
    WORK.mkdir(parents=True, exist_ok=True)
    # In a file, because --config would read a version such as 2.10 as a number; and one that a cluster's nodes see.
    with tempfile.NamedTemporaryFile("w", suffix=".json", dir=WORK.absolute()) as config:
        print(json.dumps(request.model_dump()), file=config, flush=True)
        files = ["--snakefile", str(BUNDLED / "Snakefile"), "--configfile", config.name]
        where = ["--profile", str(profile)] if profile else ["--cores", "all"]
        try:
            # Here the steps speak for themselves. On a cluster, Snakemake's account names the jobs and their logs.
            with contextlib.nullcontext() if profile else contextlib.redirect_stderr(log):
                main([*files, "--workflow-profile", str(BUNDLED / "profiles/default"), *where])
        except SystemExit as ending:
            if not ending.code:
                return
            if "Terminating processes on user request" in log.getvalue():
                raise KeyboardInterrupt from None
            if f"exit status {terminal.BAD_USAGE}." not in log.getvalue():
                terminal.say(log.getvalue()[-3000:])
            raise typer.Exit(terminal.BAD_USAGE) from None
