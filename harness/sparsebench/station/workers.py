"""Starting a worker on this machine."""

from __future__ import annotations

import re
import signal
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import cast

from sparsebench.common.channel import Proxy
from sparsebench.common.errors import EngineFailed, Unavailable
from sparsebench.common.requests import Requests, Versions
from sparsebench.common.specs import NetworkSpec, WorkerSpec
from sparsebench.station.child import Child, last_words
from sparsebench.station.interpreters import command
from sparsebench.station.variables import Variables, fair

# The staged code takes the working directory's place on the path.
START = (
    "import os, runpy, sys; sys.path[0] = os.path.abspath(sys.argv.pop()); "
    "runpy.run_module('sparsebench.worker.process', run_name='__main__')"
)


class Worker(Child):
    def __init__(
        self, spec: WorkerSpec, root: Path, timeout_s: float | None, variables: Variables, network: NetworkSpec | None
    ) -> None:
        """Starts the process, its engine and any network without waiting. Call `started` next."""
        self.spec, self.began_s, self._code = spec, time.time(), root / spec.code
        self._oom_kills, self._launched = _oom_kills(), bool(spec.interpreter.launcher)
        self.grace_s = 10 if self._launched else 0
        fixed = {**fair(spec.engine.threads, spec.engine.precision), **variables}
        words, environment = command(spec.interpreter, root, root, fixed, "-c", START, spec.code)
        super().__init__(words, root, environment, timeout_s and timeout_s + spec.extra_timeout_s)
        with suppress(OSError):  # if memory runs out, let it be the engine that goes and not the driver
            Path(f"/proc/{self._process.pid}/oom_score_adj").write_text("1000")
        self.unawaited().start(spec.engine, network)

    def started(self) -> Versions:
        return self.receive()

    def has_compiled(self) -> bool:
        """Whether a compiler's cache has grown beside the staged code since the process began, as numba's does."""
        for file in self._code.glob("**/__pycache__/*"):
            with suppress(FileNotFoundError):
                if ".pyc" not in file.suffixes and file.stat().st_mtime > self.began_s:
                    return True
        return False

    def unawaited(self) -> Requests:
        """Each returns at once, and `receive` gives its answer."""
        return cast(Requests, Proxy(self.send))

    def requests(self, extra_s: float = 0) -> Requests:
        """Each may take that much longer than the time-out."""
        return cast(Requests, Proxy(partial(self.call, extra_s=extra_s)))

    def _death(self, request: str, code: int, log: str) -> Exception:
        if self._launched and code - 128 in signal.valid_signals():  # as a shell reports a signal
            code = 128 - code
        ending = f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
        if (code == -signal.SIGKILL and _oom_kills() > self._oom_kills) or "bad_alloc" in log:
            return EngineFailed("out_of_memory", f"the process ran out of memory during {request}")
        if request == "start" and (missing := re.search(r"^(ModuleNotFound|Import)Error: .*", log, re.M)):
            return Unavailable(missing[0])  # of numpy, which a worker needs before it can answer
        fatal = log.partition("Fatal Python error")[2].strip(": ").splitlines()[:5]  # faulthandler's innermost frames
        said = last_words(fatal or log.strip().splitlines()[-3:])
        reason = f"the process {ending} during {request}"
        return EngineFailed("crashed", f"{reason}: {said}" if said else reason)


def _oom_kills() -> int:
    count = re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.M)
    return int(count[1]) if count else 0
