"""Our code and the plug-ins: their hashes, and the staged copy that workers run."""

from __future__ import annotations

import ast
import functools
import importlib.util
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path

from sparsebench.cache import entries
from sparsebench.cache.digests import bytes_digest, digest
from sparsebench.cache.locations import BUNDLED, PACKAGE, parse_python, search_path
from sparsebench.common.errors import InputError
from sparsebench.common.specs import PLUGIN_PACKAGE

WORKER_SIDE = ("__init__.py", "common", "worker")
STATION_SIDE = ("__init__.py", "common", "station")
OUR_NAME = re.compile(rb"\bsparsebench(?=\.(?:common|worker)\b| import (?:common|worker)\b)")
PRESENTATION = ("bundled", "cli", "report")  # nothing in these can change a measurement


def _python_files(path: Path) -> list[Path]:
    return sorted(path.rglob("*.py")) if path.is_dir() else [path] if path.suffix == ".py" else []


@functools.cache
def _content(file: Path) -> bytes:
    """Read once, so that what a process stages is what it hashed, even if the file is edited meanwhile."""
    return file.read_bytes()


def forget() -> None:
    """For a process that lives on, such as a notebook's, while plug-ins are edited or the directory changes."""
    _content.cache_clear()
    plugin_files.cache_clear()


def _digest(files: dict[str, Path]) -> str:
    return digest({name: bytes_digest(_content(file)) for name, file in files.items()})


def _package_files(parts: Iterable[str]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for part in parts:
        if not (PACKAGE / part).exists():  # or moving a folder would silently stop it from invalidating the cache
            raise FileNotFoundError(f"sparsebench has no {part}")
        files |= {f"sparsebench/{file.relative_to(PACKAGE)}": file for file in _python_files(PACKAGE / part)}
    return files


@functools.cache
def code_digest(*parts: str) -> str:
    """Of these files and folders of the package; without any, of all that a measurement depends on."""
    return _digest(_package_files(parts or [path.name for path in PACKAGE.iterdir() if path.name not in PRESENTATION]))


def _find_plugin(folder: str, name: str) -> Path | None:
    for directory in search_path(folder):
        if (directory / name / "__init__.py").is_file():
            return directory / name
        if (directory / f"{name}.py").is_file():
            return directory / f"{name}.py"
    return None


@functools.cache
def plugin_files(folder: str, name: str) -> dict[str, Path]:
    """A plug-in's files and those of the plug-ins beside it that it imports, by their staged paths."""
    if _find_plugin(folder, name) is None:
        raise InputError(f"there is no {folder}/{name}.py, here or among sparsebench's own")
    files: dict[str, Path] = {}
    wanted = [name]
    for plugin in wanted:
        root = _find_plugin(folder, plugin)
        for file in _python_files(root) if root else []:
            inside = file.relative_to(root.parent if root else file)
            files[f"{folder}/{inside.as_posix()}"] = file
            wanted += [other for other in _sibling_imports(file, len(inside.parts)) if other not in wanted]
    return files


def _sibling_imports(file: Path, depth: int) -> list[str]:
    imports = [
        node for node in ast.walk(parse_python(file)) if isinstance(node, ast.ImportFrom) and node.level == depth
    ]
    return sorted({(node.module or alias.name).split(".")[0] for node in imports for alias in node.names})


def plugin_digest(folder: str, name: str) -> str:
    return _digest(plugin_files(folder, name))


def backbone_digest(plugin: tuple[str, str] | None) -> str | None:
    """A user's own model has none. What it imports is hashed once a worker has loaded it."""
    return plugin and plugin_digest(*plugin)


def stage(*plugins: tuple[str, str] | None) -> Path:
    """Copy the worker side and these (folder, name) plug-ins to a directory that holds none of the driver's code.

    All our backbones go along, so that they share one directory, and what an engine compiles beside its adapter.
    """
    plugged = {file.relative_to(BUNDLED).as_posix(): file for file in _python_files(BUNDLED / "workloads")}
    plugged |= {name: file for one in plugins if one for name, file in plugin_files(*one).items()}
    files = _package_files(WORKER_SIDE) | {f"{PLUGIN_PACKAGE}/{name}": file for name, file in plugged.items()}
    contents = {name: _content(file) for name, file in files.items()}
    return entries.ensure("code", _digest(files), functools.partial(_write, contents))


def stage_runtime(*plugins: tuple[str, str] | None) -> Path:
    """What a deployed package needs of the worker side, with these plug-ins, as a package named like its folder.

    The name holds the code's hash, so packages with other code, and sparsebench itself, can share a process.
    """
    files = _package_files(("common", "worker"))
    files = {name: file for name, file in files.items() if not name.startswith("sparsebench/worker/process/")}
    files |= {
        f"sparsebench/plugins/{name}": file for one in plugins if one for name, file in plugin_files(*one).items()
    }
    key = digest(_digest(files), code_digest("cache"))
    package, contents = f"_runtime_{key}", {}
    for name, file in files.items():
        renamed = OUR_NAME.sub(package.encode(), _content(file))
        contents[name.replace("sparsebench", package, 1)] = renamed.replace(
            PLUGIN_PACKAGE.encode(), f"{package}.plugins".encode()
        )
    return entries.ensure("code", key, functools.partial(_write, contents)) / package


def _write(contents: dict[str, bytes], folder: Path) -> None:
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def stage_sources(folders: list[str], used: list[str]) -> Path:
    """For another machine: what a model has read from its source folders, each of them under its number."""
    files = {}
    for path in map(Path, used):
        number, folder = next((i, one) for i, one in enumerate(folders) if path.is_relative_to(one))
        for file in [*_python_files(path), *path.rglob("*.so")] if path.is_dir() else [path]:
            files[f"{number}/{file.relative_to(folder)}"] = file
    contents = {f"{number}/.folder": b"." for number in range(len(folders))}  # so that an empty one is shipped too
    contents |= {name: _content(file) for name, file in files.items()}
    return entries.ensure("code", digest(_digest(files), len(folders)), functools.partial(_write, contents))


def stage_station() -> Path:
    """The station's side as an archive that Python imports from, with NVML's bindings, which are one plain file."""
    nvml = importlib.util.find_spec("pynvml")
    assert nvml is not None and nvml.origin is not None
    files = _package_files(STATION_SIDE) | {"pynvml.py": Path(nvml.origin)}

    def archive(folder: Path) -> None:
        with zipfile.ZipFile(folder / "station.zip", "w") as output:
            for name, file in files.items():
                output.writestr(zipfile.ZipInfo(name), _content(file), zipfile.ZIP_DEFLATED)  # with no date

    return entries.ensure("code", _digest(files), archive) / "station.zip"
