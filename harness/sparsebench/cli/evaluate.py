"""`sparsebench evaluate`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from sparsebench.cli import options

ENGINE_FAILED = 1


def evaluate(
    name: Annotated[str, typer.Argument(metavar="WORKLOAD")],
    scan: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Labelled scans: a file, a folder or a glob; repeatable.")
    ] = None,
    weights: options.Weights = None,
    model: options.Model = None,
    engine: options.Engines = None,
    precision: Annotated[list[str] | None, typer.Option(metavar="P", help=f"{options.PRECISIONS}; repeatable.")] = None,
    calibrate: options.Calibrate = None,
    boxes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For detection: a CSV of the true boxes, as scan,class,x,y.")
    ] = None,
    positions: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="For retrieval: a CSV of where each scan was taken, or a glob; repeatable."),
    ] = None,
    target: options.Target = "cpu",
    threads: options.Threads = None,
    *,
    reading: options.ScanFlags,
    poses: options.Poses = None,
    again: Annotated[bool, typer.Option("--again", help="Evaluate again what is already stored.")] = False,
    as_json: options.Json = False,
) -> None:
    """Score a network on every labelled scan, for each engine and precision, and store the scores.

    Exit 0: every engine that can run it has a score. 1: one was wrong or broke, or none has a score. 2: bad usage.
    """
    request = options.request(
        workload=name,
        scan=scan,
        weights=weights,
        model=model,
        engine=engine,
        calibrate=calibrate,
        precision=precision,
        target=target,
        threads=threads,
        poses=poses,
        again=again,
        **vars(reading),
    )
    from sparsebench.report.console import accuracy
    from sparsebench.run import evaluate as evaluating

    found = evaluating.evaluate(request, boxes, positions or [])
    if as_json:
        accuracy.print_json(found)
    else:
        accuracy.print_terminal(found)
    if {one.case.status for one in found} - {"unavailable", "unsupported"} != {"ok"}:
        raise typer.Exit(ENGINE_FAILED)
