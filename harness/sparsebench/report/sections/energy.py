"""Energy, and the state that the device was in."""

from __future__ import annotations

from collections.abc import Iterator

from sparsebench.common.records import Record
from sparsebench.report.content import Bar, Bars, Cell, Chart, Row, Section, range_cell, section, table
from sparsebench.report.formatting import number
from sparsebench.report.study import Study
from sparsebench.results.analysis.caveats import engine_label


def energy(study: Study) -> Section:
    panels = [
        Bars(study.names[record.id], bars, f"drawn by {record.host.power_scope}" if record.host.power_scope else "")
        for record in study.charted
        if (bars := _bars(study, record))
    ]
    return section(
        "Energy and device state",
        "Energy is the sensor's mean power over checked passes that follow each other without a pause, times the "
        "time of one. It includes what the device draws when idle.",
        Chart("energy", "Energy for a frame; shorter is better.", panels, {}),
        table("Energy by engine", _energies(study)),
        table("Device state", _states(study), "Read between passes. Nothing here sets a clock or a power mode."),
    )


def _bars(study: Study, record: Record) -> list[Bar]:
    return [
        Bar(engine_label(one.case), f"{number(mj)} mJ", [(mj, study.swatches[one.case.engine])])
        for one in study.rankings[record.id]
        if (mj := one.energy_mj) is not None
    ]


def _energies(study: Study) -> Iterator[Row]:
    for one in study.passed:
        if windows := one.energy_windows:
            frames_mj, seconds = [window.frame_mj for window in windows], sum(window.seconds for window in windows)
            yield {
                **study.row(one),
                "mJ a frame": one.energy_mj,
                "Range mJ": range_cell(min(frames_mj), max(frames_mj)),
                "Power W": sum(window.power_w * window.seconds for window in windows) / seconds,
                "Passes": sum(window.passes for window in windows),
                "Seconds": seconds,
                "Sensor covers": one.record.host.power_scope,
            }


def _states(study: Study) -> Iterator[Row]:
    for one in study.passed:
        if seen := one.case.telemetry:
            yield {
                **study.row(one),
                "Clock MHz": seen.clock_mhz,
                "Lowest MHz": seen.lowest_clock_mhz,
                "Highest °C": seen.temperature_c,
                "Throttled": Cell(", ".join(seen.throttled), tone="bad") if seen.throttled else None,
                "Other processes": seen.other_processes,
                "Load while idle %": seen.other_load_percent,
                "Readings": seen.readings,
            }
