"""Latency, speed-ups, sustained runs, and other people's ratios beside ours."""

from __future__ import annotations

import statistics
from collections.abc import Iterator

from sparsebench.common.records import Record
from sparsebench.report.content import Bar, Bars, Cell, Chart, Row, Section, range_cell, ratio_cell, section, table
from sparsebench.report.study import TAILS, Study
from sparsebench.results.analysis import stats
from sparsebench.results.analysis.caveats import counted, crossed_stacks, engine_label
from sparsebench.results.analysis.newest import newest_of_each
from sparsebench.results.analysis.questions import family, grouped, machine
from sparsebench.results.analysis.results import results
from sparsebench.results.analysis.standings import Ranked, mean_speedups, speedup


def latency(study: Study) -> Section:
    charted = [record for record in study.charted if study.rankings[record.id]]
    panels = [Bars(study.names[record.id], _bars(study, record), _basis(study, record)) for record in charted]
    drawn = {swatch for panel in panels for bar in panel.bars for _, swatch in bar.tails}
    introduction = (
        "One frame, from voxels on the device to outputs on the device, with its kernel maps rebuilt. "
        "Engines are ranked only against those that took turns with them."
    )
    if any(record.workload.training for record in study.records):
        introduction += " A workload named -training is a training step, forward and backward."
    return section(
        "Latency",
        introduction,
        Chart(
            "latency",
            "Median latency; shorter is better. The line is the median's interval. Each panel has its own scale.",
            panels,
            {name: swatch for name, swatch in TAILS.items() if swatch in drawn},
        ),
        table(
            "Latency and speed-up",
            (_row(study, one) for one in study.passed),
            "A speed-up whose interval includes 1 is a tie. It pairs neighbouring passes, so it can be certain where "
            "the medians' intervals overlap. p90 needs 10 passes and p99 needs 100. A dash is what was not measured.",
        ),
        table(
            "Geometric mean of speed-ups",
            _means(study),
            "Only over the workloads that all the compared engines passed.",
        ),
        table(
            "Sustained runs",
            _sustained(study),
            "One engine alone, from points to outputs, paced at the sensor's rate.",
        ),
    )


def _bars(study: Study, record: Record) -> list[Bar]:
    cases = [one.case for one in study.rankings[record.id]] + [case for case in record.cases if case.status != "ok"]
    return [study.bar(record, case, engine_label(case)) for case in cases]


def _basis(study: Study, record: Record) -> str:
    passes = counted(study.rankings[record.id][0].passes, "pass")
    return f"{counted(len(record.input.frames), 'simulated frame' if record.input.simulated else 'frame')}, {passes}"


def _row(study: Study, one: Ranked) -> Row:
    return {
        **study.row(one),
        "Rank": one.rank,
        "Median ms": one.latency_ms.estimate,
        "Interval ms": range_cell(one.latency_ms.low, one.latency_ms.high),
        "p90 ms": one.p90_ms,
        "p99 ms": one.p99_ms,
        "Speed-up": Cell("baseline", 1, "quiet") if one.baseline == one.case.engine else ratio_cell(one.speedup),
        "Over": one.baseline,
        "Frames": len(one.record.input.frames),
        "Passes": one.passes,
        "First call ms": one.first_call_ms,
        "Tuning ms": one.tuning_ms,
    }


def _means(study: Study) -> Iterator[Row]:
    def kind(record: Record) -> tuple[object, ...]:
        engines = frozenset(case.engine for case in record.cases)
        return machine(record), record.precision, record.threads, record.workload.training, engines

    for records in grouped(study.as_configured, kind):
        once = newest_of_each(records, lambda record: record.workload.name)
        base, speedups, averaged = mean_speedups(once, study.baseline)
        crossed = any(crossed_stacks(results(record)) for record in averaged)
        for engine, ratio in speedups.items():
            yield {
                "Target": f"{records[0].target}: {records[0].host.hardware.name}",
                "Precision": records[0].precision,
                "Engine": study.engine(engine),
                "Speed-up": ratio_cell(ratio),
                "Over": base,
                "Workloads": ", ".join(sorted(record.workload.name for record in averaged)),
                "Left out": ", ".join(sorted(record.workload.name for record in once if record not in averaged)),
                "Note": "crosses versions of torch or CUDA" if crossed else "",
            }


def _sustained(study: Study) -> Iterator[Row]:
    for one in study.passed:
        if (run := one.case.sustained) and run.samples_ms:
            missed = run.missed_deadlines
            yield {
                **study.row(one),
                "Rate Hz": run.rate_hz,
                "Frames": len(run.samples_ms),
                "Missed deadlines": Cell(f"{missed:,}", missed, "bad" if missed else "good"),
                "Median ms": statistics.median(run.samples_ms),
                "p90 ms": stats.percentile(run.samples_ms, 90),
                "p99 ms": stats.percentile(run.samples_ms, 99),
                "Worst ms": max(run.samples_ms),
            }


def published(study: Study) -> Section:
    sources = dict.fromkeys(record.published.source for record in study.records if record.published)
    return section(
        "Published figures",
        "These were measured by others, on another data set and another machine. Compare the pattern, not the values.",
        *(table(f"From {source}", _published(study, source)) for source in sources),
    )


def _published(study: Study, source: str) -> Iterator[Row]:
    for record in study.records:
        if not record.published or record.published.source != source:
            continue
        ours = {family(case.engine): case for case in record.cases}
        for device, speeds in record.published.speeds.items():
            cases = {engine: case for engine in speeds if (case := ours.get(family(engine)))}
            shared = [engine for engine, case in cases.items() if case.status == "ok" and speeds[engine] > 0]
            base = next((one for one in shared if cases[one].engine == study.baseline), shared[0] if shared else None)
            for engine, speed in speeds.items():
                here = Cell(cases[engine].status if engine in cases else "not run", tone="quiet")
                if engine == base:
                    here = Cell("baseline", 1, "quiet")
                elif base and engine in shared:
                    here = ratio_cell(speedup(record, cases[engine], cases[base]))
                yield {
                    "Workload": study.names[record.id],
                    "Engine": study.engine(cases[engine].engine) if engine in cases else engine,
                    "Their device": device,
                    "Speed as published": speed,
                    "Their speed-up": Cell(f"{speed / speeds[base]:.2f}x", speed / speeds[base]) if base else None,
                    "Our speed-up": here,
                    "Over": base,
                }
