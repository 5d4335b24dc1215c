"""The results folder: records are only ever added, so folders merge by copying."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from sparsebench import terminal
from sparsebench.common.errors import InputError
from sparsebench.common.files import whole_file
from sparsebench.locations import RESULTS
from sparsebench.records import FORMAT_VERSION, Record


def _folder(target: str, workload: str) -> Path:
    return RESULTS.joinpath(*(re.sub(r"[^\w@+-]", "_", name)[:80] for name in (target, workload)))


def add(record: Record) -> Path:
    path = _folder(record.target, record.workload.name) / f"{record.identity}-{record.id}.json"
    with whole_file(path, replace=False) as file:
        file.write(record.model_dump_json().encode() + b"\n")
    return path


def latest(target: str, workload: str, identity: str) -> Record | None:
    found = load(_folder(target, workload).glob(f"{identity}-*.json"))
    return found[-1] if found else None


def record_paths(root: Path = RESULTS) -> list[Path]:
    return sorted(root.rglob("[!.]*.json")) if root.is_dir() else [root] if root.exists() else []


def own_paths(root: Path = RESULTS) -> list[Path]:
    """The records in `root`, without the published example, unless that is what `root` names."""
    example = set(record_paths(root / "example")) if root.resolve() == RESULTS.resolve() else set()
    paths = [path for path in record_paths(root) if path not in example]
    if not paths:
        hint = f", and --results {root / 'example'} reads the published ones" if example else ""
        raise InputError(f"there are no results in {root}; `sparsebench run` makes some{hint}")
    return paths


def load_all(root: Path = RESULTS) -> list[Record]:
    records = load(record_paths(root))
    if not records:
        raise InputError(f"there are no results in {root}; `sparsebench run` makes some")
    return records


def load(paths: Iterable[Path]) -> list[Record]:
    """Oldest first. A damaged record is named and skipped, and a copied one counts once."""
    records = {}
    for path in paths:
        try:
            record = _parse(path)
        except (OSError, ValueError) as error:
            cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
            terminal.warn(f"skipping the damaged record {path}: {cause}")
        else:
            records[record.id] = record
    return sorted(records.values(), key=lambda record: record.created)


def _parse(path: Path) -> Record:
    text = path.read_bytes()
    try:
        record = Record.model_validate_json(text)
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
