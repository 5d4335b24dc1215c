"""The plan of `sparsebench map`: one tiled job, made of flags and no suite."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path

from sparsebench.common.errors import InputError
from sparsebench.config.parameter_sweeps import with_voxel_size
from sparsebench.config.request import Request
from sparsebench.config.tiling import TileSettings
from sparsebench.config.workload import load_workload
from sparsebench.run.plan import Plan, setup_for, weights_digest, with_flags
from sparsebench.run.tiled_job import TiledJob
from sparsebench.tiling.labels import check_output
from sparsebench.tiling.source import find_cloud


def tiled_plan(
    name: str, engine: str, request: Request, settings: TileSettings, voxel_size: float | None, output: Path | None
) -> Plan:
    setup, workload = setup_for(engine, request), with_flags(load_workload(name), request)
    if bool(workload.input.scans) == ("points" in settings.model_fields_set):
        raise InputError("give either --input, for a map of your own, or --points, for a simulated one")
    job = TiledJob(
        suite="",
        command=shlex.join(["sparsebench", *sys.argv[1:]]),
        workload=workload if voxel_size is None else with_voxel_size(workload, voxel_size, "--voxel-size"),
        weights_digest=weights_digest(workload),
        engines=[setup.engine],
        target=setup.target,
        precision=setup.precision,
        threads=setup.threads,
        source=find_cloud(workload.input, settings.points),
        settings=settings,
        tile_m=settings.tile[0] if settings.tile else None,
        output=str(output) if output else None,
    )
    if output:
        others = (Path(path).expanduser() for path in (workload.checkpoint.path, workload.input.poses) if path)
        check_output(output, [*job.source.files, *others])
    return Plan(jobs=[job], again=True)
