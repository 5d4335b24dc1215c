"""The commands for machines without a network: `sparsebench prepare` and `sparsebench pack`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

import typer

from sparsebench.cli import options


def prepare(
    suite: options.Suite = "quick",
    target: options.Target = "cpu",
    workload: options.Workloads = None,
    engine: options.Engines = None,
) -> None:
    """Download ahead all that a run needs.

    This machine need not have the target's device, and nothing is compiled until a run there.
    Exits with 1 if an engine could not be downloaded.
    """
    request = options.request(suite=suite, target=target, workload=workload, engine=engine)
    from sparsebench.report.console.tables import print_line
    from sparsebench.run.plan import make_plan
    from sparsebench.run.steps import download_engines

    plan = make_plan(request)
    failures = download_engines(plan)
    for one in plan.engines:
        if one.name in failures:
            print_line(f"{one.name}: {failures[one.name]}")
        elif one.build or one.python:
            print_line(f"{one.name}: {'downloaded' if one.build else 'nothing to download'}")
        else:
            print_line(f"{one.name}: no build. {one.instructions}")
    raise typer.Exit(1 if failures else 0)


def pack(
    suite: options.Suite = "quick",
    output: Annotated[Path, typer.Option(metavar="FOLDER", help="Where to write the pack.")] = Path("pack"),
    target: options.Target = "cuda",
    workload: options.Workloads = None,
    engine: options.Engines = None,
    scan: options.Scans = None,
    *,
    flags: options.RunFlags,
) -> None:
    """Pack a suite for an offline machine.

    That needs only Python 3.8 or newer, torch, numpy and the engines.
    """
    request = options.request(suite=suite, target=target, workload=workload, engine=engine, scan=scan, **vars(flags))
    from sparsebench.report.console.tables import print_line
    from sparsebench.run.pack import make_pack

    make_pack(request, output)
    print_line(
        f"Copy the folder {output} to the machine, and run it there with the interpreter that has the engines:\n"
        f"  python3 {shlex.quote(output.absolute().name)}\n"
        "Then copy its results/ into yours, and run `sparsebench report`."
    )
