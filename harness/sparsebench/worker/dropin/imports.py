"""A model's imports, kept apart from those of the process that runs it.

That process may hold the real engine, the same checkout bound to the real engine, or another model whose files have the
same names. So the look-alikes and the user's modules are in `sys.modules` only while the model's code runs.
"""

from __future__ import annotations

import importlib
import os
import pkgutil
import sys
import sysconfig
import threading
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, Iterable, Iterator, Mapping

from sparsebench.common.specs import PLUGIN_PACKAGE, ModelSpec
from sparsebench.worker.dropin.api import LOOK_ALIKES, NotCoveredName, api_of

SHARED = {"__main__", "numpy", "torch", __name__.partition(".")[0], PLUGIN_PACKAGE.partition(".")[0]}
ONE_AT_A_TIME = threading.RLock()  # sys.modules and torch's generators are the whole process's


class Imports:
    def __init__(self, spec: ModelSpec, stand_in: bool) -> None:
        """Without `stand_in`, the model gets its real engine."""
        self.spec = spec
        self.packages: dict[str, ModuleType] = {}  # the look-alikes that it has imported
        self._modules: dict[str, ModuleType] = {}
        self._files: dict[str, int | None] = {}
        self._engines = _Swap(LOOK_ALIKES if stand_in else ())
        self._folders = [str(Path(folder).absolute()) for folder in spec.folders]  # the directory will change
        self._own = _Swap(_names_in(self._folders))
        if stand_in:
            self._own.roots |= _importers(LOOK_ALIKES, sys.modules)

    @contextmanager
    def active(self) -> Iterator[None]:
        with ONE_AT_A_TIME:
            path = sys.path[:]
            sys.path[:] = [*self._folders, *path, *self.spec.packages]
            self._own.flip()
            self._flip_engines()
            try:
                yield
            finally:
                self._flip_engines()
                self._own.flip()
                sys.path[:] = path

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Within `active`: an adapter, and an engine's own late imports, get the real engine."""
        self._flip_engines()
        try:
            yield
        finally:
            self._flip_engines()

    @contextmanager
    def importing(self) -> Iterator[None]:
        """As `active`, in the user's directory. A package that imports a look-alike becomes the model's own."""
        importlib.invalidate_caches()
        with self.active(), _working_in(self.spec.directory):
            before = set(sys.modules)
            try:
                yield
            finally:
                if self._engines.roots:
                    new = {name: module for name, module in sys.modules.copy().items() if name not in before}
                    self._own.adopt(_importers([*LOOK_ALIKES, *self._own.roots], new, f"{__package__}."))
                for name, module in sys.modules.copy().items():
                    file = name.partition(".")[0] in self._own.roots and getattr(module, "__dict__", {}).get("__file__")
                    if isinstance(file, str):
                        self._files.setdefault(file, _changed_at(file))

    @property
    def edited(self) -> bool:
        """Whether any of the model's files has changed since it was imported."""
        return any(_changed_at(file) != then for file, then in self._files.items())

    def _flip_engines(self) -> None:
        if not self._engines.roots:
            return
        self._engines.flip()
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        else:
            sys.meta_path.insert(0, self)

    # The import system's finder and loader.

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package = name.partition(".")[0]
        if package not in LOOK_ALIKES:
            return None
        if package not in self.packages:
            self._modules.update(_modules_of(api_of(package).modules(self.spec)))
            self.packages[package] = self._modules[package]
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if name in self._modules else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._modules[spec.name]

    def exec_module(self, module: ModuleType) -> None:
        """It is complete already."""


def _changed_at(file: str) -> int | None:
    return Path(file).stat().st_mtime_ns if Path(file).exists() else None


@contextmanager
def _working_in(directory: str | None) -> Iterator[None]:
    """A worker's own directory is the cache, and a model may open its configuration by a relative path."""
    before = Path.cwd()
    if directory is None or not Path(directory).is_dir():  # on another machine
        directory = str(before)
    os.chdir(directory)
    try:
        yield
    finally:
        os.chdir(before)


class _LookAlike(ModuleType):
    def __getattr__(self, name: str) -> Any:
        raise NotCoveredName(f"{self.__name__}.{name}")


def _modules_of(attributes: Mapping[str, Mapping[str, Any]]) -> dict[str, ModuleType]:
    modules: dict[str, ModuleType] = {}
    for name in attributes:
        parts = name.split(".")
        for depth, part in enumerate(parts):
            parent, own = ".".join(parts[:depth]), ".".join(parts[: depth + 1])
            if own not in modules:
                modules[own] = _LookAlike(own)
                if parent:
                    setattr(modules[parent], part, modules[own])
    for name, module in modules.items():
        vars(module).update(attributes.get(name, {}))
    return modules


class _Swap:
    """Two sets of modules under the same top-level names, of which one is in `sys.modules`."""

    def __init__(self, roots: Iterable[str]) -> None:
        self.roots = set(roots)
        self._hidden: dict[str, ModuleType] = {}
        self._shown: list[str] = []
        self._count = -1  # of all modules after the last flip: while it holds, nothing was imported

    def adopt(self, roots: set[str]) -> None:
        self.roots, self._count = self.roots | roots, -1

    def flip(self) -> None:
        if len(sys.modules) != self._count:
            self._shown = [name for name in list(sys.modules) if name.partition(".")[0] in self.roots]
        taken = {name: sys.modules.pop(name) for name in self._shown if name in sys.modules}
        sys.modules.update(self._hidden)
        self._shown, self._hidden, self._count = list(self._hidden), taken, len(sys.modules)


def _names_in(folders: Iterable[str]) -> set[str]:
    """The top-level names that these folders would give to a fresh interpreter's imports."""
    names = set()
    for folder in folders:
        names |= {found.name for found in pkgutil.iter_modules([folder])}
        plain = {path.name for path in Path(folder).glob("*") if path.is_dir()}
        names |= {name for name in plain if not _found_elsewhere(name, folder)}
    standard = {found.name for found in pkgutil.iter_modules([sysconfig.get_paths()["stdlib"]])}
    return names - standard - SHARED - {*LOOK_ALIKES, *sys.builtin_module_names}


def _found_elsewhere(name: str, folder: str) -> bool:
    """A folder without __init__.py gives way to any installed package of its name."""
    found = importlib.machinery.PathFinder.find_spec(name, [folder, *sys.path])
    return found is None or found.origin is not None


def _importers(roots: Iterable[str], modules: Mapping[str, ModuleType], *prefixes: str) -> set[str]:
    """The packages among `modules` that hold a module or class of these, directly or through each other."""
    wanted = set(roots)
    if not any(root in sys.modules for root in wanted):
        return set()
    held: dict[str, set[str]] = {}
    for name, module in list(modules.items()):
        root = name.partition(".")[0]
        if root not in SHARED and root not in wanted:
            origins = set(map(_origin, list(getattr(module, "__dict__", {}).values())))
            ours = any(origin.startswith(prefixes) for origin in origins)
            held.setdefault(root, set()).update(wanted if ours else (one.partition(".")[0] for one in origins))
    found: set[str] = set()
    while more := {root for root, others in held.items() if root not in found and others & (wanted | found)}:
        found |= more
    return found


def _origin(value: object) -> str:
    """Without touching any other kind of object, which might be a lazy proxy."""
    if issubclass(type(value), ModuleType):
        return str(object.__getattribute__(value, "__dict__").get("__name__"))
    return str(vars(value).get("__module__")) if issubclass(type(value), type) else ""
