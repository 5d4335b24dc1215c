"""One workload on several machines."""

from __future__ import annotations

from sparsebench.common.records import Case, Record
from sparsebench.report.content import Bars, Cell, Chart, Row, Section, section, table
from sparsebench.report.sections.speed import bar
from sparsebench.report.study import Study
from sparsebench.results.analysis.attribution import of_the_newest_network
from sparsebench.results.analysis.caveats import counted, hardware
from sparsebench.results.analysis.newest import oldest_first
from sparsebench.results.analysis.results import label
from sparsebench.results.analysis.standings import grouped, machine, question


def targets(study: Study) -> Section:
    by_age = oldest_first(study.unswept)
    places = grouped(by_age, lambda record: record.target)
    crowded = {records[0].target for records in places if len(set(map(machine, records))) > 1}

    def place(record: Record) -> str:
        if record.target in crowded:
            return f"{record.target} ({hardware(record)}, {record.host.hardware.cores} cores)"
        return record.target

    panels: list[Bars] = []
    rows: list[Row] = []
    for alike in grouped(by_age, lambda record: question(record, "target", "hardware", "threads", "precision")):
        records = of_the_newest_network(alike)
        if len(set(map(machine, records))) < 2:
            continue
        varied = len({record.threads for record in records}) > 1
        latest: dict[tuple[str, str, str], tuple[Record, Case]] = {}
        for one in records:
            where = f"{place(one)}, {counted(one.threads, 'thread')}" if varied else place(one)
            latest |= {(case.engine, one.precision, where): (one, case) for case in one.cases}
        bars = {key: bar(study, *latest[key], f"{key[2]}, {key[1]}: {key[0]}") for key in latest}
        if drawn := [bars[key] for key in sorted(bars, key=lambda key: (key[2], key[1])) if bars[key].parts]:
            panels.append(Bars(label(records[0]), drawn))
        for keys in grouped(bars, lambda key: key[:2]):
            medians = {
                f"{key[2]} ms": median.estimate
                if (median := bars[key].interval)
                else Cell(bars[key].text, tone="quiet")
                for key in keys
            }
            rows.append(
                {"Workload": label(records[0]), "Engine": study.engine(keys[0][0]), "Precision": keys[0][1], **medians}
            )
    return section(
        "Targets side by side",
        "The same network, weights and frames on each machine. These are separate runs, so they are not ranked.",
        Chart("targets", "Median latency on each target, with its interval and tails.", panels, {}),
        table("Median latency by target", rows),
    )
