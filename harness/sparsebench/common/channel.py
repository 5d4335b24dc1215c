"""The messages between driver and worker: one marked line of JSON each.

The mark lets a reader skip whatever a shell, a launcher or a start-up hook prints before the worker
takes the channel for itself.
"""

from __future__ import annotations

import json
from typing import Any

MARK = b"\x1esparsebench "


def encode(message: dict[str, Any]) -> bytes:
    return MARK + json.dumps(message).encode() + b"\n"


def decode(line: bytes) -> dict[str, Any] | None:
    """Return the line's message, or None if it holds none."""
    _, mark, text = line.partition(MARK)
    return json.loads(text) if mark else None
