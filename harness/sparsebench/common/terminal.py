"""Progress, warnings and errors. They go to standard error, so that standard output can be piped."""

from __future__ import annotations

import io
import re
import signal
import sys
from contextlib import contextmanager
from typing import Any, Iterator, TextIO

from sparsebench.common.errors import InputError

BAD_USAGE = 2
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def plain(text: str) -> str:
    """Without the control characters by which a name or an engine's log could drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def say(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    say(f"warning: {text}")


class _Pipe(io.FileIO):
    """When its reader has gone, as `head` does, the work goes on, and the exit code is still the true one."""

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except BrokenPipeError:
            return len(content)


def _forgiving(stream: TextIO) -> TextIO:
    pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(pipe, stream.encoding, "backslashreplace", line_buffering=pipe.isatty())


def _end(number: int, _: object) -> None:
    raise SystemExit(128 + number)


@contextmanager
def program() -> Iterator[None]:
    """Around each of our programs, so that no signal, closed pipe or odd character ends it with a traceback."""
    sys.stdout, sys.stderr = _forgiving(sys.stdout), _forgiving(sys.stderr)
    for number in ENDING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _end)
    with clear_errors():
        yield


@contextmanager
def clear_errors() -> Iterator[None]:
    """End the program with one message on whatever is not a bug."""
    try:
        yield
    except (InputError, OSError) as error:
        say(f"error: {error}")
        raise SystemExit(BAD_USAGE) from None
