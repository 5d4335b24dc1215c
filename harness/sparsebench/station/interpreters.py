"""An engine's interpreter: the command that reaches it, and what it has installed."""

from __future__ import annotations

import inspect
import json
import os
import re
import subprocess
from pathlib import Path

from sparsebench.common import channel
from sparsebench.common.errors import InputError, Unavailable
from sparsebench.common.records import Stack
from sparsebench.common.specs import Interpreter, locate
from sparsebench.station import stack_probe
from sparsebench.station.variables import Variables, allocator, inherited, steering

BOOT_ID = "/proc/sys/kernel/random/boot_id"  # a container shares it with its host
# A launcher need not pass on the working directory or any variable. The shell stays, so that the worker is not a
# container's first process, which its own sentry could not kill.
BEHIND_LAUNCHER = 'cd "$0" && env "$@"; exit $?'


def command(
    interpreter: Interpreter, root: Path, cwd: Path, variables: Variables, *arguments: str
) -> tuple[list[str], dict[str, str]]:
    """The words and the environment to start it with."""
    wanted = {**allocator(), **interpreter.variables, **variables}
    if not interpreter.launcher:
        merged = {key: value for key, value in {**inherited(), **wanted}.items() if value is not None}
        return [locate(interpreter.python), *arguments], merged
    launcher = [os.path.expanduser(word).replace("{cache}", str(root)) for word in interpreter.launcher]  # noqa: PTH111
    removed = [word for key, value in wanted.items() if value is None for word in ("-u", key)]
    given = [f"{key}={value}" for key, value in wanted.items() if value is not None]
    inside = ["sh", "-c", BEHIND_LAUNCHER, str(cwd), *removed, *given, interpreter.python, *arguments]
    return [*launcher, *inside], inherited()


def probe(interpreter: Interpreter, root: Path, code: list[str], since_s: float | None = None) -> Stack:
    """With a hash of each package, module or library in `code`, which a worker has named.

    Code that was edited after `since_s` is refused, since nobody can tell which version of it ran.
    """
    question = {"mark": channel.MARK.decode(), "code": code, "since_s": since_s, "boot_id": BOOT_ID}
    script = inspect.getsource(stack_probe)
    words, variables = command(interpreter, root, Path("/"), {}, "-c", script, json.dumps(question))
    python = " ".join([*interpreter.launcher, interpreter.python]) if interpreter.launcher else words[0]
    try:
        done = subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, env=variables, cwd="/", timeout=300, check=False
        )
    except FileNotFoundError:
        missing, key = ("program", "launcher") if interpreter.launcher else ("interpreter at", "python")
        fix = f"correct `{key}` in the engine's file in envs/"
        raise Unavailable(f"there is no {missing} {words[0]}; {fix}") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unavailable(f"cannot run {python}: {error}") from None
    reply = next(filter(None, map(channel.decode, done.stdout.split(b"\n"))), None)
    if reply is None:
        said = done.stderr.decode(errors="replace").strip()[-300:]
        raise Unavailable(f"{python} is not Python 3.8 or newer: {said}")
    if reply["boot"] != Path(BOOT_ID).read_text():
        raise Unavailable(f"{python} runs on another machine; reach that by `ssh` in a target's file")
    if reply["changed"]:
        raise InputError(f"{reply['changed'][0]} changed while it was in use, so nothing is stored; repeat the command")
    packages = dict(sorted(reply["packages"].items()))
    pattern, wanted = interpreter.package, interpreter.version
    own = [found for name, found in packages.items() if pattern and re.fullmatch(pattern, name, re.I)]
    version, files = own[0] if own else (None if pattern else wanted, None)
    if wanted and version and not re.match(rf"{re.escape(wanted)}($|[.+])", version):
        raise Unavailable(f"{python} has version {version}, not {wanted}")
    versions = {name: found[0] for name, found in packages.items()}
    return Stack(
        engine_version=version,
        engine_build=files,
        python=reply["python"],
        torch=versions.get("torch"),
        packages=versions,
        variables=steering(reply["variables"]),
        code=dict(sorted(reply["code"].items())),
    )
