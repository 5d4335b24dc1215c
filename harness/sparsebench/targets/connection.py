"""Reaching a target's station, and getting files to it: on this machine, or at the far end of ssh."""

from __future__ import annotations

import base64
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from sparsebench.cache.entries import MANIFEST
from sparsebench.cache.locations import cache_dir, cached_name
from sparsebench.common import eviction, terminal
from sparsebench.common.channel import Call, Proxy
from sparsebench.common.files import checksum, whole_file
from sparsebench.common.specs import StationSpec
from sparsebench.config.target import Remote, Target
from sparsebench.station.remote import CHUNK_BYTES, RemoteStation
from sparsebench.station.service import Station
from sparsebench.targets.ssh import Link

Ship = Callable[[Path], str]
"""Makes a file or folder of the cache available to a station, and returns the name that it has there."""


class Connection:
    """To this machine."""

    def __init__(self, target: Target) -> None:
        self.station = Station(station_spec(target), terminal.say)

    def ship(self, path: Path) -> str:
        """See Ship."""
        return str(path)

    def name(self, path: Path) -> str:
        """Under which a worker writes a file of the cache, for `fetch`."""
        return str(path)

    def fetch(self, path: Path) -> None:
        pass

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder for files that are shipped or fetched only once."""
        eviction.lease(cache_dir())
        (cache_dir() / "scratch").mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache_dir() / "scratch") as folder:
            yield Path(folder)

    @contextmanager
    def held(self, exclusive: bool) -> Iterator[None]:
        self.station.lock(exclusive)
        try:
            yield
        finally:
            self.tidy(self.station.unlock)

    def tidy(self, request: Callable[[], None]) -> None:
        """Make a request that undoes an earlier one."""
        request()


class SshConnection(Connection):
    station: RemoteStation

    def __init__(self, target: Target, remote: Remote) -> None:
        self._link = Link(remote, target.python or "python3")
        self._link.call(Call("open", [station_spec(target)], {}))
        self.station = cast(RemoteStation, Proxy(self._link.call))

    def ship(self, path: Path) -> str:
        for name in self.station.missing({cached_name(file): checksum(file) for file in files_of(path)}):
            with (cache_dir() / name).open("rb") as file:
                while chunk := file.read(CHUNK_BYTES):
                    self.station.take(base64.b64encode(chunk).decode())
            self.station.keep(name)
        return cached_name(path)

    def name(self, path: Path) -> str:
        return cached_name(path)

    def fetch(self, path: Path) -> None:
        with whole_file(path) as file:
            while chunk := self.station.give(cached_name(path), file.tell()):
                file.write(base64.b64decode(chunk))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with super().scratch() as folder:
            try:
                yield folder
            finally:
                self.tidy(lambda: self.station.discard(cached_name(folder)))

    def tidy(self, request: Callable[[], None]) -> None:
        """After an interruption the station is still busy, and hanging up is what stops it."""
        if self._link.idle:
            request()
        else:
            self._link.close()


def station_spec(target: Target) -> StationSpec:
    return StationSpec(str(cache_dir()), target.name, target.device, target.device_name, target.card)


def files_of(path: Path) -> list[Path]:
    """Without what an engine has compiled beside staged code."""
    if not path.is_dir():
        return [path]
    found = (file for file in path.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
    return sorted(file for file in found if file != path / MANIFEST)


_over_ssh: dict[tuple[str, Path], Connection] = {}


def connect(target: Target) -> Connection:
    """A process has one link to each machine."""
    if target.ssh is None:
        return Connection(target)
    key = target.model_dump_json(), cache_dir()
    if key not in _over_ssh:
        _over_ssh[key] = SshConnection(target, target.ssh)
    return _over_ssh[key]
