"""What it takes to measure the same again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from sparsebench.common.records import Case, Record, Stack
from sparsebench.report.content import Commands, Row, Section, section, table
from sparsebench.report.formatting import pairs_text
from sparsebench.report.study import Study
from sparsebench.results.analysis.caveats import OWN
from sparsebench.results.analysis.questions import grouped
from sparsebench.results.analysis.results import Result, frame_results


def stack(study: Study) -> Section:
    probed = [(one, one.case.stack) for one in frame_results(study.records) if one.case.stack]
    adapted = [
        {**study.row(one), "Composed layers": ", ".join(one.case.composed), "Fused steps": ", ".join(one.case.fused)}
        for one, _ in probed
        if one.case.composed or one.case.fused
    ]
    hosts = [alike[0] for alike in grouped(map(_host, study.records), lambda row: tuple(row.values()))]
    engines = [(one, _engine(one.case, stack)) for one, stack in probed]
    packages = [(one, {"Packages": pairs_text(stack.packages)}) for one, stack in probed]
    return section(
        "Stack and settings",
        "As read back from the machines and the engines' own interpreters.",
        Commands("To measure this again", list(dict.fromkeys(record.command for record in study.records))),
        table("Machines", hosts),
        table("Engines", _merged(study, engines)),
        table(
            "Composed and fused",
            adapted,
            "An engine that lacks a layer has it composed exactly from others, and the cost is counted.",
        ),
        table("Networks and sampling", (_job(study, record) for record in study.records), folded=True),
        table("Packages", _merged(study, packages), folded=True),
    )


def _merged(study: Study, rows: Sequence[tuple[Result, Row]]) -> Iterator[Row]:
    """An engine's equal rows once, with the workloads that they hold for."""
    for alike in grouped(rows, lambda pair: (pair[0].case.engine, *pair[1].values())):
        (first, row), names = alike[0], [study.names[one.record.id] for one, _ in alike]
        workloads = "every workload" if len(names) == len(study.records) else ", ".join(names)
        yield {"Engine": study.engine(first.case.engine), **row, "On": workloads}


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


def _engine(case: Case, stack: Stack) -> Row:
    return {
        "Origin": OWN if case.own else None,
        "Version": stack.engine_version,
        "Adapter": case.adapter,
        "Python": stack.python,
        "torch": stack.torch,
        "CUDA": stack.cuda,
        "Settings": pairs_text(case.settings),
    }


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
