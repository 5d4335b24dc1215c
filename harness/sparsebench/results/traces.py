"""Engines' traces as one file in Chrome's trace format, which Perfetto opens."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from sparsebench import __version__
from sparsebench.common.errors import InputError
from sparsebench.common.files import whole_file

OPENING = b'{"sparsebench": '
Event = dict[str, Any]


def check_destination(path: Path) -> None:
    """Only an earlier trace is replaced."""
    if not path.parent.is_dir():
        raise InputError(f"--trace: there is no folder {path.parent}")
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(OPENING)) == OPENING:
                return
    if path.exists():
        raise InputError(f"--trace: {path} exists and is no trace of sparsebench's; choose another name")


def write(path: Path, traces: dict[str, Path]) -> None:
    """`traces` holds what torch's profiler wrote, by engine."""
    numbers: dict[object, int] = {}
    events = [event for engine, file in traces.items() for event in _events(engine, file, numbers)]
    check_destination(path)
    with whole_file(path) as output:
        output.write(json.dumps({"sparsebench": __version__, "traceEvents": events}).encode())


def _events(engine: str, file: Path, numbers: dict[object, int]) -> list[Event]:
    """Each engine starts at time 0, and has processes and arrows of its own, though it may share a card."""
    events: list[Event] = json.loads(file.read_text(errors="replace"), strict=False)["traceEvents"]
    work = [event for event in events if event["ph"] in "Xsf" and event.get("cat") != "Trace"]
    start, processes = min(event["ts"] for event in work), {event["pid"] for event in work}
    kept = [{**event, "ts": round(event["ts"] - start, 3)} for event in work]
    kept += [{**event, "ts": 0} for event in events if event["pid"] in processes and event["name"] == "thread_name"]
    labels = {event["pid"]: event["args"]["labels"] for event in events if event["name"] == "process_labels"}
    for process in processes:
        name = f"{engine} {labels.get(process, '')}".strip()
        kept.append({"ph": "M", "name": "process_name", "pid": process, "args": {"name": name}})
    for event in kept:
        for key in event.keys() & {"pid", "id"}:
            event[key] = numbers.setdefault((engine, key, event[key]), len(numbers) + 1)
    return kept
