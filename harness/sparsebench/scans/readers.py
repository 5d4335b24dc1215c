"""Reads a scan of any supported kind, chosen by the ending of its name."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.scans import formats
from sparsebench.scans.bags import Message, read_message
from sparsebench.scans.cloud import Cloud
from sparsebench.scans.las import read_las
from sparsebench.scans.layouts import Layout
from sparsebench.scans.limits import reading
from sparsebench.scans.paths import KINDS
from sparsebench.scans.raw import parse_dtype, read_raw
from sparsebench.scans.scales import find_scales, with_scales

READERS = {
    "raw": read_raw,
    "feather": formats.read_feather,
    "PCD": formats.read_pcd,
    "PLY": formats.read_ply,
    "LAS": read_las,
    "NumPy": formats.read_npy,
    "text": formats.read_text,
}


def read_scan(path: Path, columns: int | None = None, dtype: str | None = None) -> Cloud:
    """One file on its own. `columns` and `dtype` describe a raw file, and other formats ignore them."""
    cloud = read_stored(path, Layout(columns, dtype))
    return with_scales(cloud, find_scales([cloud], None, path.suffix.lower() == ".pts"))


def read_stored(path: Path, layout: Layout, message: Message | None = None) -> Cloud:
    """A file, or a message in a bag, with intensity and colour as they are stored."""
    # NaN and overflow are expected in files, and are dealt with where they matter.
    with np.errstate(all="ignore"):
        cloud = read_message(path, message, layout.metres) if message else _read_file(path, layout)
    if stated := layout.dataset:
        intensity, colour = stated.intensity or cloud.intensity_range, stated.colour or cloud.colour_range
        return replace(cloud, dataset=stated, intensity_range=intensity, colour_range=colour)
    if cloud.dataset and cloud.dataset.intensity == "unbounded":  # which no values can contradict
        return replace(cloud, intensity_range="unbounded")
    return cloud


def _read_file(path: Path, layout: Layout) -> Cloud:
    if layout.columns is not None and not 3 <= layout.columns <= 1024:
        raise InputError(f"--columns is {layout.columns}. Give the count of numbers for each point, 3 to 1024.")
    if layout.dtype is not None:
        layout = replace(layout, dtype=parse_dtype(layout.dtype))
    described = layout.columns or layout.dtype or (layout.dataset and layout.dataset.columns)
    kind = KINDS.get(path.suffix.lower(), "raw" if described else None)
    with reading(path, kind or "a scan"):
        if path.suffix.lower() == ".label":
            raise InputError("holds labels, not points. Name the .bin scan: its labels are read with it.")
        if kind not in READERS:
            raise InputError(
                f"its ending is not that of a known scan format ({', '.join(KINDS)}). "
                "Convert it, or if it holds raw numbers give --columns and --dtype."
            )
        return READERS[kind](path, layout)
