"""`sparsebench run`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from sparsebench.cli import options
from sparsebench.common import terminal

if TYPE_CHECKING:
    from sparsebench.run.plan import Plan


def run(
    suite: options.Suite = "quick",
    target: options.Target = "cpu",
    workload: options.Workloads = None,
    engine: options.Engines = None,
    scan: options.Scans = None,
    *,
    flags: options.RunFlags,
    profile: Annotated[
        str | None, typer.Option(metavar="NAME", help="Submit the jobs through a Snakemake profile, such as slurm.")
    ] = None,
    again: Annotated[bool, typer.Option("--again", help="Measure again, and add a record to the stored ones.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would run.")] = False,
) -> None:
    """Measure, store the results, and render the report."""
    request = options.request(
        suite=suite, target=target, workload=workload, engine=engine, scan=scan, again=again, **vars(flags)
    )
    from sparsebench.report.console.summary import conclude
    from sparsebench.run import snakemake, workflow
    from sparsebench.run.plan import make_plan

    cluster = snakemake.find_profile(profile) if profile else None
    plan = make_plan(request)
    pending, records = workflow.survey(request, plan, queued=cluster is not None)
    if dry_run:
        _show(plan, pending.jobs)
    elif pending.jobs:
        workflow.check_scans(plan, pending.jobs)
        snakemake.launch(pending, cluster)
    else:
        terminal.say("Nothing to measure: these results are stored. --again measures again.")
        conclude(records)


def _show(plan: Plan, pending: list[int]) -> None:
    from sparsebench.report.console.tables import print_table

    rows = []
    for number, job in enumerate(plan.jobs):
        name, frames, batch = job.outline()
        engines = ", ".join(one.name for one in job.engines)
        action = "measure" if number in pending else "stored"
        rows.append((job.label, engines, name, action, job.precision, frames, batch, job.threads))
    print_table(("workload", "engines", "first input", "action", "precision", "frames", "batch", "threads"), rows, 5)
