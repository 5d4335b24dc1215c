"""The Pythons of this machine that an environment can be built on."""

from __future__ import annotations

import functools
import json
import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

DESCRIBE = "import json, sys; print(json.dumps([sys.executable, sys.base_prefix, sys.version_info[:2]]))"


@dataclass(frozen=True)
class Python:
    executable: str
    prefix: str
    version: tuple[int, int]

    @property
    def release(self) -> str:
        return f"{self.version[0]}.{self.version[1]}"

    @property
    def key(self) -> tuple[object, ...]:
        """What was built on one Python serves another with the same key."""
        return self.prefix, self.version, platform.machine()


DRIVER = Python(sys.executable, sys.base_prefix, sys.version_info[:2])


def find_python(releases: list[str], ours: list[Path]) -> Python | None:
    """The driver's if it is of one of these releases. `ours` come before PATH, which differs from shell to shell."""
    if DRIVER.release in releases:
        return DRIVER
    found = map(_described, [*ours, *_on_path(releases)])
    return next((python for python in found if python and python.release in releases), None)


def _on_path(releases: list[str]) -> Iterator[Path]:
    for release in releases:
        for folder in os.get_exec_path():
            if os.access(path := Path(folder, f"python{release}"), os.X_OK):
                yield path


@functools.cache
def _described(path: Path) -> Python | None:
    """None if it does not run, as with pyenv's shim for a release that is not selected."""
    try:
        said = subprocess.run(
            [path, "-I", "-c", DESCRIBE], stdin=subprocess.DEVNULL, capture_output=True, timeout=60, check=True
        )
        executable, prefix, (major, minor) = json.loads(said.stdout)
    except (OSError, subprocess.SubprocessError, ValueError):
        return None
    return Python(executable, prefix, (major, minor))
