"""A large cloud from its files to each engine's labels and figures."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from sparsebench.cache.digests import digest
from sparsebench.cache.locations import cache_dir
from sparsebench.common import eviction, system, terminal
from sparsebench.common.errors import EngineFailed, InputError, Unavailable
from sparsebench.common.identity import RETRIED
from sparsebench.common.records import Stack
from sparsebench.results.analysis.caveats import counted
from sparsebench.results.tiled_records import CloudFacts, Labelled, TiledCase
from sparsebench.targets.workers import Setup
from sparsebench.tiling import labels
from sparsebench.tiling.bins import ensure_bins
from sparsebench.tiling.checks import Checker
from sparsebench.tiling.labelling import Labelling
from sparsebench.tiling.plan import TilePlan
from sparsebench.tiling.tiles import aligned_tiling
from sparsebench.tiling.untiled import one_pass

SENSOR_RANGE_M = 120  # past this, x and y are not what a network saw in single scans


def label_cloud(
    plan: TilePlan, engines: list[tuple[Setup, Stack | Unavailable]], attempt: str, output: str | None
) -> tuple[Labelled, dict[str, str]]:
    """Also returns the code that the network imports from elsewhere.

    What is done stays in the cache, under `attempt`, until all is done, or for as long as an engine crashes.
    """
    cell_m = plan.workload.voxels.size[0]
    with Checker(plan, keep=len(engines) > 1) as checker:
        stride, imports = checker.survey()
        tiling = aligned_tiling(plan.tile_m, plan.settings.halo, cell_m, stride)
        scratch = cache_dir() / "maps" / digest(attempt, imports)
        with eviction.using(scratch):
            system.reset_peak()
            try:
                bins = ensure_bins(plan.source, plan.workload, tiling, scratch / "bins")
                plan.settings.check_size(bins.index.points)
            except InputError:
                shutil.rmtree(scratch)
                raise
            local_xy = bins.index.reach_m > SENSOR_RANGE_M if plan.settings.local_xy is None else plan.settings.local_xy
            labelling, tile_m = Labelling(plan, checker, bins, local_xy), round(tiling.side * cell_m, 6)
            facts = _facts(labelling)
            size = f"{facts.points:,} points in {counted(facts.tiles, 'tile')} of {tile_m:g} m"
            terminal.say(f"{plan.workload.name} at {cell_m:g} m: {size}")
            for note in facts.notes:
                terminal.say(f"note: {note}")
            cases = [_case(labelling, *one, scratch / str(i), output) for i, one in enumerate(engines)]
            if not any(case.status in RETRIED and case.stack for case in cases):
                shutil.rmtree(scratch)
    return Labelled(facts, cell_m, tile_m, round(tiling.halo * cell_m, 6), local_xy, cases), imports


def _facts(labelling: Labelling) -> CloudFacts:
    index, source = labelling.bins.index, labelling.plan.source
    notes = list(index.notes)
    if labelling.local_xy and {"x", "y"} & set(labelling.bins.voxels.features):
        notes.append("the features x and y count from each tile's middle, as if the sensor stood there")
    if labelling.plan.network.weights is None:
        notes.append(labels.UNTRAINED)
    return CloudFacts(source.name, source.content, not source.scans, index.points, len(index.tiles), notes)


def _case(
    labelling: Labelling, setup: Setup, stack: Stack | Unavailable, directory: Path, output: str | None
) -> TiledCase:
    plan, engine = labelling.plan, setup.engine
    blank = TiledCase(engine=engine.name, adapter=engine.adapter, own=engine.own, settings=engine.settings)
    if isinstance(stack, Unavailable):
        return replace(blank, status=stack.status, reason=stack.reason)
    case = replace(blank, stack=stack)
    system.reset_peak()
    try:
        merged = labelling.run(setup, directory, case)
    except EngineFailed as failure:
        return replace(blank, stack=stack, status=failure.status, reason=failure.reason)
    if output:
        labels.write(Path(output), merged, labelling.bins, trained=plan.network.weights is not None)
    if plan.settings.untiled and (whole := one_pass(labelling.bins, setup, labelling.checker)):
        case.agreement, case.untiled_worker_mb = float(np.mean(merged["label"] == whole.labels)), whole.worker_mb
    return case
