"""Content hashes, which name cached files and results."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path

from pydantic_core import to_jsonable_python


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(to_jsonable_python(parts), sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
