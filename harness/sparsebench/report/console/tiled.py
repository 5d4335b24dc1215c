"""The table of tiled jobs."""

from __future__ import annotations

from sparsebench.report.console.tables import print_line, print_table
from sparsebench.results.tiled_records import TiledRecord


def print_tiled(records: list[TiledRecord]) -> None:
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
    if any(record.workload.weights is None for record in records):
        print_line("The weights are seeded and untrained, so the labels mean nothing; --weights takes a checkpoint.")
