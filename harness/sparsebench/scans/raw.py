"""Headerless rows of little-endian floats, as a data set or the flags describe them.

Unasked, only the layouts of KITTI, PointNetVLAD and a data set that is expected or unmistakable are read, and only
when the values bear them out.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from sparsebench.common.columns import is_index
from sparsebench.common.errors import InputError
from sparsebench.scans.cloud import Cloud
from sparsebench.scans.evidence import COLUMN_COUNTS, ORDERLY, Reading, examine
from sparsebench.scans.layouts import Layout, datasets_with, table_cloud
from sparsebench.scans.limits import check_point_count
from sparsebench.scans.paths import label_file

DTYPES = ("float16", "float32", "float64")
SIGNATURES = {
    b"ply\n": ".ply",
    b"ply\r": ".ply",
    b"# .PCD": ".pcd",
    b"VERSION": ".pcd",
    b"LASF": ".las",
    b"\x93NUMPY": ".npy",
    b"ARROW1": ".feather",
}
# In a smaller file, mantissa bits can pass for orderly numbers by luck.
ENOUGH_BYTES = 256
SUBMAP_VALUES = 4096 * 3
KITTI_WIDTH = 4


def parse_dtype(spelling: str) -> str:
    try:
        dtype = np.dtype(spelling.strip().lower())
    except (TypeError, ValueError, SyntaxError):
        dtype = np.dtype(object)
    if dtype.name not in DTYPES or dtype.byteorder == ">":
        raise InputError(f"--dtype is {spelling!r}. Give one of {', '.join(DTYPES)} (little-endian).")
    return dtype.name


def read_raw(path: Path, layout: Layout) -> Cloud:
    data = np.asarray(np.memmap(path, np.uint8, "r"))
    _refuse_other_formats(data[:512].tobytes())
    columns, dtype = _layout_of(data, path, layout)
    table = _view(data, dtype).reshape(-1, columns)
    check_point_count(len(table))
    labels = label_file(path)
    return table_cloud(table, path, layout, f"raw {dtype}", _read_labels(labels, len(table)) if labels else None)


def _layout_of(data: np.ndarray, path: Path, layout: Layout) -> tuple[int, str]:
    columns, dtype = layout.columns, layout.dtype
    if layout.dataset and layout.dataset.columns:
        return _settle_layout(data, columns or len(layout.dataset.columns), dtype or layout.dataset.dtype, KITTI_WIDTH)
    expected = next(iter(layout.candidates(path)), None)
    if expected:
        try:
            own_type = None if expected.dtype == "float32" else expected.dtype
            return _settle_layout(data, columns, dtype or own_type, len(expected.columns))
        except InputError:
            # The workload's data set is only likely, but a name such as .pcd.bin is a statement.
            if expected.ending != path.suffix.lower():
                raise
    return _settle_layout(data, columns, dtype, KITTI_WIDTH)


def _view(data: np.ndarray, dtype: str) -> np.ndarray:
    stored = np.dtype(dtype).newbyteorder("<")
    return data[: len(data) - len(data) % stored.itemsize].view(stored)


def _refuse_other_formats(head: bytes) -> None:
    ending = next((ending for start, ending in SIGNATURES.items() if head.startswith(start)), None)
    if ending or all(32 <= byte < 127 or byte in b"\t\r\n" for byte in head):
        found = f"{ending[1:].upper()} data" if ending else "text"
        raise InputError(
            f"holds {found}, not the raw numbers that --columns and --dtype describe. "
            f"If it is a scan, rename it to end in {ending or '.xyz or .csv'}."
        )


def _settle_layout(data: np.ndarray, columns: int | None, dtype: str | None, usual: int) -> tuple[int, str]:
    read_as = cache(lambda name: examine(_view(data, name), columns))
    found = _likeliest(read_as, dtype, len(data))
    is_submap = found is not None and found.dtype == "float64" and columns in (None, 3)
    assumed = read_as(dtype or ("float64" if is_submap else "float32"))
    width = columns or (3 if assumed.dtype == "float64" else usual)
    layout = f"{width} columns of {assumed.dtype}"
    if found is None:
        raise InputError(
            f"is not a point cloud when read as {layout}: {assumed.fault}. "
            "If it is one, give its layout with --columns and --dtype."
        )

    row_bytes = width * np.dtype(assumed.dtype).itemsize
    if found is not assumed:
        cause = assumed.fault or f"its numbers look like {found.dtype}"
    elif found.period and not _agrees(found.period, width, given=columns is not None):
        cause = f"its values repeat in rows of {found.period}"
    elif len(data) % row_bytes:
        cause = f"{len(data):,} bytes is not a whole number of {row_bytes}-byte rows, so it may be truncated"
    elif columns or found.period or _is_unmistakable(_view(data, found.dtype), width):
        return width, found.dtype
    else:
        cause = "its layout is ambiguous, as neither its size nor its values single one out"
    raise InputError(f"cannot be read as {layout}: {cause}. {_advice(found, len(data))}")


def _likeliest(read_as: Callable[[str], Reading], dtype: str | None, size: int) -> Reading | None:
    """Among equals the user's type wins, then the narrowest: two numbers can pass for one wider one."""
    small = size < ENOUGH_BYTES
    sound = []
    for name in filter(None, (dtype, *(DTYPES[1:] if small else DTYPES))):
        reading = read_as(name)
        if not reading.fault:
            if reading.disorder == ORDERLY or (small and name == dtype):
                return reading
            sound.append(reading)
    return min(sound, key=lambda reading: reading.disorder, default=None)


def _agrees(period: int, width: int, given: bool) -> bool:
    # The user knows better where columns are alike by chance, or where points lie on a regular grid.
    return period == width or (given and (period % width == 0 or width % period == 0))


def _is_unmistakable(values: np.ndarray, width: int) -> bool:
    """For files too small or too uniform to show a row length."""
    # A wide multiple is no rival: every other file would have one, and few scans are that wide.
    rivals = [count for count in COLUMN_COUNTS if count != width and (count % width or count < 8)]
    if all(len(values) % count for count in rivals):
        return True
    if width == 3:
        return len(values) == SUBMAP_VALUES and not (np.abs(values) > 1).any()
    # KITTI's rows end in a reflectance and nuScenes' in a ring number. Would all of them do so by chance?
    values = values[: 1000 * width]
    fitting = (values >= 0) & (values <= 1) if width == 4 else is_index(values)
    finite = np.isfinite(values)
    last = fitting[width - 1 :: width][finite[width - 1 :: width]]
    return bool(last.all() and fitting[finite].mean() ** len(last) < 0.02)


def _advice(found: Reading, size: int) -> str:
    counts = [found.period] if found.period else COLUMN_COUNTS
    fitting = [count for count in counts if size % (count * np.dtype(found.dtype).itemsize) == 0]
    if not fitting:
        return "Copy the file again if it was cut short. If it is whole, give --columns and --dtype."
    flags = ", or ".join(f"--columns {count} --dtype {found.dtype}" for count in fitting[:4])
    datasets = datasets_with(fitting[0]) if len(fitting) == 1 and found.dtype == "float32" else ""
    advice = f"It would fit {flags}. Give the layout that it was written in"
    return f"{advice}, or its data set: {datasets}." if datasets else f"{advice}."


def _read_labels(path: Path, points: int) -> np.ndarray:
    size = path.stat().st_size
    if size != 4 * points:
        raise InputError(
            f"has {points:,} points, but {path} has {size // 4:,} labels in {size:,} bytes. "
            "Use the label file of this scan, or move that one away."
        )
    # The high 16 bits number the instance.
    return np.fromfile(path, "<u4") & 0xFFFF
