"""Running a pack: the station by itself, on a machine that the driver cannot reach."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from sparsebench import terminal
from sparsebench.common.files import whole_file
from sparsebench.station import intervals
from sparsebench.station.child import WorkerFailed
from sparsebench.station.service import Station, identity, new_id
from sparsebench.station.tasks import Entrant

CONTENTS = "pack.json"


def main(root: Path, again: bool) -> None:
    contents = json.loads((root / CONTENTS).read_bytes())
    with terminal.clear_errors():
        station, run = Station({**contents["post"], "root": str(root)}, terminal.say), new_id()  # type: ignore[typeddict-item]
        host = station.describe()
        station.lock(exclusive=True)
        for job, folder in zip(contents["jobs"], contents["folders"]):
            job["record"]["run"] = run
            stacks = [_probed(entrant, station).get("stack") for entrant in job["entrants"]]
            earlier = sorted((root / folder).glob(f"{identity(job['key'], stacks, host)}-*.json"))
            record = json.loads(earlier[-1].read_bytes()) if earlier and not again else None
            if record is None or not station.still_stands(job, [case["status"] for case in record["cases"]]):
                record = station.measure(job)
                with whole_file(root / folder / f"{record['identity']}-{record['id']}.json") as file:
                    file.write(json.dumps(record).encode() + b"\n")
            for case in record["cases"]:
                print(terminal.plain(f"{job['label']}: {case['engine']}: {_outcome(case)}"), flush=True)
    print(f"Copy {root / 'results'} into your own results/, and run `sparsebench report` there.")


def _probed(entrant: Entrant, station: Station) -> dict[str, Any]:
    assert entrant["launch"] is not None
    try:
        entrant["case"]["stack"] = station.probe(entrant["launch"]["interpreter"])
    except WorkerFailed as failure:
        entrant["case"].update(status=failure.status, reason=failure.reason)
    return entrant["case"]


def _outcome(case: dict[str, Any]) -> str:
    if case["status"] != "ok":
        return f"{case['status']}: {case['reason']}"
    return f"ok, median {intervals.median([process['latency_ms'] for process in case['processes']]):.4g} ms"
