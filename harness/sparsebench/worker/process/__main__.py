"""The worker's main loop: a request on standard input, a reply on what was standard output."""

from __future__ import annotations

import faulthandler
import gc
import os
import re
import select
import signal
import sys
import traceback
from typing import BinaryIO

from sparsebench.common import channel
from sparsebench.common.channel import Call, Failure, Reply
from sparsebench.common.errors import InputError, Unsupported
from sparsebench.common.requests import Requests

OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|Cannot allocate memory|bad_alloc|MemoryError", re.I)


def take_channel() -> tuple[BinaryIO, BinaryIO]:
    """Keep the standard streams for the driver; from here on, whatever an engine prints goes to the log."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def die_with_driver(requests: BinaryIO, replies: BinaryIO) -> None:
    """Fork a sentry that ends this process and its children once the driver is gone, even in a hung kernel."""
    if os.getpgrp() != os.getpid():
        os.setpgrp()
    if os.fork() == 0:
        replies.close()
        hang_up = select.poll()
        hang_up.register(requests, select.POLLHUP | select.POLLRDHUP)  # a launcher may hand us a socket
        hang_up.poll()
        os.killpg(0, signal.SIGKILL)


def failure(error: Exception, request: str) -> Failure:
    if isinstance(error, (InputError, Unsupported)):
        return Failure(None if isinstance(error, InputError) else "unsupported", str(error))
    traceback.print_exc()
    reason = f"{type(error).__name__}: {error}"[:2000]
    if OUT_OF_MEMORY.search(reason):
        return Failure("out_of_memory", reason)
    missing = request == "start" and isinstance(error, (ImportError, OSError))
    return Failure("unavailable" if missing else "crashed", reason)


def new_session() -> Requests:
    gc.disable()  # collecting while torch loads only slows every start
    try:
        from sparsebench.worker.process.session import Session
    finally:
        gc.freeze()
        gc.enable()
    return Session()


def main() -> None:
    requests, replies = take_channel()
    die_with_driver(requests, replies)
    faulthandler.enable()
    session = None
    for line in requests:
        call: Call = channel.decode(line)
        try:
            session = session or new_session()
            reply = channel.encode(Reply(call.on(session)))
        except Exception as error:
            reply = channel.encode(failure(error, call.method))
        sys.stdout.flush()
        replies.write(reply)
        replies.flush()


if __name__ == "__main__":
    main()
