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
from dataclasses import replace
from pathlib import Path
from typing import cast

from sparsebench.common import channel, eviction
from sparsebench.common.channel import Call, Failure, Progress, Reply
from sparsebench.common.errors import EngineFailed, InputError
from sparsebench.common.files import checksum, whole_file
from sparsebench.common.specs import StationSpec
from sparsebench.station.service import Station

CHUNK_BYTES = 2**18


class RemoteStation(Station):
    def __init__(self, spec: StationSpec) -> None:
        super().__init__(spec, lambda text: _tell(Progress(text)))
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


def _tell(message: Reply | Failure | Progress) -> None:
    sys.stdout.buffer.write(channel.encode(message))
    sys.stdout.buffer.flush()


def _listen(patience_s: float) -> queue.SimpleQueue[Call]:
    """The requests. Once the driver is gone this process ends, whatever it is doing, and its workers end with it."""
    requests: queue.SimpleQueue[Call] = queue.SimpleQueue()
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
        call = requests.get()
        try:
            if station is None:  # the first call opens it
                station = RemoteStation(replace(cast(StationSpec, call.arguments[0]), root=root))
                _tell(Reply(None))
            else:
                _tell(Reply(call.on(station)))
        except EngineFailed as failure:
            _tell(Failure(failure.status, failure.reason))
        except (InputError, OSError) as error:
            _tell(Failure(None, str(error)))
        except Exception:
            traceback.print_exc()
            sys.stderr.flush()
            os._exit(1)
