"""An engine's environment, as the machine that it runs on finds it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sparsebench.common.records import Stack
from sparsebench.config.engine import Engine
from sparsebench.config.target import Target
from sparsebench.station.child import WorkerFailed
from sparsebench.targets.connection import place_of
from sparsebench.targets.environments.build import Unavailable, ensure_python, existing_python


@dataclass(frozen=True)
class Environment:
    python: Path
    stack: Stack


def ensure_environment(engine: Engine, target: Target, code: Sequence[str] = ()) -> Environment:
    """`code` names what an earlier worker loaded, to be hashed too."""
    return _probe(ensure_python(engine, target), engine, target, code)


def existing_stack(engine: Engine, target: Target, code: Sequence[str] = ()) -> Stack | None:
    """What the engine's environment holds now; None while there is no usable one. Builds nothing."""
    python = existing_python(engine, target)
    try:
        return _probe(python, engine, target, code).stack if python else None
    except Unavailable:
        return None


def _probe(python: Path, engine: Engine, target: Target, code: Sequence[str]) -> Environment:
    try:
        return Environment(
            python, Stack(**place_of(target).call("probe", interpreter=engine.interpreter(python), code=list(code)))
        )
    except WorkerFailed as failure:
        raise Unavailable(failure.reason) from None
