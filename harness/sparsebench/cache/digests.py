"""Content hashes, which name cached files and results."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path

from pydantic import BaseModel
from pydantic_core import to_jsonable_python


def digest(*parts: object) -> str:
    return bytes_digest(json.dumps(parts, sort_keys=True, default=_plain).encode())


def _plain(value: object) -> object:
    """pydantic's own JSON cannot hold a file name that is not UTF-8."""
    return value.model_dump() if isinstance(value, BaseModel) else to_jsonable_python(value)


def bytes_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
