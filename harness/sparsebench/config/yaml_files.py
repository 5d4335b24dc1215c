"""Reading YAML files and following `extends`."""

from __future__ import annotations

import ast
import difflib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from sparsebench.common.errors import InputError
from sparsebench.locations import yaml_files

MAX_BYTES = 1_000_000


class TypedFloat(float):
    """A number that remembers how it was typed, because version 2.10 is not 2.1."""

    text: str


class _Loader(yaml.SafeLoader):
    def construct_typed_float(self, node: yaml.ScalarNode) -> TypedFloat:
        number = TypedFloat(self.construct_yaml_float(node))
        number.text = node.value
        return number

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value} is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_typed_float)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: a configuration file may have at most {MAX_BYTES:,} bytes")
        data = yaml.load(_carried(path) if path.suffix == ".py" else path.read_bytes(), _Loader)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        pasted = "\N{NO-BREAK SPACE}".encode() in path.read_bytes()
        hint = "; the file holds no-break spaces, which YAML does not take for spaces" * pasted
        raise InputError(f"{path}{line}: {error.problem}{hint}") from None
    except yaml.YAMLError:
        raise InputError(f"{path}: this is not UTF-8 text; save it as UTF-8") from None
    if not isinstance(data, dict):
        raise InputError(
            f"{path}: expected lines of `key: value`, found {'nothing' if data is None else repr(data)[:60]}"
        )
    return data


def parse_python(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes())
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}") from None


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
    return InputError(f"unknown {kind} {name!r}.{guess} Choose from: {', '.join(names)}")


def merged(base: dict[str, Any], override: dict[str, Any]) -> dict[str, Any]:
    """Sections merge key by key; anything else is replaced."""
    sections = {
        k: merged(base[k], v) for k, v in override.items() if isinstance(v, dict) and isinstance(base.get(k), dict)
    }
    return {**base, **override, **sections}


def is_path(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def _locate(kind: str, files: dict[str, list[Path]], name: str, beside: Path, skip: tuple[Path, ...]) -> Path:
    """The file for a name, or for a path to a YAML file."""
    if is_path(name):
        return (beside / Path(name).expanduser()).resolve()
    if name not in files:
        raise unknown(kind, name, files)
    return next((path for path in files[name] if path not in skip), files[name][0])


def lineage(
    kind: str, folder: str, name: str, beside: Path = Path(), files: dict[str, list[Path]] | None = None
) -> list[tuple[Path, dict[str, Any]]]:
    """A definition's files and their contents, from the most basic to the named one.

    A user's file that is named like one of ours extends it, unless it says what else it extends.
    `files` is the folder's `yaml_files`, for a caller that has them already.
    """
    files = files or yaml_files(folder)
    chain: dict[Path, dict[str, Any]] = {}
    parent: Any = name
    while parent is not None:
        path = _locate(kind, files, str(parent), beside, tuple(chain))
        if path in chain:
            raise InputError(f"{path}: extends: this file ends up extending itself")
        chain[path] = read_yaml(path)
        shadows = path in files.get(path.stem, [])[:-1]
        parent, beside = chain[path].pop("extends", path.stem if shadows else None), path.parent
    return list(chain.items())[::-1]


def flattened(chain: list[tuple[Path, dict[str, Any]]]) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for _, content in chain:
        data = merged(data, content)
    return data
