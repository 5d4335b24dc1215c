"""Each workload across engine versions and dates."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator

from sparsebench.common.intervals import median
from sparsebench.common.schedule import DRIFT
from sparsebench.report.content import RING, Cell, Chart, Plot, Row, Section, Series, Swatch, ratio_cell, section, table
from sparsebench.report.formatting import at_most
from sparsebench.report.study import Study
from sparsebench.results.analysis.attribution import network_change, stack_changes
from sparsebench.results.analysis.history import History, Step
from sparsebench.results.analysis.newest import recency
from sparsebench.results.analysis.questions import family, grouped, question
from sparsebench.results.analysis.results import FrameResult, frame_results, latencies

MARKS = {"slower": Swatch("#b3261e", RING), "faster": Swatch("#5b6675", RING)}
MOST_ROWS, MOST_CHANGES, MOST_KEYS = 200, 6, 12


def history(study: Study) -> Section:
    named = [(_name(study, one), one) for one in study.histories]
    drawn = [(name, one) for name, one in named if study.legend(one.records)]
    steps = [(name, step) for name, one in named for step in one.steps]
    steps.sort(key=lambda pair: recency(pair[1].after.record), reverse=True)
    versions = sorted(_versions(study, named), key=lambda row: str(row["Last"]), reverse=True)
    engines = study.legend(record for _, one in drawn for record in reversed(one.records))
    marks = {change: swatch for change, swatch in MARKS.items() if any(step.change == change for _, step in steps)}
    return section(
        "History",
        "Runs on equal hardware, network, input, weights, precision and threads. Separate runs drift apart by about "
        f"{DRIFT:.0%}, so only a larger step is marked; sparsebench compare resolves smaller ones.",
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


def _median(one: FrameResult) -> float:
    return median(latencies(one.case)) if one.case.status == "ok" else math.nan


def _plot(study: Study, name: str, history: History) -> Plot:
    place = {record.id: index for index, record in enumerate(history.records)}

    def points(results: list[FrameResult]) -> list[tuple[float, float]]:
        return [(place[one.record.id], _median(one)) for one in results]

    engines = grouped(frame_results(history.records), lambda one: one.case.engine)
    series = [Series(study.swatches[results[0].case.engine], points(results)) for results in engines]
    for change, swatch in MARKS.items():
        if marked := [step.after for step in history.steps if step.change == change]:
            series.append(Series(swatch, points(marked), "rings"))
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
        "Version": " to ".join(dict.fromkeys(filter(None, (before.version, after.version)))),
        "Time ratio": ratio_cell(step.ratio) if step.ratio else None,
        "Before ms": _median(before) if before.case.status == "ok" else None,
        "After ms": _median(after) if after.case.status == "ok" else None,
        "What changed": "; ".join(at_most(MOST_CHANGES, changes)) or "nothing recorded",
    }


def _versions(study: Study, named: list[tuple[str, History]]) -> Iterator[Row]:
    for name, history in named:
        passed = [one for one in frame_results(history.records) if one.case.status == "ok"]
        for results in grouped(passed, lambda one: (family(one.case.engine), one.version)):
            yield {
                "Workload": name,
                "Engine": study.engine(results[-1].case.engine),
                "Version": results[-1].version,
                "Runs": len({one.record.id for one in results}),
                "First": f"{results[0].record.created:%Y-%m-%d}",
                "Last": f"{results[-1].record.created:%Y-%m-%d}",
                "Median of runs, ms": statistics.median(map(_median, results)),
            }
