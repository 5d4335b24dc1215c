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
from sparsebench.common.records import FORMAT_VERSION, Case, Record
from sparsebench.results.analysis.newest import current, oldest_first
from sparsebench.results.evaluations import Evaluation
from sparsebench.results.heads import RecordHead
from sparsebench.results.tiled_records import AnyRecord, TiledRecord

Stored = TypeVar("Stored", bound=AnyRecord | RecordHead | Evaluation)
SUFFIXES = {Record: ".json", TiledRecord: ".jsonl"}
EVALUATION_SUFFIX = ".eval"
_reader: Callable[[type], TypeAdapter[Any]] = functools.cache(TypeAdapter)


class _Format(BaseModel):
    format_version: int


def folder(target: str, workload: str) -> Path:
    return RESULTS.joinpath(*(re.sub(r"[^\w@+-]", "_", name)[:80] for name in (target, workload)))


def add(record: AnyRecord | Evaluation) -> Path:
    suffix = EVALUATION_SUFFIX if isinstance(record, Evaluation) else SUFFIXES[type(record)]
    path = folder(record.target, record.workload.name) / f"{record.identity}-{record.id}{suffix}"
    with whole_file(path, replace=False) as file:
        file.write(record.to_json())
    return path


def record_paths(root: Path = RESULTS) -> list[Path]:
    if root.is_dir():
        return _ending_in(root, *SUFFIXES.values())
    return [root] if root.exists() and root.suffix != EVALUATION_SUFFIX else []


def _ending_in(root: Path, *suffixes: str) -> list[Path]:
    files = _files(root, set()) if root.is_dir() else []
    return [path for path in files if path.suffix in suffixes and not path.name.startswith(".")]


def _files(directory: Path, visited: set[Path]) -> Iterator[Path]:
    """Unlike rglob, it follows links, and raises for a folder that it may not read: neither may hide a record."""
    visited.add(directory.resolve())
    for path in sorted(directory.iterdir()):
        if not path.is_dir():
            yield path
        elif path.resolve() not in visited:
            yield from _files(path, visited)


def _without_example(root: Path, paths: list[Path]) -> list[Path]:
    """The published example is not the user's data, unless that is what `root` names."""
    is_ours = root.resolve() == RESULTS.resolve() or (root / "example" / "suite.yaml").is_file()  # or a copy of it
    return [path for path in paths if not (is_ours and path.is_relative_to(root / "example"))]


def own_paths(root: Path = RESULTS, or_evaluations: bool = False) -> list[Path]:
    """The user's records in `root`. There must be some, unless evaluations will do and there are those."""
    every = record_paths(root)
    paths = _without_example(root, every)
    if paths or (or_evaluations and evaluation_paths(root)):
        return paths
    if evaluation_paths(root):
        raise InputError(f"{root} holds evaluations, but no timings; `sparsebench run` makes some")
    hint = f", and --results {root / 'example'} reads the published ones" if every else ""
    raise InputError(f"there are no results in {root}; `sparsebench run` makes some{hint}")


def evaluation_paths(root: Path = RESULTS) -> list[Path]:
    return _without_example(root, _ending_in(root, EVALUATION_SUFFIX))


def load_evaluations(root: Path = RESULTS) -> list[Evaluation]:
    """Oldest first, with a warning for each that is damaged. A copied one counts once."""
    found = {}
    for path in evaluation_paths(root):
        try:
            evaluation = _parse(Evaluation, path)
            found[evaluation.id] = evaluation
        except (OSError, ValueError) as error:
            terminal.warn(f"skipping {_damage(path, error)}")
    return oldest_first(found.values())


def _damage(path: Path, error: Exception) -> str:
    return f"the damaged record {path}: {error.errors()[0]['msg'] if isinstance(error, ValidationError) else error}"


def load_all(root: Path = RESULTS) -> list[AnyRecord]:
    return unless_all_damaged(load(own_paths(root)), root)


def unless_all_damaged(records: list[AnyRecord], root: Path) -> list[AnyRecord]:
    if not records:
        raise InputError(f"every record in {root} is damaged; `sparsebench run` makes new ones")
    return records


def load(paths: Iterable[Path]) -> list[AnyRecord]:
    """As `read`, with a warning for each damaged record."""
    records, damage = read(paths)
    for line in damage:
        terminal.warn(f"skipping {line}")
    return records


def load_kind(kind: type[AnyRecord], root: Path) -> list[AnyRecord]:
    return load(path for path in record_paths(root) if _kind(path) is kind)


def read(paths: Iterable[Path]) -> tuple[list[AnyRecord], list[str]]:
    """The records, oldest first, and a line for each file that holds none. A copied record counts once."""
    records: dict[str, AnyRecord] = {}
    damage = []
    for path in paths:
        try:
            record = _parse(_kind(path), path)
            _check_figures(record)
            if records.setdefault(record.id, record).cases != record.cases:
                raise ValueError(f"another file holds the record {record.id} with other results")
        except (OSError, ValueError) as error:
            damage.append(_damage(path, error))
    return oldest_first(records.values()), damage


def load_current(root: Path = RESULTS) -> list[AnyRecord]:
    """The records that no newer one supersedes. Of other records of frames, only the heads are read."""
    heads: dict[Path, RecordHead] = {}
    records: list[AnyRecord] = []
    for path in own_paths(root):
        try:
            heads[path] = _parse(RecordHead, path)
        except (OSError, ValueError):  # it is tiled, or damaged
            records += load([path])
    while True:
        wanted = {head.id for head in current(heads.values())} - {record.id for record in records}
        if not wanted:
            return unless_all_damaged(current(records), root)
        for path in [path for path, head in heads.items() if head.id in wanted]:
            if whole := load([path]):
                records += whole
            else:  # damaged further in, so what it superseded counts again
                del heads[path]


def _kind(path: Path) -> type[AnyRecord]:
    return TiledRecord if path.suffix == SUFFIXES[TiledRecord] else Record


def _parse(kind: type[Stored], path: Path) -> Stored:
    text = path.read_bytes()
    try:
        record = _reader(kind).validate_json(text)
    except ValidationError:
        _refuse_newer(path, _Format.model_validate_json(text).format_version)
        raise
    _refuse_newer(path, record.format_version)
    return record


def _check_figures(record: AnyRecord) -> None:
    if not record.cases or not (record.input.frames if isinstance(record, Record) else record.map.points):
        raise ValueError("it has no cases or no input")
    for case in record.cases:
        if isinstance(case, Case):
            times = [min(process.latency_ms, default=0) for process in case.processes]
        else:
            times = [case.seconds.get("network", 0), sum(case.seconds.values())]
            if case.status == "ok" and not (case.memory and case.parity and case.voxels and case.checked_voxels):
                raise ValueError(f"{case.engine} is ok, but its memory or its checks are missing")
        if case.status == "ok" and min(times, default=0) <= 0:
            raise ValueError(f"{case.engine} is ok, but its timings are missing")


def _refuse_newer(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has result format {version}, and this release reads up to {FORMAT_VERSION}; upgrade sparsebench"
        )
