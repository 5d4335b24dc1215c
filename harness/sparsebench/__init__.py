"""Benchmarks of sparse-convolution engines in which a speed counts only if the answer was right.

`load` gives a network as a model for an application, and `read_results` gives stored results as pandas tables.
"""

import importlib
from typing import Any

__version__ = "0.2.0"

# Stations and workers get this file without the driver, so each name is imported when it is first used.
_HOMES = {
    "load": "run.load",
    "read_results": "results.tables",
    "CloudError": "common.arrays",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> "list[str]":
    return sorted([*globals(), *_HOMES])
