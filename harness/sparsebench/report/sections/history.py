"""Each workload across hosts, stacks and dates."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

from sparsebench.common.intervals import median
from sparsebench.common.schedule import DRIFT
from sparsebench.report.content import RING, Cell, Chart, Plot, Row, Section, Series, Swatch, ratio_cell, section, table
from sparsebench.report.formatting import at_most
from sparsebench.report.study import MARKERS, Study
from sparsebench.results.analysis.attribution import network_change, stack_changes
from sparsebench.results.analysis.history import Change, History, Step, peak_mb, stack_of
from sparsebench.results.analysis.newest import recency
from sparsebench.results.analysis.questions import family, grouped, question
from sparsebench.results.analysis.results import FrameResult, frame_results, latencies

Event = TypeVar("Event", Step, Change)
WORSE, BETTER = Swatch("#b3261e", RING), Swatch("#5b6675", RING)
MOST_ROWS, MOST_CHANGES, MOST_KEYS = 200, 6, 12


@dataclass(frozen=True)
class Quantity:
    chart: str
    caption: str
    unit: str
    of: Callable[[FrameResult], float | None]
    rings: dict[str, Swatch]  # by the step that each marks


def _median_ms(one: FrameResult) -> float | None:
    return median(latencies(one.case)) if one.case.status == "ok" else None


QUANTITIES = (
    Quantity("history", "Median latency", "median ms", _median_ms, {"slower": WORSE, "faster": BETTER}),
    Quantity("history_memory", "Peak memory of a pass", "peak MB", peak_mb, {"larger": WORSE, "smaller": BETTER}),
)


def history(study: Study) -> Section:
    named = [(_name(study, one), one) for one in study.histories]
    steps = _latest_first([(name, step) for name, one in named for step in one.steps])
    changes = _latest_first([(name, change) for name, one in named for change in one.changes])
    stacks = sorted(_stacks(study, named), key=lambda row: str(row["Last"]), reverse=True)
    return section(
        "History",
        "Runs on equal hardware, network, input, weights, precision and threads. Separate runs drift apart by about "
        f"{DRIFT:.0%}, so only a larger step is marked; sparsebench compare resolves smaller ones.",
        *(_chart(study, named, quantity) for quantity in QUANTITIES),
        table("Steps", (_step_row(study, name, step) for name, step in steps[:MOST_ROWS]), _cut(len(steps))),
        table("Changes", (_change_row(study, name, one) for name, one in changes[:MOST_ROWS]), _cut(len(changes))),
        table("Hosts and stacks", stacks[:MOST_ROWS], _cut(len(stacks)), folded=True),
    )


def _latest_first(named: list[tuple[str, Event]]) -> list[tuple[str, Event]]:
    return sorted(named, key=lambda pair: recency(pair[1].after.record), reverse=True)


def _name(study: Study, history: History) -> str:
    last = history.records[-1]
    shown = max((record for record in study.records if question(record) == question(last)), key=recency)
    name = study.names[shown.id]
    return f"{name}, network until {last.created:%Y-%m-%d %H:%M}" if network_change(last, shown) else name


def _cut(rows: int) -> str:
    return f"The latest {MOST_ROWS} of {rows:,}." if rows > MOST_ROWS else ""


def _chart(study: Study, named: list[tuple[str, History]], quantity: Quantity) -> Chart:
    drawn = [(name, one) for name, one in named if any(map(quantity.of, frame_results(one.records)))]
    hosts = list(dict.fromkeys(record.host.name for _, one in drawn for record in one.records))

    def key(one: FrameResult) -> tuple[str, Swatch]:
        """Markers tell hosts apart, unless there are too many, as where every run gets a new machine."""
        engine, host = one.case.engine, one.record.host.name
        if not 1 < len(hosts) <= len(MARKERS):
            return engine, study.swatches[engine]
        return f"{engine} on {host}", Swatch(study.swatches[engine].colour, MARKERS[hosts.index(host)])

    results = [one for _, history in drawn for one in frame_results(reversed(history.records)) if quantity.of(one)]
    stepped = {step.change for _, one in drawn for step in one.steps}
    rings = {change: swatch for change, swatch in quantity.rings.items() if change in stepped}
    return Chart(
        quantity.chart,
        f"{quantity.caption} in each run, oldest first, with a line for each engine, host and stack. "
        "A dotted rule marks a change to the stack, and a ring a step from the run before.",
        [_plot(name, one, quantity, key) for name, one in drawn],
        dict(list(dict(map(key, results)).items())[:MOST_KEYS]) | rings,
    )


def _plot(name: str, history: History, quantity: Quantity, key: Callable[[FrameResult], tuple[str, Swatch]]) -> Plot:
    place = {record.id: index for index, record in enumerate(history.records)}

    def points(results: list[FrameResult]) -> list[tuple[float, float]]:
        return [(place[one.record.id], quantity.of(one) or math.nan) for one in results]

    series = []
    for results in grouped(frame_results(history.records), key):
        lines = [[(0.0, math.nan), *points(alike)] for alike in grouped(results, stack_of)]
        series.append(Series(key(results[0])[1], [point for line in lines for point in line][1:]))
    for change, swatch in quantity.rings.items():
        if marked := [step.after for step in history.steps if step.change == change]:
            series.append(Series(swatch, points(marked), "rings"))
    rules = {
        place[one.after.record.id] - 0.5: _brief(one)
        for one in history.changes
        if stack_of(one.before) != stack_of(one.after)
    }
    dates, last = [record.created for record in history.records], len(history.records) - 1
    days = (dates[-1] - dates[0]).days
    form = "%H:%M" if dates[0].date() == dates[-1].date() else "%b %d" if days < 300 else "%Y-%m"
    ticks = {float(index): f"{dates[index]:{form}}" for index in (0, last // 2, last)}
    period = " to ".join(dict.fromkeys(f"{date:%Y-%m-%d}" for date in (dates[0], dates[-1])))
    return Plot(name, f"{len(dates):,} runs, {period} UTC", quantity.unit, series, ticks, rules=rules)


def _brief(change: Change) -> str:
    """The engine's new version, or else the first thing in its stack that changed."""
    before, after = change.before, change.after
    if before.version != after.version and after.version:
        return f"{family(after.case.engine)} {after.version}"
    same_host = replace(before, record=after.record)
    return re.sub(r": .* -> ", " ", next(iter(stack_changes(same_host, after)), "stack"))


