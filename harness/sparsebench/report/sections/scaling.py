"""Latency along a parameter sweep."""

from __future__ import annotations

import math
from dataclasses import replace

from sparsebench.common.records import Record
from sparsebench.report.content import Chart, Plot, Section, Series, Swatch, section
from sparsebench.report.study import MARKERS, Study
from sparsebench.results.analysis.newest import newest_of_each
from sparsebench.results.analysis.questions import conditions, grouped, machine

AXES = {
    "voxel_size": "voxel size",
    "batch": "batch size",
    "threads": "thread count",
    "points": "point count",
    "range": "range in metres",
}
MOST_TICKS = 5
NETWORK_COLOURS = ("#1f2a3a", "#a8763e", "#8494a8")  # none of them an engine's


def _parameter(record: Record) -> tuple[str, float]:
    """The name and the value of what was swept."""
    assert record.sweep is not None
    return record.sweep


def axis_name(record: Record) -> str:
    return AXES.get(_parameter(record)[0], _parameter(record)[0])


def curves(records: list[Record]) -> list[list[Record]]:
    """Records that differ only in the swept value, in its order; of two at one value, the later."""

    def rest(record: Record) -> tuple[object, ...]:
        axis, facts = _parameter(record)[0], conditions(record)
        sizes = {
            "threads": record.threads,
            "batch": record.batch,
            "voxel_size": repr(record.workload.voxels.get("size")),
        }
        fixed = [value for name, value in sizes.items() if name != axis]
        model = record.workload.name, facts["network"], record.workload.code, facts["weights"], record.precision
        return axis, machine(record), *model, *fixed, record.input.frames[0].samples[0]

    swept = newest_of_each((record for record in records if record.sweep), lambda one: (rest(one), one.sweep))
    return grouped(sorted(swept, key=_parameter), rest)


def scaling(study: Study) -> Section:
    drawn = [curve for curve in curves(study.records) if study.legend(curve)]
    return section(
        "Scaling",
        "Each value is a measurement of its own, and has its rows in the tables above.",
        Chart(
            "scaling",
            "Median latency with its interval, on logarithmic axes. A line breaks where its engine has no result.",
            [_plot(study, curve) for curve in drawn],
            study.legend(record for curve in drawn for record in curve),
        ),
        _networks(study, [curve for curve in drawn if _parameter(curve[0])[0] == "range"]),
    )


def _networks(study: Study, ranged: list[list[Record]]) -> Chart:
    """A panel for each engine, with a line for each network. A dense grid grows with the square of the range."""
    panels, swatches = [], dict[str, Swatch]()
    for rivals in grouped(ranged, lambda curve: (machine(curve[0]), curve[0].precision, curve[0].threads)):
        plots = [_plot(study, curve) for curve in rivals] if len(rivals) > 1 else []
        for plot in plots:
            number = len(swatches)
            swatch = Swatch(NETWORK_COLOURS[number % len(NETWORK_COLOURS)], MARKERS[number % len(MARKERS)])
            swatches.setdefault(plot.title, swatch)
        for engine, swatch in study.legend(record for curve in rivals for record in curve).items():
            lines = [
                replace(one, swatch=swatches[plot.title])
                for plot in plots
                for one in plot.series
                if one.swatch == swatch
            ]
            panels += [replace(plots[0], title=engine, series=lines)] if lines else []
    caption = "The same medians, with the networks side by side. They are measured one after another, not in turns."
    return Chart("range", caption, panels, swatches)


def _plot(study: Study, curve: list[Record]) -> Plot:
    values = [_parameter(record)[1] for record in curve]
    passed = [one for record in curve for one in study.rankings[record.id]]
    series = []
    for ones in grouped(passed, lambda one: one.case.engine):
        medians = {_parameter(one.record)[1]: one.latency_ms for one in ones}
        points = [(value, medians[value].estimate if value in medians else math.nan) for value in values]
        series.append(Series(study.swatches[ones[0].case.engine], points, intervals=list(medians.items())))
    room = math.log(values[-1] / values[0]) / (MOST_TICKS + 1)
    ticks = values[:1]
    for value in values[1:]:
        if math.log(value / ticks[-1]) >= room:
            ticks.append(value)
    title = study.names[curve[0].id].replace(f" {_parameter(curve[0])[0]}={values[0]:g}", "", 1)
    labels = {value: f"{value / 1000:g}k" if value >= 1000 else f"{value:g}" for value in ticks}
    return Plot(title, axis_name(curve[0]), "median ms", series, labels, logarithmic=True)
