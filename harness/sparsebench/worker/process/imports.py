"""The code that this process has really loaded, beside Python's own and the staged copy of ours."""

from __future__ import annotations

import os
import re
import sys
import sysconfig
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, Iterator

from sparsebench.common.specs import NetworkSpec

STAGED = Path(__file__).parents[3]
WRITING = os.O_WRONLY | os.O_RDWR


class Imports:
    def __init__(self) -> None:
        self._at_start = self._packages([])
        self._executed: list[str] = []
        self._data: set[str] = set()
        execute = SourceFileLoader.exec_module

        def noting(loader: SourceFileLoader, module: ModuleType) -> None:
            """A module that is loaded by its path need not enter sys.modules."""
            self._executed.append(loader.path)
            execute(loader, module)

        SourceFileLoader.exec_module = noting  # type: ignore[assignment]

    @contextmanager
    def noting_data(self, network: NetworkSpec) -> Iterator[None]:
        """While a user's model is built, the files that it reads count as its code: its configuration, its weights."""
        if network.model is None:
            yield
            return
        not_its_own = (sys.prefix, sys.base_prefix, str(Path.cwd()), "/proc", "/sys", "/dev", "/etc", "/usr")
        listening = True

        def note(event: str, arguments: tuple[Any, ...]) -> None:
            if listening and event == "open" and isinstance(arguments[0], str) and not arguments[2] & WRITING:
                path = Path(arguments[0]).absolute()
                skipped = str(path).startswith(tuple(f"{folder}/" for folder in not_its_own))
                if not skipped and path.suffix not in (".py", ".pyc") and "-packages/" not in str(path):
                    opened.add(path)

        opened: set[Path] = set()
        sys.addaudithook(note)
        try:
            yield
        finally:
            listening = False  # a hook cannot be removed
            self._data |= {str(path) for path in opened if path.is_file()}

    def everything(self) -> list[str]:
        """Packages, single modules and shared libraries."""
        libraries = re.findall(r" (/.*\.so[.\d]*)$", Path("/proc/self/maps").read_text(errors="replace"), re.M)
        return sorted(self._packages([*self._executed, *libraries]) | self._data)

    def by_plugins(self) -> list[str]:
        """The packages and single modules that came after torch and numpy."""
        return sorted(self._packages(self._executed) - self._at_start | self._data)

    def _packages(self, others: list[str]) -> set[str]:
        """A package stands for all files in it, so the list does not depend on which of them a pass needed."""
        named = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
        files = {file for file in [*named, *others] if isinstance(file, str) and file.startswith("/")}
        standard = re.escape(sysconfig.get_paths()["stdlib"])
        known = re.compile(rf"{re.escape(str(STAGED))}/|{standard}/(?!(site|dist)-packages/)")
        roots: list[str] = []
        for path in sorted({re.sub(r"__init__\.py$", "", file) for file in files if not known.match(file)}):
            if not (roots and roots[-1].endswith("/") and path.startswith(roots[-1])):
                roots.append(path)
        return {root.rstrip("/") for root in roots}
