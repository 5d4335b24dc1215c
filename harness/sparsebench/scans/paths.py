"""Finds scans, and the files that belong to them, from what the user typed."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from sparsebench.common.errors import InputError

KINDS = {
    ".bin": "raw",
    ".feather": "feather",
    ".pcd": "PCD",
    ".ply": "PLY",
    ".las": "LAS",
    ".laz": "LAS",
    ".npy": "NumPy",
    ".xyz": "text",
    ".pts": "text",
    ".csv": "text",
    ".txt": "text",
}
# Data sets keep their notes and tables under these endings too.
AMBIGUOUS_ENDINGS = (".csv", ".txt")
SIDE_FILE = re.compile(
    r"(poses?|calib(ration)?|times(tamps)?|positions|pointcloud_locations|readme|licen[cs]e)([_-][a-z].*)?"
    r"|annotations|city_se3_egovehicle|egovehicle_se3_sensor|intrinsics",
    re.IGNORECASE,
)


def find_scans(patterns: Sequence[str]) -> list[Path]:
    """Files, folders and globs, in the order given and in natural order within each, without repeats."""
    if not patterns:
        raise InputError("No scans were named. Give a file, a folder or a glob.")
    found: dict[Path, Path] = {}
    for pattern in patterns:
        try:
            for path in _expand(pattern):
                found.setdefault(path.resolve(), path)
        except OSError as error:
            raise InputError(f"{pattern}: {error.strerror}. Check the path and its permissions.") from error
    return list(found.values())


def label_file(scan: Path) -> Path | None:
    """A scan's SemanticKITTI labels: beside it, or in the `labels` folder beside its own."""
    name = f"{scan.stem}.label"
    # Links to scans are not followed, as data sets are often assembled from them.
    folder = Path(os.path.abspath(scan.parent))  # noqa: PTH100
    return next((path for path in (scan.parent / name, folder.parent / "labels" / name) if path.is_file()), None)


def scan_name(name: str) -> str:
    """A file's name without folders or scan endings. Other dots stay, as in `1418381798.076`."""
    name = re.split(r"[/\\]", name)[-1]
    while Path(name).suffix.lower() in KINDS:
        name = Path(name).stem
    return name


def _expand(pattern: str) -> list[Path]:
    if not pattern:
        raise InputError("A scan's path is empty. Give a file, a folder or a glob.")
    # Path.expanduser raises on a name such as "~draft.bin", and Path.glob takes no absolute patterns.
    expanded = os.path.expanduser(pattern)  # noqa: PTH111
    literal = Path(expanded)
    if literal.exists() and not literal.is_dir():
        return [literal]
    matches = [literal] if literal.exists() else _glob(literal)
    if not matches:
        raise InputError(f"{pattern}: there is no such file or folder, and nothing matches it. Check the path.")
    inside = [path for match in matches if match.is_dir() for path in match.iterdir()]
    scans = _only_scans(matches) or _only_scans(inside)
    if not scans:
        deeper = f" For scans in subfolders, give '{literal / '**' / '*'}'." if literal.is_dir() else ""
        raise InputError(f"{pattern}: found no scans, which end in {', '.join(KINDS)}.{deeper}")
    return sorted(scans, key=_natural_order)


def _glob(pattern: Path) -> list[Path]:
    """Folders that exist are taken literally, so that `run [2]/*.bin` works."""
    root = next(parent for parent in pattern.parents if parent.is_dir())
    names = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    return [root / name for name in names]


def _only_scans(paths: Iterable[Path]) -> list[Path]:
    scans = [
        path
        for path in paths
        if path.suffix.lower() in KINDS
        and not path.name.startswith(".")
        and not SIDE_FILE.fullmatch(path.stem)
        and path.is_file()
    ]
    certain = [path for path in scans if path.suffix.lower() not in AMBIGUOUS_ENDINGS]
    return certain or scans


def _natural_order(path: Path) -> tuple[list[int | str], Path]:
    parts = re.split(r"(\d+)", str(path).casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], path
