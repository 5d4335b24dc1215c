"""A user's own model: where its code is, and how it is imported."""

from __future__ import annotations

import re
import sys
from importlib.machinery import PathFinder
from pathlib import Path

from sparsebench.common.errors import InputError
from sparsebench.common.specs import ModelSpec
from sparsebench.config.yaml_files import Yaml

REFERENCE = re.compile(r"(?P<source>.+\.py|\w+(\.\w+)*):(?P<name>\w+(\.\w+)*)")
FORMS = "FILE.py:NAME or package.module:NAME"

# For a model that is tried without a workload.
QUICK_TRY: Yaml = {
    "voxels": {"size": 0.1, "features": ["x", "y", "z", "intensity"], "pooling": "first", "origin": "lowest"},
    "input": {"simulate": "street64"},
}


def is_model(name: str) -> bool:
    return REFERENCE.fullmatch(name) is not None


def parts_of(model: str) -> tuple[str, str]:
    """The file or module, and the name in it."""
    found = REFERENCE.fullmatch(model)
    if found is None:
        raise InputError(f"model: {model!r} must be {FORMS}, where NAME is a class or function that returns the module")
    return found["source"], found["name"]


def name_for(model: str) -> str:
    """Of a workload that has none of its own."""
    source = parts_of(model)[0]
    return Path(source).stem if source.endswith(".py") else source.rpartition(".")[2]


def anchored(content: Yaml, beside: Path) -> Yaml:
    """With its model's file and its source folders as absolute paths."""
    changes: Yaml = {}
    if isinstance(model := content.get("model"), str) and is_model(model):
        source, name = parts_of(model)
        changes["model"] = f"{_found(source, beside, 'model')}:{name}" if source.endswith(".py") else model
    if isinstance(sources := content.get("sources"), str | list):
        listed = [sources] if isinstance(sources, str) else sources
        changes["sources"] = [str(_found(str(folder), beside, "sources")) for folder in listed]
    return {**content, **changes}


def _found(typed: str, beside: Path, key: str) -> Path:
    """From the working directory, as other paths are, or else from the folder of the file that names it."""
    path = Path(typed).expanduser()
    here, there = (Path(base, path).absolute() for base in (Path(), beside))
    if here.is_file() and there.is_file() and not here.samefile(there):
        raise InputError(f"{key}: {typed} could be {here} or {there}; write the whole path")
    return (there if there.exists() and not here.exists() else here).resolve()


def model_spec(model: str, sources: list[str], written_for: str | None) -> ModelSpec:
    """Nothing is imported."""
    source, name = parts_of(model)
    folders = list(map(Path, sources))
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"sources: there is no folder {folder}")
    module, homes = _file_as_module(Path(source), folders) if source.endswith(".py") else (source, _homes(source))
    if (top := module.partition(".")[0]) in sys.stdlib_module_names:
        raise InputError(f"model: {source} would be imported as {top}, which is a module of Python's own; rename it")
    paths = list(dict.fromkeys(map(str, [*homes, *folders] if source.endswith(".py") else [*folders, *homes])))
    return ModelSpec(module, name, paths, written_for=written_for, directory=str(Path.cwd()))


def _file_as_module(file: Path, folders: list[Path]) -> tuple[str, list[Path]]:
    """A file in a package is imported as part of it."""
    if not file.is_file():
        raise InputError(f"model: there is no file {file}")
    if "." in file.stem:
        raise InputError(f"model: Python cannot import {file.name}, which has a dot in its name; rename it")
    root = file.parent
    while (root / "__init__.py").is_file():
        root = root.parent
    if root == file.parent:  # a package need not have an __init__.py
        root = next((folder for folder in folders if folder in file.parents), root)
    names = file.relative_to(root).with_suffix("").parts
    return ".".join(names).removesuffix(".__init__"), [root]


def _homes(module: str) -> list[Path]:
    """Where the user's own `import` would find it, unless that is among the driver's packages, which stay its own."""
    entries = [Path.cwd(), *(Path(entry) for entry in sys.path if entry and "-packages" not in entry)]
    return [entry for entry in entries if PathFinder.find_spec(module.partition(".")[0], [str(entry)])][:1]
