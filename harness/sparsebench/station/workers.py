"""Starting a worker on this machine."""

from __future__ import annotations

import re
import signal
from contextlib import suppress
from pathlib import Path

from sparsebench.station.child import Child, WorkerFailed, last_words
from sparsebench.station.interpreters import command
from sparsebench.station.tasks import Launch
from sparsebench.station.variables import Variables, fair

# The staged code takes the working directory's place on the path.
START = (
    "import os, runpy, sys; sys.path[0] = os.path.abspath(sys.argv.pop()); "
    "runpy.run_module('sparsebench.worker.process', run_name='__main__')"
)


class Worker(Child):
    def __init__(
        self, launch: Launch, root: Path, timeout_s: float | None = None, variables: Variables | None = None
    ) -> None:
        """Starts the process and its engine without waiting; the first `receive` gives the stack that it found."""
        self._oom_kills, self._launched = _oom_kills(), bool(launch["interpreter"]["launcher"])
        self.grace_s = 10 * self._launched
        fixed = {**fair(launch["engine"]["threads"], launch["engine"]["precision"]), **(variables or {})}
        words, environment = command(launch["interpreter"], root, root, fixed, "-c", START, launch["code"])
        super().__init__(words, root, environment, timeout_s)
        with suppress(OSError):  # if memory runs out, let it be the engine that goes and not the driver
            Path(f"/proc/{self._process.pid}/oom_score_adj").write_text("1000")
        self.send("start", engine=launch["engine"])

    def pin(self, core: int) -> None:
        self.call("pin", core=core)

    def _death(self, request: str, code: int, log: str) -> Exception:
        if self._launched and code - 128 in signal.valid_signals():  # as a shell reports a signal
            code = 128 - code
        ending = f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
        if (code == -signal.SIGKILL and _oom_kills() > self._oom_kills) or "bad_alloc" in log:
            return WorkerFailed("out_of_memory", f"the process ran out of memory during {request}")
        fatal = log.partition("Fatal Python error")[2].strip(": ").splitlines()[:5]  # faulthandler's innermost frames
        said = last_words(fatal or log.strip().splitlines()[-3:])
        return WorkerFailed("crashed", f"the process {ending} during {request}{': ' * bool(said)}{said}")


def _oom_kills() -> int:
    count = re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.M)
    return int(count[1]) if count else 0
