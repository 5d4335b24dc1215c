"""Which results are the newest. The store, the gate, the report, `recommend` and `export` all ask here."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from datetime import datetime
from typing import Protocol, TypeVar

from sparsebench.common.records import Record
from sparsebench.results.analysis.results import Side
from sparsebench.results.analysis.standings import family, grouped, question
from sparsebench.results.heads import RecordHead


class Dated(Protocol):
    id: str
    created: datetime


AnyDated = TypeVar("AnyDated", bound=Dated)
RecordOrHead = TypeVar("RecordOrHead", Record, RecordHead)


def recency(record: Dated) -> tuple[float, str]:
    """Greater for a newer record. The id breaks a tie, so that files' names and order never decide."""
    return record.created.timestamp(), record.id


def oldest_first(records: Iterable[AnyDated]) -> list[AnyDated]:
    return sorted(records, key=recency)


def newest_of_each(records: Iterable[AnyDated], key: Callable[[AnyDated], Hashable]) -> list[AnyDated]:
    """Oldest first."""
    return oldest_first(alike[-1] for alike in grouped(oldest_first(records), key))


def newest_results(records: Iterable[Record]) -> list[Side]:
    """For each question and engine name, its case in the newest record that holds it, be it a failure. Oldest first."""
    sides = [Side(record, case) for record in oldest_first(records) for case in record.cases]
    newest = {(question(side.record), side.case.engine): side for side in sides}
    return [side for side in sides if newest[question(side.record), side.case.engine] is side]


def current(records: Iterable[RecordOrHead]) -> list[RecordOrHead]:
    """Oldest first, without those whose engines a newer record put to the same question, at whatever version."""
    kept = []
    for alike in grouped(oldest_first(records), question):
        newer: list[Counter[str]] = []
        for record in reversed(alike):
            engines = Counter(family(case.engine) for case in record.cases)
            if not any(engines <= others for others in newer):
                newer.append(engines)
                kept.append(record)
    return oldest_first(kept)
