"""The few fields of a record that say what it measured and when. Reading only these is much quicker."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from sparsebench.common.records import Host, Part, WorkloadFacts


@dataclass(kw_only=True)
class InputHead(Part):
    digest: str


@dataclass(kw_only=True)
class CaseHead(Part):
    engine: str


@dataclass(kw_only=True)
class RecordHead(Part):
    format_version: int
    id: str
    created: datetime
    target: str
    host: Host
    workload: WorkloadFacts
    input: InputHead
    precision: str
    threads: int
    sweep: tuple[str, float] | None = None
    cases: list[CaseHead]
