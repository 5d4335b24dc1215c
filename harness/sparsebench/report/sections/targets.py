"""One workload on several machines."""

from __future__ import annotations

from collections import defaultdict

from sparsebench.common.records import Record
from sparsebench.report.content import Bar, Bars, Cell, Chart, Row, Section, section, table
from sparsebench.report.study import Study
from sparsebench.results.analysis.attribution import of_the_newest_network
from sparsebench.results.analysis.caveats import counted
from sparsebench.results.analysis.newest import oldest_first
from sparsebench.results.analysis.questions import grouped, label, machine, question
from sparsebench.results.analysis.results import frame_results


def targets(study: Study) -> Section:
    by_age = oldest_first(study.as_configured)
    places = grouped(by_age, lambda record: record.target)
    crowded = {records[0].target for records in places if len(set(map(machine, records))) > 1}

    def place(record: Record) -> str:
        if record.target in crowded:
            return f"{record.target} ({record.host.hardware.name}, {record.host.hardware.cores} cores)"
        return record.target

    panels: list[Bars] = []
    rows: list[Row] = []
    for alike in grouped(by_age, lambda record: question(record, "target", "hardware", "threads", "precision")):
        records = of_the_newest_network(alike)
        if len(set(map(machine, records))) < 2:
            continue
        varied = len({record.threads for record in records}) > 1
        bars: dict[tuple[str, str, str], Bar] = {}
        for one in frame_results(records):
            engine, precision, threads = one.case.engine, one.record.precision, counted(one.record.threads, "thread")
            where = f"{place(one.record)}, {threads}" if varied else place(one.record)
            bars[where, precision, engine] = study.bar(one.record, one.case, f"{where}, {precision}: {engine}")
        if drawn := [bars[key] for key in sorted(bars, key=lambda key: key[:2]) if bars[key].parts]:
            panels.append(Bars(label(records[0]), drawn))
        medians: dict[tuple[str, str], dict[str, Cell | float]] = defaultdict(dict)
        for (where, precision, engine), bar in bars.items():
            median_ms = bar.interval.estimate if bar.interval else Cell(bar.text, tone="quiet")
            medians[engine, precision][f"{where} ms"] = median_ms
        for (engine, precision), cells in medians.items():
            rows.append(
                {"Workload": label(records[0]), "Engine": study.engine(engine), "Precision": precision, **cells}
            )
    return section(
        "Targets side by side",
        "The same network, weights and frames on each machine. These are separate runs, so they are not ranked.",
        Chart("targets", "Median latency on each target, with its interval and tails.", panels, {}),
        table("Median latency by target", rows),
    )
