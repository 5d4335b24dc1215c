"""Large maps: speed, memory and agreement with an untiled pass, by tile size and voxel size."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator

from sparsebench.report.content import Cell, Chart, Commands, Plot, Row, Section, Series, cell, section, table
from sparsebench.report.study import Study
from sparsebench.results.analysis.caveats import OWN, counted
from sparsebench.results.analysis.questions import grouped, question
from sparsebench.results.tiled_records import TiledCase, TiledRecord

FIGURES: dict[str, Callable[[TiledRecord, TiledCase], float | None]] = {
    "points a second": TiledRecord.points_per_s,
    "peak MB": lambda _, case: case.memory.total_mb if case.memory else None,
    "% unlike untiled": lambda _, case: None if case.agreement is None else 100 * (1 - case.agreement),
}


def tiling(study: Study) -> Section:
    cases = [(record, case) for record in study.tiled for case in record.cases]
    passed = [(record, case) for record, case in cases if case.status == "ok"]
    curves = [curve for curve in grouped(study.tiled, _all_but_the_tile) if len(curve) > 1]
    panels = [plot for curve in curves for plot in _plots(study, curve)]
    own = dict.fromkeys(f" {case.engine} is {OWN} engine." for _, case in cases if case.own)
    return section(
        "Large maps",
        "A map is labelled in tiles with a halo, and scores are averaged where tiles meet. Each figure is one run, and "
        "engines ran one after another, so there is no interval and no ranking. An engine has a speed only if its "
        "tiles matched float64. Where fewer than all were checked, the others were run twice and agreed.",
        Chart(
            "maps",
            "By tile size, for each map and voxel size.",
            panels,
            {case.engine: study.swatches[case.engine] for _, case in passed},
            f"Measured on {'; '.join(dict.fromkeys(', '.join(_conditions(curve[0])) for curve in curves))}."
            + "".join(own),
        ),
        table(
            "Maps",
            (_row(study, record, case) for record, case in cases),
            "Points a second leave out reading the files, starting the engine and checking. Peak MB is the driver's "
            "peak plus the worker's, libraries included." + "".join(own),
        ),
        table("Seconds by stage, and what was checked", (_details(study, *one) for one in passed), folded=True),
        Commands("Commands", list(dict.fromkeys(record.command for record in study.tiled))),
    )


def _all_but_the_tile(record: TiledRecord) -> Hashable:
    return question(record, "tile"), tuple(case.engine for case in record.cases)


def _name(study: Study, record: TiledRecord) -> str:
    """With the conditions in which the maps differ."""
    conditions = zip(_conditions(record), *map(_conditions, study.tiled), strict=True)
    return ", ".join([record.workload.name, *(own for own, *every in conditions if len(set(every)) > 1)])


def _conditions(record: TiledRecord) -> tuple[str, ...]:
    hardware, features = record.host.hardware, "local x and y" if record.local_xy else "the map's x and y"
    machine = record.target, hardware.name, record.precision, counted(record.threads, "thread")
    weights = record.workload.weights or "untrained weights"
    name = "a simulated map" if record.map.simulated else record.map.name
    return name, counted(record.map.points, "point"), weights, features, *machine


def _lead(study: Study, record: TiledRecord, case: TiledCase) -> Row:
    lengths = {"Voxel m": record.voxel_m, "Tile m": record.tile_m, "Halo m": record.halo_m}
    cells = {header: cell(length, "g") for header, length in lengths.items()}
    return {"Workload": _name(study, record), "Engine": study.engine(case.engine), **cells}


def _row(study: Study, record: TiledRecord, case: TiledCase) -> Row:
    memory, parity = case.memory, case.parity
    return {
        **_lead(study, record, case),
        "Status": Cell(case.status, tone="good" if case.status == "ok" else "bad"),
        "Tiles checked": Cell(f"{parity.passes} of {record.map.tiles}", parity.passes) if parity else None,
        "Points a second": cell(record.points_per_s(case), ",.0f"),
        "Peak MB": memory.total_mb if memory else None,
        "Device MB": memory.device_mb if memory else None,
        "Labels as untiled": cell(case.agreement, ".2%"),
        "Worker MB": memory.worker_mb if memory else None,
        "Untiled worker MB": case.untiled_worker_mb,
        "Reason": case.reason,
    }


def _details(study: Study, record: TiledRecord, case: TiledCase) -> Row:
    assert case.parity and case.checked_voxels and case.voxels
    return {
        **_lead(study, record, case),
        **{stage.capitalize(): seconds for stage, seconds in case.seconds.items()},
        "Resumed": case.resumed_tiles or None,
        "Voxels checked": cell(case.checked_voxels / case.voxels, ".0%"),
        "Relative L2": cell(case.parity.rel_l2, ".1e"),
        "Oracle MB": case.memory.oracle_mb if case.memory else None,
        "Measured on": "; ".join([", ".join(_conditions(record)), *record.map.notes]),
    }


def _plots(study: Study, curve: list[TiledRecord]) -> Iterator[Plot]:
    cases = [(record, case) for record in curve for case in record.cases]
    ticks = {record.tile_m: f"{record.tile_m:g}" for record in curve}
    for label, figure in FIGURES.items():
        series = []
        for own in grouped(cases, lambda pair: pair[1].engine):
            if points := [(one.tile_m, y) for one, case in own if (y := figure(one, case)) is not None]:
                series.append(Series(study.swatches[own[0][1].engine], points))
        if series:
            yield Plot(f"{_name(study, curve[0])} at {curve[0].voxel_m:g} m", "tile side in m", label, series, ticks)
