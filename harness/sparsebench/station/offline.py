"""Running a pack: the station by itself, on a machine that the driver cannot reach."""

from __future__ import annotations

import json
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from sparsebench.common import intervals, stored, terminal
from sparsebench.common.files import whole_file
from sparsebench.station.child import WorkerFailed
from sparsebench.station.service import Station
from sparsebench.station.tasks import Entrant

CONTENTS = "pack.json"


def main(root: Path, again: bool) -> None:
    contents = json.loads((root / CONTENTS).read_bytes())
    with terminal.program():
        station, run = Station({**contents["post"], "root": str(root)}, terminal.say), stored.new_id()  # type: ignore[typeddict-item]
        host = station.describe()
        station.lock(exclusive=True)
        for job, folder in zip(contents["jobs"], contents["folders"]):
            job["record"]["run"] = run
            records = _load(root / folder)
            record = None if again else stored.last_answer(records, job["record"]["request"], host)
            stacks = [_stack(one, station, stored.imported(record, i)) for i, one in enumerate(job["entrants"])]
            if not (
                record
                and stored.is_stored(record, job["key"], stacks, host)
                and station.still_stands(job, [case["status"] for case in record["cases"]])
            ):
                record = station.measure(job)
                created = stored.now_after(datetime.fromisoformat(one["created"]) for one in [contents, *records])
                record.update(id=stored.new_id(created), created=created.isoformat())
                with whole_file(root / folder / f"{record['identity']}-{record['id']}.json") as file:
                    file.write(json.dumps(record, ensure_ascii=False).encode(errors="replace") + b"\n")
            for case in record["cases"]:
                print(terminal.plain(f"{job['label']}: {case['engine']}: {_outcome(case)}"), flush=True)
    print(f"Copy {root / 'results'} into your own results/, and run `sparsebench report` there.")


def _load(folder: Path) -> list[dict[str, Any]]:
    records = []
    for path in folder.glob("*.json"):
        with suppress(ValueError):
            records.append({"request": None, **json.loads(path.read_bytes())})
    return sorted(records, key=lambda record: record["created"])


def _stack(entrant: Entrant, station: Station, code: list[str]) -> dict[str, Any] | None:
    assert entrant["launch"] is not None
    try:
        entrant["case"]["stack"] = station.probe(entrant["launch"]["interpreter"], code)
    except WorkerFailed as failure:
        entrant["case"].update(status=failure.status, reason=failure.reason)
    return entrant["case"].get("stack")


def _outcome(case: dict[str, Any]) -> str:
    if case["status"] != "ok":
        return f"{case['status']}: {case['reason']}"
    return f"ok, median {intervals.median([process['latency_ms'] for process in case['processes']]):.4g} ms"
