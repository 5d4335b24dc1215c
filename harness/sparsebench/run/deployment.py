"""From a workload and an engine to the description of a model, which `load` and `deploy` share."""

from __future__ import annotations

import shlex

from sparsebench.common.arrays import COLOUR, ArrayFormat, needed_columns
from sparsebench.common.deployment import Deployment
from sparsebench.common.precisions import INT8
from sparsebench.common.specs import ORACLE, EngineSpec
from sparsebench.config.engine import Engine
from sparsebench.config.workload import Workload
from sparsebench.inputs.points import fitting
from sparsebench.run import as_written
from sparsebench.run.calibration import calibrated
from sparsebench.run.oracle import network_spec
from sparsebench.run.plan import weights_digest
from sparsebench.scans.layouts import metres_of
from sparsebench.targets.workers import Setup


def describe(workload: Workload, setup: Setup, threads: int | None) -> Deployment:
    engine, trained_on = setup.engine, workload.input.trained_on
    as_written.check_has_model(workload, [engine])
    packages, network = engine_requirements(engine), network_spec(workload, weights_digest(workload))
    if setup.precision == INT8:
        network = calibrated(workload, network, calibrate=None, scored=None)
    return Deployment(
        workload=workload.name,
        engine_name=engine.name,
        engine=EngineSpec(
            engine.adapter, engine.settings, setup.target.device, setup.precision, as_written=engine.as_written
        ),
        variables=engine.variables,
        install=f"Install the engine: pip install {shlex.join(packages)}" if packages else "Install it beside torch.",
        threads=threads,
        network=network,
        task=workload.task,
        classes=workload.input.classes or (trained_on.classes if trained_on and not workload.input.label_map else []),
        fitting=fitting(workload.input),
        points=array_format(workload),
    )


def engine_requirements(engine: Engine) -> list[str]:
    """Those that pip can install as they are. The oracle's serve only to read checkpoints."""
    build = engine.build
    return [] if build is None or build.compile or engine.adapter == ORACLE else list(build.requirements)


def array_format(workload: Workload) -> ArrayFormat:
    """The columns of the data set's own files, and after them any others that the network reads."""
    spec = workload.input
    stated, dataset = spec.scans_from, spec.scans_from or spec.trained_on
    columns = list(dataset.columns) if dataset and dataset.columns else ["x", "y", "z"]
    for name in needed_columns(workload.voxels):
        has_stand_in = ("intensity" in columns and name in COLOUR) or ("ring" in columns and name == "time_lag")
        if name not in columns and not (has_stand_in and dataset):
            columns.append(name)
    return ArrayFormat(
        columns,
        intensity=stated.intensity if stated else None,
        colour=stated.colour if stated else None,
        metres=metres_of(dataset),
        flags=dataset.flags if dataset else {},
        keep_only=spec.keep_only,
    )
