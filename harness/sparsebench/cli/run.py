"""`sparsebench run`."""

from __future__ import annotations

import contextlib
import io
import json
import tempfile
from typing import TYPE_CHECKING, Annotated

import typer

from sparsebench import terminal
from sparsebench.cli import options

if TYPE_CHECKING:
    from sparsebench.config.request import Request
    from sparsebench.workflow import Agenda


def run(
    suite: Annotated[str, typer.Argument(help="A suite's name or file.")] = "quick",
    target: options.Target = "cpu",
    workload: options.Workloads = None,
    engine: options.Engines = None,
    scan: options.Scans = None,
    columns: options.Columns = None,
    dtype: options.Dtype = None,
    poses: options.Poses = None,
    positions: options.Positions = None,
    weights: options.Weights = None,
    threads: options.Threads = None,
    precision: options.Precisions = None,
    batch: options.Batch = None,
    frames: options.Frames = None,
    sustain: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Also run each engine alone at the sensor's rate.")
    ] = None,
    again: Annotated[bool, typer.Option("--again", help="Measure again, and add a record to the stored ones.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would run.")] = False,
) -> None:
    """Measure, store the results, and render the report."""
    request = options.as_request(locals())
    from sparsebench.cli.summary import conclude
    from sparsebench.workflow import check_scans, survey

    agenda = survey(request)
    if dry_run:
        _show(agenda)
    elif agenda.pending:
        check_scans(agenda.plan, agenda.pending)
        _snakemake(request)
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


def _snakemake(request: Request) -> None:
    from snakemake.cli import main

    from sparsebench.locations import BUNDLED

    log = io.StringIO()
    # In a file, because --config would read a version such as 2.10 as a number.
    with tempfile.NamedTemporaryFile("w", suffix=".json") as config:
        print(json.dumps(request.model_dump()), file=config, flush=True)
        files = ["--snakefile", str(BUNDLED / "Snakefile"), "--configfile", config.name]
        try:
            with contextlib.redirect_stderr(log):  # Snakemake's own account; the steps speak for themselves
                main([*files, "--workflow-profile", str(BUNDLED / "profiles/default"), "--cores", "all"])
        except SystemExit as ending:
            if not ending.code:
                return
            if "Terminating processes on user request" in log.getvalue():
                raise KeyboardInterrupt from None
            if f"exit status {terminal.BAD_USAGE}." not in log.getvalue():
                terminal.say(log.getvalue()[-3000:])
            raise typer.Exit(terminal.BAD_USAGE) from None
