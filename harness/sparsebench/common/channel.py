"""How messages travel between driver, station and worker: one marked line of JSON each.

The mark lets a reader skip whatever a shell, a launcher or a start-up hook prints before the worker takes the channel
for itself. A value is plain JSON, a date, or a dataclass of sparsebench.common; nothing else can be made on arrival.
"""

from __future__ import annotations

import importlib
import json
from dataclasses import dataclass, fields, is_dataclass
from datetime import datetime
from typing import Any, Callable

from sparsebench.common.records import Status

MARK = b"\x1esparsebench "
TYPE = "\x1etype"


@dataclass(frozen=True)
class Call:
    method: str
    arguments: list[object]
    keywords: dict[str, object]

    def on(self, server: object) -> object:
        return getattr(server, self.method)(*self.arguments, **self.keywords)


@dataclass(frozen=True)
class Reply:
    result: object


@dataclass(frozen=True)
class Failure:
    status: Status | None  # None where the user's input is at fault
    reason: str


@dataclass(frozen=True)
class Progress:
    text: str


class Proxy:
    """Stands for an object in another process. Cast it to that object's type, and each method sends a Call."""

    def __init__(self, send: Callable[[Call], object]) -> None:
        self._send = send

    def __getattr__(self, method: str) -> Callable[..., object]:
        return lambda *arguments, **keywords: self._send(Call(method, list(arguments), keywords))


def encode(message: object) -> bytes:
    return MARK + json.dumps(message, default=_tagged).encode() + b"\n"


def decode(line: bytes) -> Any:
    """The line's message, or None if it holds none."""
    _, mark, text = line.partition(MARK)
    return json.loads(text, object_hook=_restored) if mark else None


def _tagged(value: Any) -> dict[str, object]:
    if isinstance(value, datetime):
        return {TYPE: "datetime", "text": value.isoformat()}
    name = f"{type(value).__module__.rpartition('.')[2]}.{type(value).__name__}"
    return {TYPE: name, **{one.name: getattr(value, one.name) for one in fields(value)}}


def _restored(content: dict[str, Any]) -> object:
    name = content.pop(TYPE, None)
    if name is None:
        return content
    if name == "datetime":
        return datetime.fromisoformat(content["text"])
    module, kind = name.split(".")
    found: Any = getattr(importlib.import_module(f"{__package__}.{module}"), kind)
    if not is_dataclass(found):
        raise ValueError(f"{name} is no message")
    return found(**content)  # type: ignore[operator]
