"""Our code and the plug-ins: their hashes, and the staged copy that workers run."""

from __future__ import annotations

import ast
import functools
import importlib.util
import shutil
import zipfile
from pathlib import Path

from filelock import FileLock

from sparsebench.common.errors import InputError
from sparsebench.common.files import whole_file
from sparsebench.common.task import PLUGIN_PACKAGE
from sparsebench.config.yaml_files import parse_python
from sparsebench.digests import digest, file_digest
from sparsebench.locations import BUNDLED, PACKAGE, cache_dir, search_path

WORKER_SIDE = ("__init__.py", "common", "worker")
STATION_SIDE = ("__init__.py", "terminal.py", "common", "station")
PRESENTATION = ("bundled", "cli", "report", "export.py", "formatting.py")  # nothing in these can change a measurement


def _python_files(path: Path) -> list[Path]:
    return sorted(path.rglob("*.py")) if path.is_dir() else [path] if path.suffix == ".py" else []


@functools.cache
def code_digest(*parts: str) -> str:
    """Of these files and folders of the package; without any, of all that a measurement depends on."""
    roots = [PACKAGE / part for part in parts] or [p for p in sorted(PACKAGE.iterdir()) if p.name not in PRESENTATION]
    return digest([(file.relative_to(PACKAGE), file_digest(file)) for root in roots for file in _python_files(root)])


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
    return digest({staged: file_digest(file) for staged, file in plugin_files(folder, name).items()})


def _package_files(parts: tuple[str, ...]) -> dict[str, Path]:
    return {
        f"sparsebench/{file.relative_to(PACKAGE)}": file for part in parts for file in _python_files(PACKAGE / part)
    }


def stage(*plugins: tuple[str, str]) -> Path:
    """Copy the worker side and these (folder, name) plug-ins to a directory that holds none of the driver's code.

    All our backbones go along, so that they share one directory, and what an engine compiles beside its adapter.
    """
    plugged = {file.relative_to(BUNDLED).as_posix(): file for file in _python_files(BUNDLED / "workloads")}
    plugged |= {name: file for one in plugins for name, file in plugin_files(*one).items()}
    contents = {name: file_digest(file) for name, file in plugged.items()}
    directory = cache_dir() / "code" / digest(code_digest(*WORKER_SIDE), contents)
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(directory.with_suffix(".lock")):
        if not (directory / "complete").exists():
            files = _package_files(WORKER_SIDE) | {f"{PLUGIN_PACKAGE}/{name}": file for name, file in plugged.items()}
            for name, file in files.items():
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, directory / name)
            (directory / "complete").touch()
    return directory


def stage_station() -> Path:
    """The station's side as an archive that Python imports from, with NVML's bindings, which are one plain file."""
    nvml = importlib.util.find_spec("pynvml")
    assert nvml is not None and nvml.origin is not None
    files = _package_files(STATION_SIDE) | {"pynvml.py": Path(nvml.origin)}
    path = cache_dir() / "code" / f"station-{digest(code_digest(*STATION_SIDE), file_digest(Path(nvml.origin)))}.zip"
    if not path.exists():
        with whole_file(path) as output, zipfile.ZipFile(output, "w") as archive:
            for name, file in files.items():
                archive.writestr(zipfile.ZipInfo(name), file.read_bytes(), zipfile.ZIP_DEFLATED)  # with no date
    return path
