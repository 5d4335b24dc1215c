"""What a reader must know about a record before trusting its figures."""

from __future__ import annotations

from sparsebench.analysis.results import stacks_differ
from sparsebench.records import Record


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def labels(record: Record) -> list[str]:
    applies = {
        "simulated input": record.input.simulated,
        "reduced frames": record.workload.reduced,
        "untrained weights": record.workload.weights is None,
    }
    return [name for name in applies if applies[name]]


def warnings(record: Record) -> list[str]:
    found = []
    if stacks_differ(record):
        stacks = [
            f"{case.engine} on torch {case.stack.torch}" + f" with CUDA {case.stack.cuda}" * bool(case.stack.cuda)
            for case in record.cases
            if case.stack and case.status == "ok"
        ]
        found.append(f"The ranking crosses versions of torch or CUDA: {', '.join(stacks)}.")
    if not record.sampling.interleaved:
        found.append("The engines did not fit in memory together, so whole processes took turns in place of passes.")
    return found


def hardware(record: Record) -> str:
    return record.host.hardware.device or record.host.hardware.cpu
