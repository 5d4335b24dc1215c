"""An engine's environment, as the machine that it runs on finds it."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from sparsebench.common.errors import Unavailable
from sparsebench.common.records import Stack
from sparsebench.config.engine import Engine
from sparsebench.config.target import Target
from sparsebench.targets.builds import ensure_python, existing_python
from sparsebench.targets.connection import connect


def ensure_stack(engine: Engine, target: Target, code: Iterable[str] = ()) -> Stack:
    """Builds the environment if need be. `code` names what an earlier worker loaded, to be hashed too."""
    return connect(target).station.probe(engine.interpreter(ensure_python(engine, target)), sorted(code))


def existing_stack(engine: Engine, target: Target, code: Iterable[str] = ()) -> Stack | None:
    """None while there is no usable environment. Builds nothing."""
    with suppress(Unavailable):
        if existing_python(engine, target):
            return ensure_stack(engine, target, code)
    return None
