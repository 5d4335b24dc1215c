"""TorchSparse. Its releases differ in coordinates, kernel maps and settings, so each has its own class."""

from __future__ import annotations

import importlib
import importlib.metadata
import sys

from sparsebench.common.errors import Unsupported

RELEASES = {"1.4": ("v1", "TorchSparse1"), "2.1": ("v2", "TorchSparse2")}


def _installed() -> type:
    try:
        version = importlib.metadata.version("torchsparse")  # 2.1 cannot be imported without a GPU
    except importlib.metadata.PackageNotFoundError:
        raise ImportError(f"TorchSparse is not installed for {sys.executable}") from None
    release = ".".join(version.split(".")[:2])
    if release not in RELEASES:
        raise Unsupported(f"TorchSparse {version} has no adapter; install {' or '.join(RELEASES)}")
    module, name = RELEASES[release]
    return getattr(importlib.import_module(f".{module}", __name__), name)


Installed = _installed()
