"""Reading YAML files and following `extends`."""

from __future__ import annotations

import ast
import difflib
import os
import re
import reprlib
from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from typing import Any

import yaml

from sparsebench.cache.locations import parse_python, yaml_files
from sparsebench.common.errors import InputError
from sparsebench.config.yaml_text import MAX_BYTES, parse_yaml

Yaml = dict[str, Any]  # a file's or a section's keys, which no model has checked yet
Chain = list[tuple[Path, Yaml]]  # files and their contents, from the most basic


def read_yaml(path: Path) -> Yaml:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise InputError(f"{path}: a configuration file may have at most {MAX_BYTES:,} bytes")
        data = parse_yaml(_carried(path) if path.suffix == ".py" else text)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        raise InputError(_explained(error, path, text)) from None
    except (yaml.YAMLError, UnicodeError):
        raise InputError(f"{path}: this is not plain UTF-8 text; save it as UTF-8") from None
    if not isinstance(data, dict):
        found = "nothing" if data is None else reprlib.repr(data)
        raise InputError(f"{path}: expected lines of `key: value`, found {found}")
    return data


def _explained(error: yaml.MarkedYAMLError, path: Path, text: bytes) -> str:
    where = f"{path}, line {error.problem_mark.line + 1}" if error.problem_mark else path
    message = f"{where}: {', '.join(filter(None, [error.context, error.problem]))}"
    if "\N{NO-BREAK SPACE}".encode() in text:
        message += "; the file holds no-break spaces, which YAML does not take for spaces"
    if re.search(rb"^ *\t", text, re.MULTILINE):
        message += "; the file is indented with tabs, and YAML takes only spaces"
    return message


def _carried(path: Path) -> str:
    """The WORKLOAD text of a backbone's file, on its own lines, found without running the file."""
    for node in parse_python(path).body:
        match node:
            case ast.Assign([ast.Name("WORKLOAD")], ast.Constant(str(text))):
                return "\n" * (node.lineno - 1) + text
    raise InputError(f"{path}: WORKLOAD must be a plain string of YAML")


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    names = list(known)
    close = difflib.get_close_matches(name.lower(), names, n=1)
    guess = f" Did you mean {close[0]}?" if close else ""
    return InputError(f"unknown {kind} {name[:200]!r}.{guess} Choose from: {', '.join(names)}")


def merged(base: Yaml, override: Yaml) -> Yaml:
    """Sections merge key by key; anything else is replaced."""
    both = {**base, **override}
    for key, value in override.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            both[key] = merged(base[key], value)
    return both


def is_path(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def _locate(kind: str, files: dict[str, list[Path]], name: str, beside: Path, skip: tuple[Path, ...]) -> Path:
    """The file for a name, or for a path to a YAML file."""
    if is_path(name):
        # pathlib would raise RuntimeError for an unknown ~user, and for links that loop.
        return Path(os.path.realpath(beside / os.path.expanduser(name)))  # noqa: PTH111
    if name not in files:
        raise unknown(kind, name, files)
    return next((path for path in files[name] if path not in skip), files[name][0])


def lineage(
    kind: str, folder: str, name: str, beside: Path = Path(), files: dict[str, list[Path]] | None = None
) -> Chain:
    """A definition's files and their contents, from the most basic to the named one.

    A user's file that is named like one of ours extends it, unless it says what else it extends.
    `files` is the folder's `yaml_files`, for a caller that has them already.
    """
    files = files or yaml_files(folder)
    chain: dict[Path, Yaml] = {}
    parent: object = name
    while parent is not None:
        path = _locate(kind, files, str(parent), beside, tuple(chain))
        if path in chain:
            raise InputError(f"{path}: extends: this file ends up extending itself")
        chain[path] = read_yaml(path)
        shadows = path in files.get(path.stem, [])[:-1]
        parent, beside = chain[path].pop("extends", path.stem if shadows else None), path.parent
    return list(chain.items())[::-1]


def flattened(chain: Chain) -> Yaml:
    return reduce(merged, (content for _, content in chain), {})
