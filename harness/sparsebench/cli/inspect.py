"""`sparsebench inspect`."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from sparsebench.cli import options


def inspect(
    file: Annotated[Path, typer.Argument(help="A scan. Of a bag or a folder, the first is shown.")],
    *,
    reading: options.ScanFlags,
    voxel_size: Annotated[
        float | None, typer.Option(metavar="METRES", help="Cubic voxels of this size (default 0.05).")
    ] = None,
    workload: Annotated[str | None, typer.Option(metavar="NAME", help="Voxelise as this workload does.")] = None,
    picture: Annotated[Path | None, typer.Option(metavar="FILE.png", help="Save a top-down picture.")] = None,
    as_json: options.Json = False,
) -> None:
    """Show what a scan holds, and its sparsity by stride."""
    request = options.request(scan=str(file), **vars(reading))
    from sparsebench.inputs.inspection import inspect_scan
    from sparsebench.report.console.tables import print_line, print_table

    facts = inspect_scan(request, workload, voxel_size, picture)
    if as_json:
        print(json.dumps({"file": str(file), **asdict(facts)}, indent=1))
        return
    print_line(f"{file}: {facts.format}, {facts.points:,} points")
    bounds = zip("xyz", facts.min_xyz, facts.max_xyz, strict=True)
    print_line(", ".join(f"{axis} {low:.3f} to {high:.3f}" for axis, low, high in bounds))
    attributes = [*facts.attributes, "labels"] if facts.labelled else facts.attributes
    print_line(f"attributes: {', '.join(attributes) or 'none'}")
    for note in facts.notes:
        print_line(f"note: {note}")
    if facts.sparsity:
        print_line(f"\nvoxels of {' x '.join(f'{size:g}' for size in facts.voxel_size)}")
        rows = [(level.stride, f"{level.voxels:,}", f"{level.mean_neighbours:.2f}") for level in facts.sparsity]
        print_table(("stride", "voxels", "mean neighbours"), rows)
