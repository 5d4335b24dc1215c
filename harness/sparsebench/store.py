"""The results folder: records are only ever added, so folders merge by copying."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from sparsebench import terminal
from sparsebench.common.errors import InputError
from sparsebench.common.files import whole_file
from sparsebench.locations import RESULTS
from sparsebench.maps.records import MapRecord
from sparsebench.records import FORMAT_VERSION, Record

Stored = TypeVar("Stored", Record, MapRecord)
LATENCIES, MAPS = ".json", ".jsonl"  # a map's record is one line too, which readers of latencies pass over

_HEAD = re.compile(
    rb'\{"format_version":%d,.*?"created":"(?P<created>[^"]*Z)".*?(?P<subject>"target":.*?"input":\{"digest":"[^"]*)'
    % FORMAT_VERSION
)
_ENGINE = re.compile(rb'\{"engine":"([^"@\\]*(?:\\.[^"@\\]*)*)')


def folder(target: str, workload: str) -> Path:
    return RESULTS.joinpath(*(re.sub(r"[^\w@+-]", "_", name)[:80] for name in (target, workload)))


def add(record: Record | MapRecord) -> Path:
    suffix = MAPS if isinstance(record, MapRecord) else LATENCIES
    path = folder(record.target, record.workload.name) / f"{record.identity}-{record.id}{suffix}"
    with whole_file(path, replace=False) as file:
        file.write(record.model_dump_json().encode() + b"\n")
    return path


def latest(target: str, workload: str, identity: str) -> Record | None:
    found = load(folder(target, workload).glob(f"{identity}-*.json"))
    return found[-1] if found else None


def record_paths(root: Path = RESULTS, suffixes: tuple[str, ...] = (LATENCIES,)) -> list[Path]:
    if root.is_dir():
        return sorted(path for path in root.rglob("[!.]*.json*") if path.suffix in suffixes)
    return [root] if root.exists() else []


def own_paths(root: Path = RESULTS, suffixes: tuple[str, ...] = (LATENCIES,)) -> list[Path]:
    """The records in `root`, without the published example, unless that is what `root` names."""
    example = set(record_paths(root / "example", suffixes)) if root.resolve() == RESULTS.resolve() else set()
    paths = [path for path in record_paths(root, suffixes) if path not in example]
    if not paths:
        hint = f", and --results {root / 'example'} reads the published ones" if example else ""
        raise InputError(f"there are no results in {root}; `sparsebench run` makes some{hint}")
    return paths


def all_damaged(root: Path) -> InputError:
    return InputError(f"every record in {root} is damaged; `sparsebench run` makes new ones")


def load_all(root: Path = RESULTS) -> list[Record]:
    records = load(own_paths(root))
    if not records:
        raise all_damaged(root)
    return records


def load(paths: Iterable[Path]) -> list[Record]:
    return load_as(Record, paths)


def load_as(kind: type[Stored], paths: Iterable[Path]) -> list[Stored]:
    """Oldest first. A damaged record is named and skipped, and a copied one counts once."""
    records = {}
    for path in paths:
        try:
            record = _parse(kind, path)
        except (OSError, ValueError) as error:
            cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
            terminal.warn(f"skipping the damaged record {path}: {cause}")
        else:
            records[record.id] = record
    return sorted(records.values(), key=lambda record: record.created)


def load_recent(paths: Iterable[Path]) -> list[Record]:
    """As `load`, but of records that put the same engines, at any version, to the same question, only the last."""
    repeats: dict[object, list[tuple[datetime, Path]]] = {}
    for path in paths:
        question, created = _skim(path) or (path, datetime.min)
        repeats.setdefault(question, []).append((created, path))
    newest_first = (sorted(alike, reverse=True) for alike in repeats.values())
    found = (next((record for _, path in alike for record in load([path])), None) for alike in newest_first)
    return sorted({record.id: record for record in found if record}.values(), key=lambda record: record.created)


def _skim(path: Path) -> tuple[object, datetime] | None:
    """A record's question and date, cut out of the bytes that `add` wrote: parsing takes twenty times as long.

    None for a file laid out in any other way, which may be damaged, and so has to be parsed.
    """
    try:
        text = path.read_bytes()
        head = _HEAD.match(text)
        if not head or not text.endswith(b"}]}\n") or b"\0" in text:
            return None
        start = text.index(b'},"precision":', head.end())
        end = text.index(b',"voxelise_ms":', start)
        question = head["subject"], text[start:end], *_ENGINE.findall(text, end)
        return question, datetime.fromisoformat(head["created"].decode())
    except (OSError, ValueError):
        return None


def _parse(kind: type[Stored], path: Path) -> Stored:
    text = path.read_bytes()
    try:
        record = kind.model_validate_json(text)
    except ValidationError:
        content = json.loads(text)
        _refuse_newer(path, content.get("format_version") if isinstance(content, dict) else None)
        raise
    _refuse_newer(path, record.format_version)
    return record


def _refuse_newer(path: Path, version: object) -> None:
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{path} has result format {version}, and this release reads up to {FORMAT_VERSION}; upgrade sparsebench"
        )
