"""The results folder: records are only ever added, so folders merge by copying."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from sparsebench.cache.locations import RESULTS
from sparsebench.common import terminal
from sparsebench.common.errors import InputError
from sparsebench.common.files import whole_file
from sparsebench.common.records import FORMAT_VERSION, Record
from sparsebench.results.analysis.newest import current, oldest_first
from sparsebench.results.heads import RecordHead
from sparsebench.results.tiled_records import TiledRecord

Stored = TypeVar("Stored", Record, TiledRecord, RecordHead)
FRAMES, TILED = ".json", ".jsonl"  # a map's record is one line too, which readers of latencies pass over
SUFFIXES = {Record: FRAMES, TiledRecord: TILED}
_reader: Callable[[type], TypeAdapter[Any]] = functools.cache(TypeAdapter)

Damage = dict[Path, str]
"""The files that hold no usable record, and why."""


class _Format(BaseModel):
    format_version: int


def folder(target: str, workload: str) -> Path:
    return RESULTS.joinpath(*(re.sub(r"[^\w@+-]", "_", name)[:80] for name in (target, workload)))


def add(record: Record | TiledRecord) -> Path:
    path = folder(record.target, record.workload.name) / f"{record.identity}-{record.id}{SUFFIXES[type(record)]}"
    with whole_file(path, replace=False) as file:
        file.write(record.to_json())
    return path


def record_paths(root: Path = RESULTS, suffixes: tuple[str, ...] = (FRAMES,)) -> list[Path]:
    if root.is_dir():
        return sorted(path for path in _files(root, set()) if path.suffix in suffixes and not path.name.startswith("."))
    return [root] if root.exists() else []


def _files(directory: Path, visited: set[Path]) -> Iterator[Path]:
    """Unlike rglob, it follows links, and raises for a folder that it may not read: neither may hide a record."""
    visited.add(directory.resolve())
    for path in sorted(directory.iterdir()):
        if not path.is_dir():
            yield path
        elif path.resolve() not in visited:
            yield from _files(path, visited)


def own_paths(root: Path = RESULTS, suffixes: tuple[str, ...] = (FRAMES,)) -> list[Path]:
    """The records in `root`, without the published example, unless that is what `root` names."""
    is_ours = root.resolve() == RESULTS.resolve() or (root / "example" / "suite.yaml").is_file()  # or a copy of it
    example = set(record_paths(root / "example", suffixes)) if is_ours else set()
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
    """As `read`, with a warning for each damaged record."""
    records, damage = read(kind, paths)
    for line in described(damage):
        terminal.warn(f"skipping {line}")
    return records


def load_kind(kind: type[Record] | type[TiledRecord], root: Path) -> list[Record | TiledRecord]:
    return load_as(kind, record_paths(root, (SUFFIXES[kind],)))  # type: ignore[type-var]


def described(damage: Damage) -> list[str]:
    return [f"the damaged record {path}: {cause}" for path, cause in damage.items()]


def read(kind: type[Stored], paths: Iterable[Path]) -> tuple[list[Stored], Damage]:
    """Oldest first. A copied record counts once."""
    records: dict[str, Stored] = {}
    damage = {}
    for path in paths:
        try:
            record = _parse(kind, path)
        except ValidationError as error:
            damage[path] = error.errors()[0]["msg"]
        except (OSError, ValueError) as error:
            damage[path] = str(error)
        else:
            if records.setdefault(record.id, record).cases != record.cases:
                damage[path] = f"another file holds the record {record.id} with other results"
    return oldest_first(records.values()), damage


def load_current(paths: Iterable[Path]) -> list[Record]:
    """The records that no newer one supersedes. Of the others, only the heads are read."""
    heads = {path: head for path in paths for head in load_as(RecordHead, [path])}
    records: dict[Path, list[Record]] = {}
    while True:
        wanted = {head.id for head in current(heads.values())}
        unread = [path for path, head in heads.items() if head.id in wanted and path not in records]
        if not unread:
            return current(record for found in records.values() for record in found)
        for path in unread:
            records[path] = load([path])
            if not records[path]:  # damaged further in, so what it superseded counts again
                del heads[path]


def _parse(kind: type[Stored], path: Path) -> Stored:
    text = path.read_bytes()
    try:
        record = _reader(kind).validate_json(text)
    except ValidationError:
        _refuse_newer(path, _Format.model_validate_json(text).format_version)
        raise
    _refuse_newer(path, record.format_version)
    if isinstance(record, Record):
        _check_samples(record)
    return record


def _check_samples(record: Record) -> None:
    if not record.cases or not record.input.frames:
        raise ValueError("it has no cases or no frames")
    for case in record.cases:
        fastest = [min(process.latency_ms, default=0) for process in case.processes]
        if case.status == "ok" and min(fastest, default=0) <= 0:
            raise ValueError(f"{case.engine} is ok, but its timings are missing")


def _refuse_newer(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has result format {version}, and this release reads up to {FORMAT_VERSION}; upgrade sparsebench"
        )
