"""`sparsebench inspect`."""

from __future__ import annotations

import json as json_module
from pathlib import Path
from typing import Annotated

import typer

from sparsebench.cli import options


def inspect(
    file: Annotated[Path, typer.Argument(help="A scan. Of a bag or a folder, the first is shown.")],
    dataset: options.Dataset = None,
    topic: options.Topic = None,
    columns: options.Columns = None,
    dtype: options.Dtype = None,
    voxel_size: Annotated[
        float | None, typer.Option(metavar="METRES", help="Cubic voxels of this size (default 0.05).")
    ] = None,
    workload: Annotated[str | None, typer.Option(metavar="NAME", help="Voxelise as this workload does.")] = None,
    picture: Annotated[Path | None, typer.Option(metavar="FILE.png", help="Save a top-down picture.")] = None,
    json: options.Json = False,
) -> None:
    """Show what a scan holds, and its sparsity by stride."""
    from sparsebench.config.input import Input
    from sparsebench.config.schema import validated
    from sparsebench.config.workload import load_workload
    from sparsebench.inputs.inspection import describe, draw
    from sparsebench.inputs.recording import find_recording, read_for_network
    from sparsebench.report.console.tables import print_line, print_table

    chosen = load_workload(workload) if workload else None
    flags = {"scan_dataset": dataset, "topic": topic, "columns": columns, "dtype": dtype}
    given = {key: value for key, value in flags.items() if value is not None}
    own = chosen.input.model_dump(exclude={"poses"}) if chosen else {}
    spec = validated(Input, {**own, **given, "scans": [str(file)]}, "the command line")
    scans = find_recording(spec).scans
    cloud = read_for_network(scans[0], spec)
    facts = describe(cloud, chosen, voxel_size)
    facts["scans"] = len(scans)
    if len(scans) > 1:
        facts["notes"].insert(0, f"this is {scans[0].name}, the first of {len(scans):,} scans")
    if picture:
        draw(cloud, file.name, picture)
    if json:
        print(json_module.dumps({"file": str(file), **facts}, indent=1))
        return
    print_line(f"{file}: {facts['format']}, {facts['points']:,} points")
    print_line(
        ", ".join(
            f"{a} {low:.3f} to {high:.3f}"
            for a, low, high in zip("xyz", facts["min_xyz"], facts["max_xyz"], strict=True)
        )
    )
    print_line(f"attributes: {', '.join(facts['attributes'] + ['labels'] * facts['labelled']) or 'none'}")
    for note in facts["notes"]:
        print_line(f"note: {note}")
    if facts["sparsity"]:
        print_line(f"\nvoxels of {' x '.join(f'{size:g}' for size in facts['voxel_size'])}")
        rows = [
            (level["stride"], f"{level['voxels']:,}", f"{level['mean_neighbours']:.2f}") for level in facts["sparsity"]
        ]
        print_table(("stride", "voxels", "mean neighbours"), rows)
