"""Where a target's workers run, and how files reach them: this machine, or one at the far end of ssh."""

from __future__ import annotations

import base64
import os
import re
import shlex
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sparsebench.cache.locations import cache_dir
from sparsebench.cache.staging import stage_station
from sparsebench.common import channel, eviction, terminal
from sparsebench.common.errors import InputError
from sparsebench.common.files import checksum, whole_file
from sparsebench.common.records import Host
from sparsebench.config.target import Remote, Target
from sparsebench.station.child import Child, last_words
from sparsebench.station.remote import CHUNK_BYTES
from sparsebench.station.service import Station
from sparsebench.station.tasks import Launch, Post

Ship = Callable[[Path], str]
"""Makes a file or folder of the cache available to a station, and returns the name that it has there."""

# The first thing that the far interpreter runs. It asks for the station's code unless it has that already.
DOORMAN = """
import json, os, sys, zlib
root = os.path.abspath(os.path.expanduser({cache!r}))
code = os.path.join(root, {code!r})
has_code = os.path.exists(code) and zlib.crc32(open(code, "rb").read()) == {checksum}
print({mark!r} + json.dumps(dict(result=has_code)), flush=True)
if not has_code:
    content = sys.stdin.buffer.read({size})
    assert len(content) == {size}
    os.makedirs(os.path.dirname(code), exist_ok=True)
    with open("%s.%d" % (code, os.getpid()), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, code)
sys.path[0] = code
from sparsebench.station.remote import serve
serve(root, {patience_s})
"""


class Place:
    """This machine."""

    def __init__(self, target: Target) -> None:
        self._station = Station(post(target), terminal.say)

    def call(self, request: str, /, **arguments: Any) -> Any:
        """Ask the station; station/service.py has the requests."""
        return getattr(self._station, request)(**arguments)

    def ship(self, path: Path) -> str:
        """See Ship. A name is shipped once, so it must not stand for other contents later."""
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

    def host(self) -> Host:
        """Refuses a target that this host is not."""
        return Host(**self.call("describe"))

    @contextmanager
    def held(self, exclusive: bool) -> Iterator[None]:
        self.call("lock", exclusive=exclusive)
        try:
            yield
        finally:
            self._tidy("unlock")

    @contextmanager
    def worker(self, launch: Launch, timeout_s: float | None = None) -> Iterator[Callable[..., Any]]:
        """A fresh worker with its engine started, as a function from a request and its arguments to the answer."""
        worker = self.call("open_worker", launch=launch, timeout_s=timeout_s)
        try:
            yield lambda request, **arguments: self.call("ask", worker=worker, request=request, arguments=arguments)
        finally:
            self._tidy("close_worker", worker=worker)

    def _tidy(self, request: str, /, **arguments: Any) -> None:
        self.call(request, **arguments)


class OverSsh(Place):
    def __init__(self, target: Target, remote: Remote) -> None:
        self._link = _Link(remote, target.python or "python3")
        self._link.call("open", post=post(target))
        self._shipped: set[Path] = set()

    def call(self, request: str, /, **arguments: Any) -> Any:
        return self._link.call(request, **arguments)

    def ship(self, path: Path) -> str:
        if path not in self._shipped:
            for name in self.call("missing", checksums={cached_name(file): checksum(file) for file in files_of(path)}):
                with (cache_dir() / name).open("rb") as file:
                    while chunk := file.read(CHUNK_BYTES):
                        self.call("take", chunk=base64.b64encode(chunk).decode())
                self.call("keep", name=name)
            self._shipped.add(path)
        return cached_name(path)

    def name(self, path: Path) -> str:
        return cached_name(path)

    def fetch(self, path: Path) -> None:
        with whole_file(path) as file:
            while chunk := self.call("give", name=cached_name(path), offset=file.tell()):
                file.write(base64.b64decode(chunk))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with super().scratch() as folder:
            try:
                yield folder
            finally:
                self._tidy("discard", name=cached_name(folder))

    def _tidy(self, request: str, /, **arguments: Any) -> None:
        """After an interruption the station is still busy, and hanging up is what stops it."""
        if self._link.idle:
            self.call(request, **arguments)
        else:
            self._link.close()


class _Link(Child):
    def __init__(self, remote: Remote, python: str) -> None:
        self.remote, self._reached, code = remote, False, stage_station()
        script = DOORMAN.format(
            cache=remote.cache,
            code=cached_name(code),
            mark=channel.MARK.decode(),
            checksum=checksum(code),
            size=code.stat().st_size,
            patience_s=remote.timeout_s,
        ).encode()
        super().__init__(_ssh(remote, python, len(script)), Path.cwd(), dict(os.environ), None)
        self._write(script)
        self._unanswered.append("connecting")
        if not self.receive():
            self._write(code.read_bytes())
        threading.Thread(target=self._beat, daemon=True).start()

    def call(self, request: str, /, **arguments: Any) -> Any:
        answer = super().call(request, **arguments)
        self._reached = True
        return answer

    def _beat(self) -> None:
        while self._process.poll() is None:
            self._write(b"\n")
            time.sleep(self.remote.timeout_s / 10)

    def _death(self, request: str, code: int, log: str) -> Exception:
        host, said = self.remote.host, last_words(log.splitlines()[-3:]) or f"ssh exited with code {code}"
        if self._reached:
            return InputError(
                f"lost the connection to {host} ({said}). Finished results are stored; repeat the command to go on"
            )
        if code == 255:
            return InputError(f"cannot reach {host}: {said} (`ssh {host} true` must work without a prompt)")
        return InputError(f"{host} needs Python 3.8 or newer with numpy; name one as the target's `python`: {said}")


def _ssh(remote: Remote, python: str, script_bytes: int) -> list[str]:
    """Keys, host keys, ports and jumps are left to the user's configuration."""
    options = {
        "BatchMode": "yes",
        "ConnectTimeout": remote.timeout_s,
        "ServerAliveInterval": max(remote.timeout_s // 4, 1),
        "ServerAliveCountMax": 4,
        "RemoteCommand": "none",
    }
    config = ["-F", str(Path(remote.config).expanduser())] if remote.config else []
    python = re.sub(r"^~/", "./", python)  # the far shell starts at home, and would not expand a quoted tilde
    far = shlex.join([python, "-c", f"import sys; exec(sys.stdin.buffer.read({script_bytes}))"])
    return ["ssh", "-T", *config, *(f"-o{key}={value}" for key, value in options.items()), "--", remote.host, far]


def post(target: Target) -> Post:
    return {
        "root": str(cache_dir()),
        "target": target.name,
        "device": target.device,
        "device_name": target.device_name,
        "card": target.card,
    }


def cached_name(path: Path) -> str:
    return path.relative_to(cache_dir()).as_posix()


def files_of(path: Path) -> list[Path]:
    return sorted(path.rglob("*.py")) if path.is_dir() else [path]


_places: dict[tuple[str, Path], Place] = {}


def place_of(target: Target) -> Place:
    """One for each process, so one connection."""
    if target.ssh is None:
        return Place(target)
    key = target.model_dump_json(), cache_dir()
    if key not in _places:
        _places[key] = OverSsh(target, target.ssh)
    return _places[key]
