"""`sparsebench map`."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from sparsebench.cli import options
from sparsebench.cli.infer import ENGINE_FAILED
from sparsebench.common import terminal

if TYPE_CHECKING:
    from sparsebench.results.tiled_records import MapRecord
    from sparsebench.run.plan import Job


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
    from sparsebench.config.tiling import MapSettings
    from sparsebench.config.workload import load_workload
    from sparsebench.run.plan import with_flags
    from sparsebench.targets.connection import place_of
    from sparsebench.tiling.job import MapJob
    from sparsebench.tiling.labels import check_output
    from sparsebench.tiling.measure import Measurement

    hardware, workload = load_target(target), with_flags(load_workload(name), request)
    if bool(workload.input.scans) == (points is not None):
        raise InputError("give either --input, for a map of your own, or --points, for a simulated one")
    given = {key: flags[key] for key in MapSettings.model_fields if flags[key] is not None}
    job = MapJob(
        command=shlex.join(["sparsebench", *sys.argv[1:]]),
        workload=workload if voxel_size is None else swept(workload, "voxel_size", voxel_size),
        engines=[load_engine(engine, hardware)],
        target=hardware,
        precision=precision,
        threads=threads or hardware.threads,
        settings=validated(MapSettings, given, "the command line"),
    )
    measurement = Measurement(job)
    if output:
        others = (Path(path).expanduser() for path in (workload.checkpoint.path, workload.input.poses) if path)
        check_output(output, [*measurement.source.files, *others])
    with place_of(hardware).held(exclusive=True):
        record = measurement.measure(tile, output)
    if as_json:
        print(record.model_dump_json())
    else:
        print_maps([record])
    if record.cases[0].status != "ok":
        if output:
            terminal.say(f"{output} was not written{', and still holds what it did before' * output.exists()}")
        raise typer.Exit(ENGINE_FAILED)


def conclude_maps(jobs: list[Job], receipts: list[str]) -> None:
    """How a suite of maps ends."""
    from sparsebench import report
    from sparsebench.report.console.tables import print_line
    from sparsebench.tiling.suite import records_of

    page = report.ensure()  # first, so that a closed pipe cannot cost the report
    print_maps([one for pair in zip(jobs, receipts, strict=True) for one in records_of(*pair)])
    print_line(f"\nReport: {page.absolute()}")


def print_maps(records: list[MapRecord]) -> None:
    from sparsebench.report.console.tables import print_line, print_table

    cases = [(record, case) for record in records for case in record.cases]
    rows = [
        (
            record.workload.name,
            case.engine,
            case.status,
            *(f"{length:g}" for length in (record.voxel_m, record.tile_m, record.halo_m)),
            f"{record.points_per_s(case):,.0f}" if case.status == "ok" else "-",
            f"{case.memory.total_mb:,.0f}" if case.memory else "-",
            "-" if case.agreement is None else f"{case.agreement:.2%}",
            f"{case.parity.passes} of {record.map.tiles}" if case.parity else "-",
        )
        for record, case in cases
    ]
    lengths, figures = ("voxel m", "tile m", "halo m"), ("points/s", "peak MB", "as untiled", "tiles checked")
    print_table(("workload", "engine", "status", *lengths, *figures), rows, left=3)
    for line in dict.fromkeys(f"{case.engine}: {case.status}: {case.reason}" for _, case in cases if case.reason):
        print_line(line)
    if any(case.checked_voxels != case.voxels for _, case in cases):
        print_line(
            "Only some tiles were checked against float64. The others were run twice, and agreed with themselves."
        )
