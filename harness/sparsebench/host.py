"""The driver's own machine."""

from __future__ import annotations

from contextlib import AbstractContextManager

from sparsebench import terminal
from sparsebench.station.machine import locked


def machine(exclusive: bool) -> AbstractContextManager[None]:
    """For work that happens here whatever the target. A target's own machine is held through its Place."""
    return locked(exclusive, terminal.say)
