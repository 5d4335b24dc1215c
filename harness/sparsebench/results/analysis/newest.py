"""Which results are the newest. The store, the gate, the report, `recommend` and `export` all ask here."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeVar

from sparsebench.results.analysis.questions import family, grouped, question
from sparsebench.results.analysis.results import Result
from sparsebench.results.evaluations import Evaluation
from sparsebench.results.heads import RecordHead
from sparsebench.results.tiled_records import AnyRecord

Dated = TypeVar("Dated", bound=AnyRecord | RecordHead | Evaluation)
Timed = TypeVar("Timed", bound=AnyRecord | RecordHead)
AnyResult = TypeVar("AnyResult", bound=Result)


def recency(record: AnyRecord | RecordHead | Evaluation) -> tuple[float, str]:
    """Greater for a newer record. The id breaks a tie, so that files' names and order never decide."""
    return record.created.timestamp(), record.id


def oldest_first(records: Iterable[Dated]) -> list[Dated]:
    return sorted(records, key=recency)


def newest_of_each(records: Iterable[Dated], key: Callable[[Dated], Hashable]) -> list[Dated]:
    """Oldest first."""
    return oldest_first(alike[-1] for alike in grouped(oldest_first(records), key))


def newest_results(results: Iterable[AnyResult]) -> list[AnyResult]:
    """For each question and engine name, the result in the newest record, be it a failure. Oldest first."""
    by_age = sorted(results, key=lambda one: recency(one.record))
    newest = {(question(one.record), one.case.engine): one for one in by_age}
    return [one for one in by_age if newest[question(one.record), one.case.engine] is one]


def current(records: Iterable[Timed], only: Mapping[str, list[str]] | None = None) -> list[Timed]:
    """Oldest first, without those whose engines a newer record put to the same question, at whatever version.

    `only` holds, by record id, the engines that count, if not all do.
    """
    kept = []
    for alike in grouped(oldest_first(records), question):
        newer: list[Counter[str]] = []
        for record in reversed(alike):
            engines = Counter(map(family, only[record.id] if only else (case.engine for case in record.cases)))
            if not any(engines <= others for others in newer):
                newer.append(engines)
                kept.append(record)
    return oldest_first(kept)
