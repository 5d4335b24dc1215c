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
    ".asc": "text",
    ".csv": "text",
    ".txt": "text",
    ".mcap": "bag",
    ".db3": "bag",
    ".bag": "bag",
}
SCENE_POINTS = "coord.npy"
MAP_COMMENT = "labelled by sparsebench map"
# Data sets keep their notes and tables under these endings too.
AMBIGUOUS_ENDINGS = (".csv", ".txt")
SIDE_FILE = re.compile(
    r"(poses?|calib(ration)?|times(tamps)?|positions|pointcloud_locations|readme|licen[cs]e)([_-][a-z].*)?"
    r"|annotations|city_se3_egovehicle|egovehicle_se3_sensor|intrinsics",
    re.IGNORECASE,
)


def find_scans(patterns: Sequence[str]) -> list[Path]:
    """Files, folders and globs, in the order given and in natural order within each, without repeats."""
    found: dict[Path, Path] = {}
    for pattern in patterns:
        try:
            for path in _expand(pattern):
                found.setdefault(path.resolve(), path)
        except OSError as error:
            raise InputError(f"{pattern}: {error.strerror}. Check the path and its permissions.") from error
    return list(found.values())


def is_bag(path: Path) -> bool:
    """A ROS 2 bag's folder, or one file of messages."""
    return (path / "metadata.yaml").is_file() if path.is_dir() else KINDS.get(path.suffix.lower()) == "bag"


def ending(path: str) -> str:
    """As `.bin` or `.pcd.bin`. It is empty for a bag's folder."""
    name = Path(path).name
    return name[len(scan_name(name)) :].lower()


def beside_folder(scan: Path, folder: str, suffix: str) -> Path:
    """The file of a scan's name in a folder beside its own, as KITTI keeps labels and calibration."""
    # Links to scans are not followed, as data sets are often assembled from them.
    return Path(os.path.abspath(scan.parent)).parent / folder / f"{scan.stem}{suffix}"  # noqa: PTH100


def label_file(scan: Path) -> Path | None:
    """ScanNet's labels for a PLY, and SemanticKITTI's for a raw scan."""
    if scan.suffix.lower() == ".ply":
        places = [scan.with_suffix(".labels.ply")]
    else:
        places = [scan.with_suffix(".label"), beside_folder(scan, "labels", ".label")]
    return next((path for path in places if path.is_file()), None)


def companions(scan: Path) -> list[Path]:
    """The other files that may be read with a scan."""
    if scan.name == SCENE_POINTS:
        return sorted(path for path in scan.parent.glob("*.npy") if path.name != SCENE_POINTS and path.is_file())
    labels = label_file(scan)
    return [labels] if labels else []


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
    if literal.exists() and (not literal.is_dir() or is_bag(literal)):
        return [literal]
    matches = [literal] if literal.exists() else _glob(literal)
    if not matches:
        raise InputError(f"{pattern}: there is no such file or folder, and nothing matches it. Check the path.")
    inside = [path for match in matches if match.is_dir() for path in match.iterdir()]
    scenes = [path / SCENE_POINTS for path in inside]
    sequences = [path for match in matches for path in (match / "velodyne").glob("*")]  # as KITTI keeps them
    scans = _only_scans(matches)
    if not scans:
        scans = _only_scans(inside)
        if all(path.suffix.lower() in AMBIGUOUS_ENDINGS for path in scans):
            scans = _only_scans(scenes + sequences) or scans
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
    scans = [path for path in paths if _is_scan(path)]
    bags = set(filter(Path.is_dir, scans))
    scans = [path for path in scans if path.parent not in bags]
    certain = [path for path in scans if path.suffix.lower() not in AMBIGUOUS_ENDINGS]
    return certain or scans


def _is_scan(path: Path) -> bool:
    if path.name.startswith("."):
        return False
    if path.is_dir():
        return is_bag(path)
    if path.suffix.lower() not in KINDS or SIDE_FILE.fullmatch(path.stem) or not path.is_file():
        return False
    if path.suffix == ".npy" and path.name != SCENE_POINTS and path.with_name(SCENE_POINTS).exists():
        return False
    if path.name.endswith(".labels.ply") and path.with_suffix("").with_suffix(".ply").exists():
        return False
    return not _is_map_output(path)


def _is_map_output(path: Path) -> bool:
    """What `sparsebench map` writes: a PLY that says so, or an array of one whole number for each point."""
    if path.suffix.lower() not in (".ply", ".npy"):
        return False
    with path.open("rb") as file:
        head = file.read(128)
    return MAP_COMMENT.encode() in head or bool(re.search(rb"'<i4', 'fortran_order': False, 'shape': \(\d+,\)", head))


def _natural_order(path: Path) -> tuple[list[int | str], Path]:
    parts = re.split(r"(\d+)", str(path).casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], path
