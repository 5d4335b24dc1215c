"""Keeping a cache within its size limit, on the driver's machine and on a station's.

An entry is a folder, KIND/KEY, whose modification time is its last use. A process that uses the cache holds a lease,
and no entry is evicted that was used after the oldest live lease began. So eviction cannot hurt a running job.
"""

from __future__ import annotations

import atexit
import fcntl
import functools
import math
import os
import shutil
import uuid
import zlib
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

from sparsebench.common.errors import InputError

KINDS = ("frames", "references", "weights", "code", "settings", "maps", "scratch")
LIMIT_VARIABLE, DEFAULT_LIMIT_GB = "SPARSEBENCH_CACHE_GB", "20"
LOCKS = 256  # entries share them, since a lock file can never be deleted safely


@dataclass(frozen=True)
class Entry:
    path: Path
    size_bytes: int
    used_s: float


def limit_bytes() -> float:
    typed = os.environ.get(LIMIT_VARIABLE) or DEFAULT_LIMIT_GB
    with suppress(ValueError):
        if float(typed) >= 0:
            return float(typed) * 1e9
    raise InputError(f"{LIMIT_VARIABLE} must be a number of gigabytes, such as {DEFAULT_LIMIT_GB}, not {typed!r}")


@functools.lru_cache(maxsize=None)
def lease(root: Path) -> None:
    """Protect all that this process uses from now on. When it ends, the cache is cut to its limit."""
    limit, name = limit_bytes(), uuid.uuid4().hex
    (root / "leases").mkdir(parents=True, exist_ok=True)
    unlocked = root / "leases" / f".{name}"
    descriptor = os.open(unlocked, os.O_CREAT | os.O_RDWR, 0o666)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    unlocked.rename(unlocked.with_name(name))

    @atexit.register
    def release() -> None:
        os.close(descriptor)
        with suppress(OSError):
            evict(root, limit)


def oldest_lease_s(root: Path) -> float:
    """Infinite if nothing is running. The leases of processes that have ended are removed."""
    starts = [math.inf]
    for path in (root / "leases").glob("[!.]*"):
        with suppress(FileNotFoundError), path.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                path.unlink()
            except BlockingIOError:
                starts.append(path.stat().st_mtime)
    return min(starts)


@contextmanager
def locked(entry: Path, wait: bool = True) -> Iterator[None]:
    """Without `wait`, raises BlockingIOError where another process holds the entry."""
    lock = entry.parent / ".locks" / str(zlib.crc32(os.fsencode(entry.name)) % LOCKS)
    lock.parent.mkdir(parents=True, exist_ok=True)
    with lock.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


@contextmanager
def using(entry: Path) -> Iterator[None]:
    """Hold the entry, and mark it as used. It is an empty folder if it was not there."""
    lease(entry.parents[1])
    with locked(entry):
        entry.mkdir(exist_ok=True)
        os.utime(entry)
        yield


def size_bytes(path: Path) -> int:
    total = 0
    for file in [path, *(Path(folder, name) for folder, _, names in os.walk(path) for name in names)]:
        with suppress(FileNotFoundError):
            total += file.lstat().st_size
    return total


def entries(folder: Path) -> list[Entry]:
    found = []
    for path in folder.glob("[!.]*"):
        with suppress(FileNotFoundError):
            found.append(Entry(path, size_bytes(path), path.lstat().st_mtime))
    return found


def evict(root: Path, keep_bytes: float) -> None:
    """Remove the entries that were used longest ago, until the others fit or are all in use."""
    found = sorted((entry for kind in KINDS for entry in entries(root / kind)), key=lambda entry: entry.used_s)
    total, protected_s = sum(entry.size_bytes for entry in found), oldest_lease_s(root)
    for entry in found:
        if total <= keep_bytes or entry.used_s >= protected_s:
            return
        with suppress(BlockingIOError, FileNotFoundError), locked(entry.path, wait=False):
            if entry.path.lstat().st_mtime == entry.used_s:  # or a process has begun to use it meanwhile
                remove(entry.path)
                total -= entry.size_bytes


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
