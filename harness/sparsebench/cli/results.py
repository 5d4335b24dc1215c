"""The commands that read stored results and measure nothing."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

Results = Annotated[Path, typer.Option(metavar="FOLDER", help="Where the records are.")]


def report(
    results: Results = Path("results"),
    output: Annotated[Path, typer.Option(metavar="FOLDER", help="Where to write the report.")] = Path("reports"),
    baseline: Annotated[
        str | None, typer.Option(metavar="ENGINE", help="Give speed-ups over this engine, in place of the usual.")
    ] = None,
) -> None:
    """Render the report from stored results."""
    from sparsebench.report import render

    print(f"Report: {render(results, output, baseline).absolute()}")


def export(
    format: Annotated[str, typer.Option(metavar="csv|json|pytest-benchmark")] = "csv",
    results: Results = Path("results"),
) -> None:
    """Print the stored results, a row for each case, oldest first."""
    from sparsebench.config.yaml_files import unknown
    from sparsebench.results import store
    from sparsebench.results.export import WRITERS

    if format not in WRITERS:
        raise unknown("format", format, WRITERS)
    WRITERS[format](store.load_all(results), sys.stdout)
