"""Where things are: our own files, the user's, and the cache."""

from __future__ import annotations

import ast
import os
import re
from pathlib import Path

import platformdirs

from sparsebench.common.errors import InputError

PACKAGE = Path(__file__).resolve().parents[1]
BUNDLED = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parents[1]  # a wheel, or a checkout
RESULTS = Path("results")
REPORTS = Path("reports")


def cache_dir() -> Path:
    return (
        Path(os.environ.get("SPARSEBENCH_CACHE") or platformdirs.user_cache_dir("sparsebench")).expanduser().absolute()
    )


def cached_name(path: Path) -> str:
    return path.relative_to(cache_dir()).as_posix()


def search_path(folder: str) -> list[Path]:
    """The user's folder of that name, which wins, and ours."""
    return list(dict.fromkeys(root / folder for root in (Path.cwd().resolve(), BUNDLED)))


def yaml_files(folder: str) -> dict[str, list[Path]]:
    """By name, the files that define it, the user's first. A backbone's file may carry its own workload."""
    found: dict[str, list[Path]] = {}
    for directory in search_path(folder):
        carriers = [path for path in directory.glob("[!.]*.py") if re.search(rb"(?m)^WORKLOAD\b", path.read_bytes())]
        for path in [*directory.glob("[!.]*.yaml"), *directory.glob("[!.]*.yml"), *carriers]:
            found.setdefault(path.stem, []).append(path)
    return dict(sorted(found.items()))


def parse_python(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes())
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}") from None
    except (RecursionError, MemoryError):  # the latter is the parser's own stack
        raise InputError(f"{path}: an expression nests too deeply for Python; split it") from None
