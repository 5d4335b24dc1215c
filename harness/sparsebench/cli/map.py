"""`sparsebench map`."""

from __future__ import annotations

import shlex
import sys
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
    engine: Annotated[str, Option(metavar="NAME[@VERSION]")] = "reference",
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
    weights: options.Weights = None,
    target: options.Target = "cpu",
    precision: options.Precision = "fp32",
    threads: options.Threads = None,
    dataset: options.Dataset = None,
    topic: options.Topic = None,
    columns: options.Columns = None,
    dtype: options.Dtype = None,
    poses: Annotated[str | None, Option(metavar="FILE", help="A pose for each file, to place it in the map.")] = None,
    as_json: options.Json = False,
) -> None:
    """Label every point of a large cloud, in tiles. The same command resumes a run that was stopped."""
    flags = dict(locals())
    request = options.as_request({**flags, "scan": input})
    from sparsebench.common.errors import InputError
    from sparsebench.config.engine import load_engine
    from sparsebench.config.parameter_sweeps import swept
    from sparsebench.config.schema import validated
    from sparsebench.config.target import load_target
    from sparsebench.config.tiling import TileSettings
    from sparsebench.config.workload import load_workload
    from sparsebench.report.console.tiled import print_tiled
    from sparsebench.results.tiled_records import TiledRecord
    from sparsebench.run.plan import Plan, weights_digest, with_flags
    from sparsebench.run.steps import run_here
    from sparsebench.run.tiled_job import TiledJob
    from sparsebench.tiling.labels import check_output
    from sparsebench.tiling.source import find_cloud

    hardware, workload = load_target(target), with_flags(load_workload(name), request)
    if bool(workload.input.scans) == (points is not None):
        raise InputError("give either --input, for a map of your own, or --points, for a simulated one")
    given = {key: flags[key] for key in TileSettings.model_fields if flags[key] is not None}
    settings = validated(TileSettings, given, "the command line")
    job = TiledJob(
        suite="",
        command=shlex.join(["sparsebench", *sys.argv[1:]]),
        workload=workload if voxel_size is None else swept(workload, "voxel_size", voxel_size),
        weights_digest=weights_digest(workload),
        engines=[load_engine(engine, hardware)],
        target=hardware,
        precision=precision,
        threads=threads or hardware.threads,
        source=find_cloud(workload.input, settings.points),
        settings=settings,
        tile_m=tile,
        output=str(output) if output else None,
    )
    if output:
        others = (Path(path).expanduser() for path in (workload.checkpoint.path, workload.input.poses) if path)
        check_output(output, [*job.source.files, *others])
    (record,) = run_here(Plan(jobs=[job], again=True))
    assert isinstance(record, TiledRecord)
    if as_json:
        print(record.to_json().decode(), end="")
    else:
        print_tiled([record])
    if record.cases[0].status != "ok":
        if output:
            terminal.say(f"{output} was not written{', and still holds what it did before' * output.exists()}")
        raise typer.Exit(ENGINE_FAILED)
