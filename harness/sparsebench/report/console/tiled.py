"""The table of tiled jobs."""

from __future__ import annotations

from sparsebench.report.console.tables import print_line, print_rows
from sparsebench.report.content import Row, cell
from sparsebench.results.analysis.caveats import disturbances
from sparsebench.results.analysis.results import tiled_results
from sparsebench.results.tiled_records import TiledCase, TiledRecord


def print_tiled(records: list[TiledRecord]) -> None:
    results = tiled_results(records)
    print_rows([_row(one.record, one.case) for one in results], left=3)
    failures = [f"{one.case.engine}: {one.case.status}: {one.case.reason}" for one in results if one.case.reason]
    for line in dict.fromkeys(failures + [line for record in records for line in disturbances(record)]):
        print_line(line)
    if any(record.workload.weights is None for record in records):
        print_line("The weights are seeded and untrained, so the labels mean nothing; --weights takes a checkpoint.")


def _row(record: TiledRecord, case: TiledCase) -> Row:
    return {
        "workload": record.workload.name,
        "engine": case.engine,
        "status": case.status,
        "voxel m": f"{record.voxel_m:g}",
        "tile m": f"{record.tile_m:g}",
        "halo m": f"{record.halo_m:g}",
        "points/s": cell(record.points_per_s(case), ",.0f"),
        "peak MB": cell(case.memory.total_mb if case.memory else None, ",.0f"),
        "as untiled": cell(case.agreement, ".2%"),
        "tiles checked": f"{case.parity.passes} of {record.map.tiles}" if case.parity else None,
    }
