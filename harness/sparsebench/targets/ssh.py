"""The link to a station at the far end of ssh."""

from __future__ import annotations

import os
import re
import shlex
import threading
import time
from pathlib import Path
from typing import Any

from sparsebench.cache.locations import cached_name
from sparsebench.cache.staging import stage_station
from sparsebench.common import channel
from sparsebench.common.channel import Call, Reply
from sparsebench.common.errors import InputError
from sparsebench.common.files import checksum
from sparsebench.config.target import Remote
from sparsebench.station.child import Child, last_words

# The first thing that the far interpreter runs. It asks for the station's code unless it has that already.
BOOTSTRAP = """
import os, sys, zlib
root = os.path.abspath(os.path.expanduser({cache!r}))
code = os.path.join(root, {code!r})
has_code = os.path.exists(code) and zlib.crc32(open(code, "rb").read()) == {checksum}
sys.stdout.buffer.write({yes!r} if has_code else {no!r})
sys.stdout.flush()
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


class Link(Child):
    def __init__(self, remote: Remote, python: str) -> None:
        self.remote, self._reached, code = remote, False, stage_station()
        script = BOOTSTRAP.format(
            cache=remote.cache,
            code=cached_name(code),
            yes=channel.encode(Reply(True)),
            no=channel.encode(Reply(False)),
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

    def call(self, call: Call, extra_s: float = 0) -> Any:
        answer = super().call(call, extra_s)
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
