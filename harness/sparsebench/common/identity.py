"""A record's identity, and what "already stored" means, for every kind of job and for a pack alike."""

from __future__ import annotations

import hashlib
import json
import uuid
from dataclasses import asdict, replace
from datetime import datetime, timedelta, timezone
from typing import Iterable, Protocol, Sequence, TypeVar

from sparsebench.common.records import EngineResult, Host, Stack, Stamp

RETRIED = ("unavailable", "crashed", "timeout", "out_of_memory")  # each may be the machine's doing


class Stored(Protocol):
    identity: str
    request: str | None
    host: Host

    @property
    def cases(self) -> Sequence[EngineResult]: ...


AnyStored = TypeVar("AnyStored", bound=Stored)


def new_id(moment: datetime | None = None) -> str:
    return f"{moment or datetime.now(timezone.utc):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}"


def now_after(earlier: Iterable[datetime]) -> datetime:
    """The time to give a new record. It follows those that are stored, even where a clock was reset."""
    return max([datetime.now(timezone.utc), *(moment + timedelta(seconds=1) for moment in earlier)])


def identity(key: str, stacks: Iterable[Stack | None], host: Host) -> str:
    """`key` is a hash of all else that determines a result. The versions that a worker reports follow from the rest."""
    probed = [asdict(replace(stack, torch=None, cuda=None)) if stack else None for stack in stacks]
    return hashlib.sha256(json.dumps([key, probed, asdict(host)], sort_keys=True).encode()).hexdigest()[:16]


def stamp(request: str, key: str, cases: Sequence[EngineResult], host: Host, earlier: Iterable[datetime]) -> Stamp:
    created = now_after(earlier)
    return Stamp(new_id(created), created, identity(key, (case.stack for case in cases), host), request)


def last_answer(records: Sequence[AnyStored], request: str, host: Host) -> AnyStored | None:
    """Of records, oldest first. No earlier one can stand, since reports and gates read the newest."""
    here = [one for one in records if (one.request, one.host.name, one.host.card) == (request, host.name, host.card)]
    return here[-1] if here else None


def loaded_code(record: Stored | None, engine: int) -> list[str]:
    """What an engine loaded for the record, which must be hashed again to tell whether it still stands."""
    stack = record.cases[engine].stack if record else None
    return list(stack.code) if stack else []


def is_stored(record: Stored, key: str, stacks: Sequence[Stack | None], host: Host) -> bool:
    """Whether nothing has changed since this last answer to a job, and no neighbour spoiled it.

    `stacks` are today's, and hold at least the code that `loaded_code` names.
    """
    now = [
        replace(stack, code={name: stack.code[name] for name in loaded_code(record, engine)}) if stack else None
        for engine, stack in enumerate(stacks)
    ]
    return record.identity == identity(key, now, host) and not any(case.contended for case in record.cases)
