"""Runs in an engine's interpreter, and says what that holds, without importing any of it.

Its source is passed with -c, so it may use the standard library alone.
"""

from __future__ import annotations

import base64
import csv
import hashlib
import importlib.metadata
import json
import os
import platform
import re
import sys
import time
import zlib
from pathlib import Path
from typing import Iterator

CODE = re.compile(r".*\.(py|cu|cuh|so(\.[\d.]+)?)$")
LARGEST_READ_BYTES = 8_000_000  # a larger library that pip did not install is known by its size and date


class Installed:
    def __init__(self, with_files: bool) -> None:
        self.packages: dict[str, tuple[str, str]] = {}  # the version, and a hash of the list of files
        self.files: dict[str, tuple[str, str, float]] = {}  # the hash and size that pip noted, and when it did
        for package in importlib.metadata.distributions():
            about, listing = package.metadata, package.read_text("RECORD") or ""
            name = (about["Name"] or "").lower().replace("_", "-")
            self.packages.setdefault(name, (about["Version"] or "", f"{zlib.crc32(listing.encode()):08x}"))
            if not with_files:
                continue
            rows, base = [row for row in csv.reader(listing.splitlines()) if len(row) == 3], package.locate_file("")
            own = [Path(f"{base}/{row[0]}") for row in rows if row[0].endswith(".dist-info/RECORD")]
            installed_s = max((path.stat().st_mtime for path in own if path.exists()), default=0.0)
            self.files.update({f"{base}/{file}": (noted, size, installed_s) for file, noted, size in rows})

    def file_hash(self, path: str, status: os.stat_result) -> str:
        """pip's own note stands for a file that was not touched since, which spares reading all of torch."""
        noted, size, installed_s = self.files.get(path, ("", "", 0.0))
        if noted and size == str(status.st_size) and status.st_mtime <= installed_s:
            return noted
        if status.st_size > LARGEST_READ_BYTES:
            return f"{status.st_size} {status.st_mtime_ns}"
        content = hashlib.sha256(Path(path).read_bytes()).digest()
        return "sha256=" + base64.urlsafe_b64encode(content).decode().rstrip("=")


def code_files(path: str) -> Iterator[str]:
    if not Path(path).is_dir():
        yield path
    for folder, inner, names in os.walk(path):
        inner[:] = sorted(name for name in inner if name.isidentifier() and name not in ("__pycache__", "include"))
        yield from (f"{folder}/{name}" for name in sorted(names) if CODE.match(name))


def locate(name: str) -> Path:
    """As an import would find it. Joining an absolute path gives that path."""
    wanted = Path(name).expanduser()
    return next((Path(entry, wanted) for entry in sys.path if entry and Path(entry, wanted).exists()), wanted)


def name_of(path: Path) -> str:
    """The same wherever the environment lies, and without the user's name."""
    names = [str(path.relative_to(entry)) for entry in sys.path if entry and Path(entry) in path.parents]
    if Path.home() in path.parents:
        names.append(f"~/{path.relative_to(Path.home())}")
    return next((name for name in names if locate(name) == path), str(path))


def main(mark: str, code: list[str], since_s: float | None, boot_id: str) -> None:
    installed, hashes, changed = Installed(with_files=bool(code)), {}, []
    for given in code:
        root, files = locate(given), []
        for path in code_files(str(root)):
            if not os.access(path, os.R_OK):
                continue
            status = os.stat(path)  # noqa: PTH116  (a Path for each of torch's files would double the time)
            files.append((path[len(str(root)) :], installed.file_hash(path, status)))
            generated = ".so" in root.suffixes  # as a compiler's kernels are, during the first pass
            if since_s is not None and since_s < status.st_ctime < time.time() and not generated:
                changed.append(path)
        hashes[name_of(root) if given.startswith("/") else given] = hashlib.sha256(
            json.dumps(files).encode()
        ).hexdigest()[:16]
    reply = {
        "python": platform.python_version(),
        "packages": installed.packages,
        "variables": dict(os.environ),
        "code": hashes,
        "changed": changed,
        "boot": Path(boot_id).read_text(),
    }
    print(mark + json.dumps(reply))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
