"""A process that answers requests on its standard streams. However it ends, that becomes a status."""

from __future__ import annotations

import os
import queue
import signal
import subprocess
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from sparsebench.common import channel, terminal
from sparsebench.common.channel import Call, Failure, Progress, Reply
from sparsebench.common.errors import EngineFailed, InputError

MAX_LINE_BYTES = 64_000_000
Self = TypeVar("Self")


class Child:
    grace_s = 0.0  # to end by itself, where a signal of ours would reach only a go-between

    def __init__(self, command: list[str], cwd: Path, variables: dict[str, str], timeout_s: float | None) -> None:
        self.timeout_s = timeout_s
        self._replies: queue.SimpleQueue[Reply | Failure | None] = queue.SimpleQueue()
        self._log = b""
        self._unanswered: list[str] = []
        self._writing = threading.Lock()
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            command, cwd=cwd, env=variables, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
        self._readers = [
            threading.Thread(target=read, args=(stream,), daemon=True)
            for read, stream in ((self._read_replies, self._process.stdout), (self._read_log, self._process.stderr))
        ]
        for reader in self._readers:
            reader.start()

    def _read_replies(self, stream: IO[bytes]) -> None:
        with stream:
            while line := stream.readline(MAX_LINE_BYTES):
                with suppress(ValueError):  # cut short by the process's death
                    message = channel.decode(line)
                    if isinstance(message, Progress):
                        terminal.say(message.text)
                    elif message:
                        self._replies.put(message)
        self._replies.put(None)

    def _read_log(self, stream: IO[bytes]) -> None:
        """Only the tail is kept, so a flood fills neither memory nor disk."""
        with stream:
            while chunk := os.read(stream.fileno(), 65536):
                self._log = (self._log + chunk)[-16000:]

    def _write(self, content: bytes) -> None:
        assert self._process.stdin is not None
        with self._writing, suppress(BrokenPipeError, ValueError):  # `receive` says why it is gone
            self._process.stdin.write(content)
            self._process.stdin.flush()

    @property
    def idle(self) -> bool:
        """Alive, with every request answered. One that an interruption cut short is not."""
        return self._process.poll() is None and not self._unanswered

    def send(self, call: Call) -> None:
        self._unanswered.append(call.method)
        self._write(channel.encode(call))

    def receive(self, extra_s: float = 0) -> Any:
        reply: Reply | Failure | None = None
        request, waited = self._unanswered[0], 0.0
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
                raise EngineFailed("timeout", f"no answer to {request} within {self.timeout_s:g} s")
        if reply is None:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            self.close()
            raise self._death(request, self._process.returncode, self._log.decode(errors="replace"))
        del self._unanswered[0]
        if isinstance(reply, Reply):
            return reply.result
        raise InputError(reply.reason) if reply.status is None else EngineFailed(reply.status, reply.reason)

    def call(self, call: Call, extra_s: float = 0) -> Any:
        self.send(call)
        return self.receive(extra_s)

    def _death(self, request: str, code: int, log: str) -> Exception:
        raise NotImplementedError

    def close(self) -> None:
        """Ends the process and all that it started."""
        assert self._process.stdin is not None
        if self._process.stdin.closed:
            return
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        if self.grace_s:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(self.grace_s)
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        for reader in self._readers:
            reader.join(1)

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def last_words(lines: list[str]) -> str:
    return " | ".join(line.strip()[:300] for line in lines if line.strip())
