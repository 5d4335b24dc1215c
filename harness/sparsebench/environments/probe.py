"""Asking an interpreter what it has installed, without importing any of it."""

from __future__ import annotations

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from sparsebench.common import channel
from sparsebench.config.engine import Engine
from sparsebench.config.target import Target
from sparsebench.environments.build import Unavailable, clean_variables, ensure_python, existing_python
from sparsebench.records import Stack

PROBE = f"""
import importlib.metadata, json, platform, sys, zlib
found = {{}}
for package in importlib.metadata.distributions():
    about = package.metadata
    files = zlib.crc32((package.read_text("RECORD") or "").encode())
    found.setdefault((about["Name"] or "").lower().replace("_", "-"), (about["Version"] or "", "%08x" % files))
print({channel.MARK.decode()!r} + json.dumps(dict(python=platform.python_version(), packages=found)))
"""


@dataclass(frozen=True)
class Environment:
    python: Path
    stack: Stack


def ensure_environment(engine: Engine, target: Target) -> Environment:
    return _probe(ensure_python(engine, target), engine)


def existing_stack(engine: Engine, target: Target) -> Stack | None:
    """What the engine's environment holds now; None while there is no usable one. Builds nothing."""
    python = existing_python(engine, target)
    try:
        return _probe(python, engine).stack if python else None
    except Unavailable:
        return None


def _probe(python: Path, engine: Engine) -> Environment:
    try:
        variables = clean_variables() | engine.variables
        done = subprocess.run(
            [python, "-c", PROBE], capture_output=True, env=variables, cwd="/", timeout=120, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unavailable(f"cannot run {python}: {error}") from None
    reply = next(filter(None, map(channel.decode, done.stdout.split(b"\n"))), None)
    if reply is None:
        raise Unavailable(f"{python} is not Python 3.8 or newer: {done.stderr.decode(errors='replace').strip()[-300:]}")
    packages = dict(sorted(reply["packages"].items()))
    own = [found for name, found in packages.items() if engine.package and re.fullmatch(engine.package, name, re.I)]
    version, files = own[0] if own else (None, None)
    if engine.python and engine.version and version and not re.match(rf"{re.escape(engine.version)}($|[.+])", version):
        raise Unavailable(f"{python} has version {version}, not {engine.version}")
    versions = {name: found[0] for name, found in packages.items()}
    stack = Stack(
        engine_version=version,
        engine_build=files,
        python=reply["python"],
        torch=versions.get("torch"),
        packages=versions,
    )
    return Environment(python, stack)