def _step_cell(step: Step) -> Cell:
    if step.regression:
        return Cell(f"broke: {step.after.case.status}" if step.change == "broke" else step.change, tone="bad")
    return Cell(step.change, tone="good" if step.change in ("faster", "smaller", "mended") else "quiet")


def _step_row(study: Study, name: str, step: Step) -> Row:
    ratio = ratio_cell(step.ratio) if step.ratio else None
    change = Change(step.before, step.after, stack_changes(step.before, step.after))
    return _change_row(study, name, change, {"Step": _step_cell(step), "Time ratio": ratio})


def _change_row(study: Study, name: str, change: Change, verdict: Row | None = None) -> Row:
    before, after = change.before, change.after
    return {
        "Date": f"{after.record.created:%Y-%m-%d %H:%M}",
        "Workload": name,
        "Engine": study.engine(after.case.engine),
        "Host": after.record.host.name,
        **(verdict or {}),
        "Version": " to ".join(dict.fromkeys(filter(None, (before.version, after.version)))),
        "Before ms": _median_ms(before),
        "After ms": _median_ms(after),
        "Before MB": peak_mb(before),
        "After MB": peak_mb(after),
        "What changed": "; ".join(at_most(MOST_CHANGES, change.what)) or "nothing recorded",
    }


def _stacks(study: Study, named: list[tuple[str, History]]) -> Iterator[Row]:
    for name, history in named:
        passed = [one for one in frame_results(history.records) if one.case.status == "ok"]
        for results in grouped(passed, lambda one: (family(one.case.engine), one.record.host.name, stack_of(one))):
            last, peaks = results[-1], list(filter(None, map(peak_mb, results)))
            yield {
                "Workload": name,
                "Engine": study.engine(last.case.engine),
                "Host": last.record.host.name,
                "Version": last.version,
                "torch": last.case.stack.torch if last.case.stack else None,
                "CUDA": last.case.stack.cuda if last.case.stack else None,
                "Runs": len({one.record.id for one in results}),
                "First": f"{results[0].record.created:%Y-%m-%d}",
                "Last": f"{last.record.created:%Y-%m-%d}",
                "Median of runs, ms": statistics.median(filter(None, map(_median_ms, results))),
                "Peak MB": statistics.median(peaks) if peaks else None,
            }
