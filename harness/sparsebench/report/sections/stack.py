"""What it takes to measure the same again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from sparsebench.common.records import Case, Record
from sparsebench.report.content import Commands, Row, Section, section, table
from sparsebench.report.formatting import pairs_text
from sparsebench.report.study import Study
from sparsebench.results.analysis.caveats import OWN
from sparsebench.results.analysis.standings import grouped


def stack(study: Study) -> Section:
    cases = [(record, case) for record in study.records for case in record.cases if case.stack]
    adapted = [
        {**study.row(record, case), "Composed layers": ", ".join(case.composed), "Fused steps": ", ".join(case.fused)}
        for record, case in cases
        if case.composed or case.fused
    ]
    return section(
        "Stack and settings",
        "As read back from the machines and the engines' own interpreters.",
        Commands("To measure this again", list(dict.fromkeys(record.command for record in study.records))),
        table("Machines", _distinct(map(_host, study.records))),
        table("Engines", _merged(study, [(record, _engine(study, case)) for record, case in cases])),
        table(
            "Composed and fused",
            adapted,
            "An engine that lacks a layer has it composed exactly from others, and the cost is counted.",
        ),
        table("Networks and sampling", (_job(study, record) for record in study.records), folded=True),
        table("Packages", _merged(study, [(record, _packages(study, case)) for record, case in cases]), folded=True),
    )


def _distinct(rows: Iterable[Row]) -> list[Row]:
    return [alike[0] for alike in grouped(rows, lambda row: tuple(row.values()))]


def _merged(study: Study, rows: list[tuple[Record, Row]]) -> Iterator[Row]:
    """Equal rows once, with the workloads that they hold for."""
    for alike in grouped(rows, lambda pair: tuple(pair[1].values())):
        names = [study.names[record.id] for record, _ in alike]
        yield {**alike[0][1], "On": "every workload" if len(names) == len(study.records) else ", ".join(names)}


def _host(record: Record) -> Row:
    host = record.host
    return {
        "Target": record.target,
        "Host": host.name,
        "Device": host.hardware.device,
        "Device GB": host.device_memory_gb,
        "Power mode": host.hardware.power_mode,
        "Driver": host.driver,
        "CPU": f"{host.hardware.cpu}, {host.hardware.architecture}",
        "Cores": host.hardware.cores,
        "Memory GB": host.memory_gb,
        "System": host.system,
        "sparsebench": f"{record.sparsebench_version} ({record.code})",
    }


def _engine(study: Study, case: Case) -> Row:
    assert case.stack is not None
    return {
        "Engine": study.engine(case.engine),
        "Origin": OWN * case.own,
        "Version": case.stack.engine_version,
        "Adapter": case.adapter,
        "Python": case.stack.python,
        "torch": case.stack.torch,
        "CUDA": case.stack.cuda,
        "Settings": pairs_text(case.settings),
    }


def _packages(study: Study, case: Case) -> Row:
    assert case.stack is not None
    return {"Engine": study.engine(case.engine), "Packages": pairs_text(case.stack.packages)}


def _job(study: Study, record: Record) -> Row:
    workload, sampling = record.workload, record.sampling
    turns = "passes took turns" if sampling.interleaved else "whole processes took turns"
    return {
        "Workload": study.names[record.id],
        "Network": f"{workload.title} ({pairs_text({'backbone': workload.backbone, **workload.network})})",
        "Parameters": workload.parameters,
        "Weights": workload.weights or "untrained",
        "Voxels": pairs_text({key: value for key, value in workload.voxels.items() if value is not None}),
        "Sampling": f"{turns} for {sampling.seconds:.0f} s; stopped by: {sampling.stopped_by}; "
        f"intervals at {100 * (1 - sampling.error_rate):.4g}%",
        "Run": record.run,
    }
