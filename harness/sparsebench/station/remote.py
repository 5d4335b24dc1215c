"""A station at the far end of ssh. It also takes in and hands out files, and ends when the driver falls silent."""

from __future__ import annotations

import base64
import os
import queue
import shutil
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path
from typing import Any

from sparsebench.common import channel, eviction
from sparsebench.common.errors import InputError
from sparsebench.common.files import checksum, whole_file
from sparsebench.station.child import WorkerFailed
from sparsebench.station.service import Station
from sparsebench.station.tasks import Post

CHUNK_BYTES = 2**18


class RemoteStation(Station):
    def __init__(self, post: Post) -> None:
        super().__init__(post, lambda text: _tell({"say": text}))
        self._arriving = tempfile.TemporaryFile()  # noqa: SIM115  (it has no name, so a cut leaves nothing)
        with eviction.using(Path(sys.path[0]).parent):  # this process's own code. It never ends in good order
            eviction.evict(self.root, eviction.limit_bytes())

    def missing(self, checksums: dict[str, int]) -> list[str]:
        """Those of an entry's files that are not here, or are damaged."""
        paths = {name: self.root / name for name in checksums}
        with eviction.using(self.root.joinpath(*Path(next(iter(paths))).parts[:2])):
            return [name for name, path in paths.items() if not path.exists() or checksum(path) != checksums[name]]

    def take(self, chunk: str) -> None:
        self._arriving.write(base64.b64decode(chunk))

    def keep(self, name: str) -> None:
        """Store the chunks taken since the last file."""
        self._arriving.seek(0)
        with whole_file(self.root / name) as file:
            shutil.copyfileobj(self._arriving, file)
        self._arriving.seek(0)
        self._arriving.truncate()

    def give(self, name: str, offset: int) -> str:
        with (self.root / name).open("rb") as file:
            file.seek(offset)
            return base64.b64encode(file.read(CHUNK_BYTES)).decode()

    def discard(self, name: str) -> None:
        shutil.rmtree(self.root / name, ignore_errors=True)


def _tell(message: dict[str, Any]) -> None:
    sys.stdout.buffer.write(channel.encode(message))
    sys.stdout.buffer.flush()


def _listen(patience_s: float) -> queue.SimpleQueue[dict[str, Any]]:
    """The requests. Once the driver is gone this process ends, whatever it is doing, and its workers end with it."""
    requests: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    heard = threading.Event()

    def read() -> None:
        for line in sys.stdin.buffer:
            heard.set()
            if message := line.endswith(b"\n") and channel.decode(line):
                requests.put(message)
        os._exit(0)

    def wait() -> None:
        """A dead link closes nothing. Ticks are counted, since a machine that was suspended has heard nothing yet."""
        silent = 0
        while silent < 10:
            time.sleep(patience_s / 10)
            silent = 0 if heard.is_set() else silent + 1
            heard.clear()
        os._exit(0)

    for task in (read, wait):
        threading.Thread(target=task, daemon=True).start()
    return requests


def serve(root: str, patience_s: float) -> None:
    requests, station = _listen(patience_s), None
    while True:
        message = requests.get()
        try:
            if station is None:
                station, result = RemoteStation({**message["arguments"]["post"], "root": root}), None  # type: ignore[typeddict-item]
            else:
                result = getattr(station, message["request"])(**message["arguments"])
            _tell({"result": result})
        except WorkerFailed as failure:
            _tell({"status": failure.status, "reason": failure.reason})
        except (InputError, OSError) as error:
            _tell({"status": "bad_input", "reason": str(error)})
        except Exception:
            traceback.print_exc()
            sys.stderr.flush()
            os._exit(1)
