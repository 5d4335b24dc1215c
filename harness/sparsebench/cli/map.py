"""`sparsebench map`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from sparsebench.cli import options
from sparsebench.cli.infer import ENGINE_FAILED
from sparsebench.common import terminal


def segment_map(
    name: Annotated[str, typer.Argument(metavar="WORKLOAD")],
    input: Annotated[
        list[str] | None, Option(metavar="PATH", help="The map: a file, a folder or a glob; repeatable.")
    ] = None,
    points: Annotated[int | None, Option(metavar="N", help="Simulate a map of this many points instead.")] = None,
    output: Annotated[Path | None, Option(metavar="FILE", help="Save the labels: .npy, or .ply with points.")] = None,
    engine: options.Engine = "reference",
    tile: Annotated[float | None, Option(metavar="METRES", help="A tile's side (default: 512 voxels).")] = None,
    halo: Annotated[float | None, Option(metavar="METRES", help="Context around it (default: 64 voxels).")] = None,
    voxel_size: Annotated[float | None, Option(metavar="METRES", help="In place of the workload's.")] = None,
    check: Annotated[
        int | None, Option(metavar="N", help="Check only N tiles against float64, and run the others twice.")
    ] = None,
    untiled: Annotated[bool, Option("--untiled", help="Compare with one pass over the whole map.")] = False,
    local_xy: Annotated[
        bool | None,
        Option("--local-xy/--map-xy", help="Where the features x and y count from (default: local, past 120 m)."),
    ] = None,
    *,
    network: options.NetworkFlags,
    reading: options.ScanFlags,
    poses: Annotated[str | None, Option(metavar="FILE", help="A pose for each file, to place it in the map.")] = None,
    as_json: options.Json = False,
) -> None:
    """Label every point of a large cloud, in tiles. The same command resumes a run that was stopped."""
    request = options.request(scan=input, poses=poses, **vars(network), **vars(reading))
    from sparsebench.config.schema import from_flags
    from sparsebench.config.tiling import TileSettings
    from sparsebench.report.console.tiled import print_tiled
    from sparsebench.results.tiled_records import TiledRecord
    from sparsebench.run.steps import run_here
    from sparsebench.run.tiled_plan import tiled_plan

    tiles = from_flags(
        TileSettings, points=points, tile=tile, halo=halo, check=check, untiled=untiled, local_xy=local_xy
    )
    (record,) = run_here(tiled_plan(name, engine, request, tiles, voxel_size, output))
    assert isinstance(record, TiledRecord)
    if as_json:
        print(record.to_json().decode(), end="")
    else:
        print_tiled([record])
    if record.cases[0].status != "ok":
        if output:
            kept = ", and still holds what it did before" if output.exists() else ""
            terminal.say(f"{output} was not written{kept}")
        raise typer.Exit(ENGINE_FAILED)
