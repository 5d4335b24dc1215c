"""What "already stored" means, for the driver and for a pack alike."""

from __future__ import annotations

import hashlib
import json
import uuid
from datetime import datetime, timedelta, timezone
from typing import Any, Iterable

RETRIED = ("unavailable", "crashed", "timeout", "out_of_memory")  # each may be the machine's doing
BUSY_PERCENT = 10  # a GPU that is busier than this without us has another user
MOST_WAITING = 0.25  # of the median pass, spent waiting for a core


def new_id(moment: datetime | None = None) -> str:
    return f"{moment or datetime.now(timezone.utc):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}"


def now_after(earlier: Iterable[datetime]) -> datetime:
    """The time to give a new record. It follows those that are stored, even where a clock was reset."""
    return max([datetime.now(timezone.utc), *(moment + timedelta(seconds=1) for moment in earlier)])


def identity(key: str, stacks: list[dict[str, Any] | None], host: dict[str, Any]) -> str:
    """A hash of all that determines a job's result. The versions that a worker reports follow from the packages."""
    probed = [stack and {**stack, "torch": None, "cuda": None} for stack in stacks]
    return hashlib.sha256(json.dumps([key, probed, host], sort_keys=True).encode()).hexdigest()[:16]


def last_answer(records: list[dict[str, Any]], request: str, host: dict[str, Any]) -> dict[str, Any] | None:
    """Of records in their order. No earlier one can stand, since reports and gates read the last."""
    ours = [one for one in records if one["request"] == request]
    here = [one for one in ours if (one["host"]["name"], one["host"]["card"]) == (host["name"], host["card"])]
    return here[-1] if here else None


def imported(record: dict[str, Any] | None, engine: int) -> list[str]:
    """The code that an engine loaded for the record, which must be hashed again to tell whether it still stands."""
    stack = record and record["cases"][engine]["stack"]
    return list(stack["code"]) if stack else []


def is_stored(
    record: dict[str, Any] | None, key: str, stacks: list[dict[str, Any] | None], host: dict[str, Any]
) -> bool:
    """Whether nothing has changed since the job's last answer, and no neighbour spoiled it.

    `stacks` are today's, and hold at least the code that `imported` names.
    """
    if record is None or any(map(is_contended, record["cases"])):
        return False
    now = [
        stack and {**stack, "code": {name: stack["code"][name] for name in imported(record, engine)}}
        for engine, stack in enumerate(stacks)
    ]
    return record["identity"] == identity(key, now, host)


def is_contended(case: dict[str, Any]) -> bool:
    seen = case.get("telemetry") or {}
    on_gpu = bool(seen.get("other_processes")) or (seen.get("other_load_percent") or 0) > BUSY_PERCENT
    return case["status"] == "ok" and (on_gpu or (case.get("waiting_share") or 0) > MOST_WAITING)
