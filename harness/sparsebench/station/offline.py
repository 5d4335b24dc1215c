"""Running a pack: the station by itself, on a machine that the driver cannot reach."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from sparsebench.common import channel, identity, intervals, terminal
from sparsebench.common.errors import Unavailable
from sparsebench.common.files import whole_file
from sparsebench.common.records import Case, Record
from sparsebench.common.specs import PackedJob
from sparsebench.station.service import Station

CONTENTS = "pack.json"
ANSWERS = "answers"  # each record again, as a message: reading its plain form takes pydantic


def main(root: Path, again: bool) -> None:
    with terminal.program():
        spec, packed_at, jobs = channel.decode((root / CONTENTS).read_bytes())
        station, run = Station(replace(spec, root=str(root)), terminal.say), identity.new_id()
        station.lock(exclusive=True)
        for job in jobs:
            job.spec.facts.run = run
            for case in _record(job, station, packed_at, again).cases:
                print(terminal.plain(f"{job.spec.label}: {case.engine}: {_outcome(case)}"), flush=True)
        print(f"Copy {root / 'results'} into your own results/, and run `sparsebench report` there.")


def _record(job: PackedJob, station: Station, packed_at: datetime, again: bool) -> Record:
    host, earlier = station.describe(), _answers(station.root, job)
    last = None if again else identity.last_answer(earlier, job.request, host)
    for number, entry in enumerate(job.spec.engines):
        assert entry.worker is not None
        try:
            entry.case.stack = station.probe(entry.worker.interpreter, identity.loaded_code(last, number))
        except Unavailable as failure:
            entry.case.status, entry.case.reason = failure.status, failure.reason
    stands = last and identity.is_stored(last, job.key, [entry.case.stack for entry in job.spec.engines], host)
    if last and stands and station.still_fails(job.spec, [case.status for case in last.cases]):
        return last
    found, dates = station.measure(job.spec), [packed_at, *(record.created for record in earlier)]
    stamp = identity.stamp(job.request, job.key, found.cases, found.host, dates)
    record = Record(**vars(job.spec.facts), **vars(found), **vars(stamp))
    for folder, content in ((job.folder, record.to_json()), (ANSWERS, channel.encode(record))):
        with whole_file(station.root / folder / f"{record.identity}-{record.id}.json") as file:
            file.write(content)
    return record


def _answers(root: Path, job: PackedJob) -> list[Record]:
    """Oldest first, of those that are still among the results."""
    records = []
    for path in (root / job.folder).glob("*.json"):
        with suppress(OSError, ValueError, TypeError):  # damaged, or of another release
            records.append(channel.decode((root / ANSWERS / path.name).read_bytes()))
    return sorted(filter(None, records), key=lambda record: record.created)


def _outcome(case: Case) -> str:
    if case.status != "ok":
        return f"{case.status}: {case.reason}"
    return f"ok, median {intervals.median([process.latency_ms for process in case.processes]):.4g} ms"
