"""`sparsebench profile`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from sparsebench.cli import options

ENGINE_FAILED = 1


def profile(
    name: Annotated[str, typer.Argument(metavar="WORKLOAD")],
    engine: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[@VERSION]", help="Give it twice for two side by side. Default: your model as written."
        ),
    ] = None,
    scan: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="A scan, in place of a simulated frame; of many, one is taken."),
    ] = None,
    trace: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a JSON trace, for Perfetto.")] = None,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="How many rows to show.")] = 12,
    suite: Annotated[str, typer.Option(metavar="NAME", help="The suite that sizes a simulated frame.")] = "quick",
    *,
    network: options.NetworkFlags,
    reading: options.ScanFlags,
    poses: options.Poses = None,
    batch: Annotated[int | None, typer.Option(metavar="N", help="Samples in the frame.")] = None,
    skip_as_written: Annotated[
        bool, typer.Option("--skip-as-written", help="Run your own model through its engine's adapter.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Name the costliest layers and kernel maps, and their distance from the host's limits.

    Exit code 0: every engine was right. 1: one was wrong or did not run, or could not be traced. 2: bad usage.
    """
    request = options.request(
        workload=name,
        engine=engine,
        scan=scan,
        suite=suite,
        poses=poses,
        batch=batch,
        skip_as_written=skip_as_written,
        **vars(network),
        **vars(reading),
    )
    from sparsebench.report.console import profile as printing
    from sparsebench.run import profile as profiling

    found = profiling.profile(request, trace.expanduser() if trace else None)
    if as_json:
        printing.print_json(found)
    else:
        printing.print_terminal(found, top)
    if any(one.case.status != "ok" or "trace" in one.case.failed_probes for one in found.engines):
        raise typer.Exit(ENGINE_FAILED)
