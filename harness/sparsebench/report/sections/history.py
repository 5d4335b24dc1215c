"""Each workload across engine versions and dates."""

from __future__ import annotations

import math
from collections.abc import Iterator

from sparsebench.report.content import RING, Cell, Chart, Look, Plot, Row, Section, Series, ratio_cell, section, table
from sparsebench.report.formatting import at_most
from sparsebench.report.study import Study
from sparsebench.results.analysis import stats
from sparsebench.results.analysis.attribution import network_change, stack_changes
from sparsebench.results.analysis.history import History, Step
from sparsebench.results.analysis.newest import recency
from sparsebench.results.analysis.results import Side, latencies
from sparsebench.results.analysis.standings import family, grouped, question, version

MARKS = {"slower": Look("#b3261e", RING), "faster": Look("#5b6675", RING)}
MOST_ROWS, MOST_CHANGES, MOST_KEYS = 200, 6, 12


def history(study: Study) -> Section:
    named = [(_name(study, one), one) for one in study.histories]
    drawn = [(name, one) for name, one in named if study.legend(one.records)]
    steps = [(name, step) for name, one in named for step in one.steps]
    steps.sort(key=lambda pair: recency(pair[1].after.record), reverse=True)
    versions = sorted(_versions(study, named), key=lambda row: str(row["Last"]), reverse=True)
    engines = study.legend(record for _, one in drawn for record in reversed(one.records))
    marks = {change: look for change, look in MARKS.items() if any(step.change == change for _, step in steps)}
    return section(
        "History",
        "Runs on equal hardware, network, input, weights, precision and threads. Separate runs drift apart by about "
        f"{stats.DRIFT:.0%}, so only a larger step is marked; sparsebench compare resolves smaller ones.",
        Chart(
            "history",
            "Median latency in each run, oldest first. A ring marks a step from the run before.",
            [_plot(study, name, one) for name, one in drawn],
            dict(list(engines.items())[:MOST_KEYS]) | marks,
        ),
        table("Steps", (_step_row(study, name, step) for name, step in steps[:MOST_ROWS]), _cut(len(steps))),
        table("Versions", versions[:MOST_ROWS], _cut(len(versions)), folded=True),
    )


def _name(study: Study, history: History) -> str:
    last = history.records[-1]
    shown = max((record for record in study.records if question(record) == question(last)), key=recency)
    name = study.names[shown.id]
    return f"{name}, network until {last.created:%Y-%m-%d %H:%M}" if network_change(last, shown) else name


def _cut(rows: int) -> str:
    return f"The latest {MOST_ROWS} of {rows:,}." if rows > MOST_ROWS else ""


def _median(side: Side) -> float:
    return stats.median(latencies(side.case)) if side.case.status == "ok" else math.nan


def _sides(history: History) -> list[Side]:
    return [Side(record, case) for record in history.records for case in record.cases]


def _plot(study: Study, name: str, history: History) -> Plot:
    place = {record.id: index for index, record in enumerate(history.records)}

    def points(sides: list[Side]) -> list[tuple[float, float]]:
        return [(place[side.record.id], _median(side)) for side in sides]

    engines = grouped(_sides(history), lambda side: side.case.engine)
    series = [Series(study.looks[sides[0].case.engine], points(sides)) for sides in engines]
    for change, look in MARKS.items():
        if marked := [step.after for step in history.steps if step.change == change]:
            series.append(Series(look, points(marked), "rings"))
    dates, last = [record.created for record in history.records], len(history.records) - 1
    days = (dates[-1] - dates[0]).days
    form = "%H:%M" if dates[0].date() == dates[-1].date() else "%b %d" if days < 300 else "%Y-%m"
    ticks = {float(index): f"{dates[index]:{form}}" for index in (0, last // 2, last)}
    period = " to ".join(dict.fromkeys(f"{date:%Y-%m-%d}" for date in (dates[0], dates[-1])))
    return Plot(name, f"{len(dates):,} runs, {period} UTC", "median ms", series, ticks)


def _step_cell(step: Step) -> Cell:
    if step.regression:
        return Cell(f"broke: {step.after.case.status}" if step.change == "broke" else step.change, tone="bad")
    return Cell(step.change, tone="good" if step.change in ("faster", "mended") else "quiet")


def _step_row(study: Study, name: str, step: Step) -> Row:
    before, after = step.before, step.after
    changes = stack_changes(before, after)
    return {
        "Date": f"{after.record.created:%Y-%m-%d %H:%M}",
        "Workload": name,
        "Engine": study.engine(after.case.engine),
        "Step": _step_cell(step),
        "Version": " to ".join(dict.fromkeys(filter(None, (version(before.case), version(after.case))))),
        "Time ratio": ratio_cell(step.ratio) if step.ratio else None,
        "Before ms": _median(before) if before.case.status == "ok" else None,
        "After ms": _median(after) if after.case.status == "ok" else None,
        "What changed": "; ".join(at_most(MOST_CHANGES, changes)) or "nothing recorded",
    }


def _versions(study: Study, named: list[tuple[str, History]]) -> Iterator[Row]:
    for name, history in named:
        passed = [side for side in _sides(history) if side.case.status == "ok"]
        for sides in grouped(passed, lambda side: (family(side.case.engine), version(side.case))):
            yield {
                "Workload": name,
                "Engine": study.engine(sides[-1].case.engine),
                "Version": version(sides[-1].case),
                "Runs": len({side.record.id for side in sides}),
                "First": f"{sides[0].record.created:%Y-%m-%d}",
                "Last": f"{sides[-1].record.created:%Y-%m-%d}",
                "Median of runs, ms": stats.median([list(map(_median, sides))]),
            }
