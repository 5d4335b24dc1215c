"""Entries of the cache: folders that are made once, checked before each use, and made again if they are damaged."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable
from pathlib import Path

from sparsebench.cache.locations import cache_dir
from sparsebench.common import eviction
from sparsebench.common.files import checksum, whole_file

MANIFEST = "manifest.json"


def ensure(
    kind: str, key: str, make: Callable[[Path], object], is_current: Callable[[Path], bool] = lambda _: True
) -> Path:
    """The entry's folder. `make` fills an empty one, and `is_current` asks of a whole one what its key cannot say."""
    folder = cache_dir() / kind / key
    with eviction.using(folder):
        if not (_is_whole(folder) and is_current(folder)):
            shutil.rmtree(folder)
            folder.mkdir()
            make(folder)
            files = {str(path.relative_to(folder)): checksum(path) for path in folder.rglob("*") if path.is_file()}
            with whole_file(folder / MANIFEST) as file:
                file.write(json.dumps(files).encode())
    return folder


def _is_whole(folder: Path) -> bool:
    """What an engine compiles beside its staged code is no part of the entry."""
    try:
        files = json.loads((folder / MANIFEST).read_bytes())
        return all(checksum(folder / name) == value for name, value in files.items())
    except (OSError, ValueError, AttributeError):
        return False
