"""A worker process as the driver sees it. However it ends, that becomes a status."""

from __future__ import annotations

import os
import queue
import re
import signal
import subprocess
import threading
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any, Self

from sparsebench.common import channel
from sparsebench.common.errors import InputError
from sparsebench.common.task import ORACLE, EngineTask
from sparsebench.config.engine import Engine
from sparsebench.environments.build import clean_variables
from sparsebench.records import Status
from sparsebench.sources import stage

THREAD_VARIABLES = ("OMP", "MKL", "OPENBLAS", "NUMBA")
MAX_LINE_BYTES = 64_000_000


class WorkerFailed(Exception):
    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status, self.reason = status, reason


class Worker:
    def __init__(
        self,
        python: Path,
        engine: Engine,
        task: EngineTask,
        backbone: tuple[str, str] | None = None,
        timeout_s: float | None = None,
        variables: dict[str, str] | None = None,
    ) -> None:
        """Starts the process and its engine without waiting; the first `receive` gives the stack that it found."""
        self.timeout_s = timeout_s
        self._replies: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._log = b""
        self._unanswered: list[str] = []
        self._oom_kills = _oom_kills()
        threads = {f"{library}_NUM_THREADS": str(task.threads) for library in THREAD_VARIABLES}
        # Spinning threads would slow whichever engine has the turn. PCI order makes CUDA's device 0 the one we checked.
        fixed = {
            "OMP_WAIT_POLICY": "passive",
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
            "PYTHONSAFEPATH": "",
            **threads,
        }
        self._process = subprocess.Popen(
            [python, "-m", "sparsebench.worker"],
            cwd=stage(("adapters", ORACLE), engine.plugin, *([backbone] if backbone else [])),
            env={**clean_variables(), **engine.variables, **fixed, **(variables or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        with suppress(OSError):  # if memory runs out, let it be the engine that goes and not the driver
            Path(f"/proc/{self._process.pid}/oom_score_adj").write_text("1000")
        self._readers = [
            threading.Thread(target=read, args=(stream,), daemon=True)
            for read, stream in (
                (self._read_replies, self._process.stdout),
                (self._read_log, self._process.stderr),
            )
        ]
        for reader in self._readers:
            reader.start()
        self.send("start", engine=asdict(task))

    def _read_replies(self, stream: IO[bytes]) -> None:
        with stream:
            while line := stream.readline(MAX_LINE_BYTES):
                with suppress(ValueError):  # cut short by the worker's death
                    if (message := channel.decode(line)) is not None:
                        self._replies.put(message)
        self._replies.put(None)

    def _read_log(self, stream: IO[bytes]) -> None:
        """Only the tail is kept, so a flood fills neither memory nor disk."""
        with stream:
            while chunk := os.read(stream.fileno(), 65536):
                self._log = (self._log + chunk)[-16000:]

    def send(self, request: str, **arguments: Any) -> None:
        self._unanswered.append(request)
        with suppress(BrokenPipeError):  # `receive` says why it died
            assert self._process.stdin is not None
            self._process.stdin.write(channel.encode({"request": request, "arguments": arguments}))
            self._process.stdin.flush()

    def receive(self, extra_s: float = 0) -> Any:
        reply: dict[str, Any] | None = None
        request, waited = self._unanswered.pop(0), 0.0
        # Not by end of file alone: a child of the engine may keep the pipe open after the worker died.
        while True:
            with suppress(queue.Empty):
                reply = self._replies.get(timeout=0.5)
                break
            waited += 0.5
            if self._process.poll() is not None and self._replies.empty():
                break
            if self.timeout_s is not None and waited >= self.timeout_s + extra_s:
                self.close()
                raise WorkerFailed("timeout", f"no answer to {request} within {self.timeout_s:g} s")
        if reply is None:
            raise self._death(request)
        if "result" in reply:
            return reply["result"]
        if reply["status"] == "bad_input":
            raise InputError(reply["reason"])
        raise WorkerFailed(reply["status"], reply["reason"])

    def call(self, request: str, **arguments: Any) -> Any:
        self.send(request, **arguments)
        return self.receive()

    def pin(self, core: int) -> None:
        with suppress(ProcessLookupError):
            os.sched_setaffinity(self._process.pid, {core})

    def _death(self, request: str) -> WorkerFailed:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self.close()
        code, log = self._process.returncode, self._log.decode(errors="replace")
        ending = f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
        if (code == -signal.SIGKILL and _oom_kills() > self._oom_kills) or "bad_alloc" in log:
            return WorkerFailed("out_of_memory", f"the process ran out of memory during {request}")
        fatal = log.partition("Fatal Python error")[2].strip(": ").splitlines()[:5]  # faulthandler's innermost frames
        last_words = " | ".join(line.strip()[:300] for line in fatal or log.strip().splitlines()[-3:] if line.strip())
        return WorkerFailed("crashed", f"the process {ending} during {request}{': ' * bool(last_words)}{last_words}")

    def close(self) -> None:
        """Ends the process and all that it started."""
        assert self._process.stdin is not None
        if self._process.stdin.closed:
            return
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        self._process.wait()
        for reader in self._readers:
            reader.join(1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _oom_kills() -> int:
    count = re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.M)
    return int(count[1]) if count else 0
