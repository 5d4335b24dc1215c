"""Reads a scan of any supported kind, chosen by the ending of its name."""

from pathlib import Path

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.scans import formats
from sparsebench.scans.cloud import Cloud
from sparsebench.scans.limits import reading
from sparsebench.scans.paths import KINDS
from sparsebench.scans.raw import parse_dtype, read_raw

READERS = {
    "feather": formats.read_feather,
    "PCD": formats.read_pcd,
    "PLY": formats.read_ply,
    "LAS": formats.read_las,
    "NumPy": formats.read_npy,
    "text": formats.read_text,
}


def read_scan(path: Path, columns: int | None = None, dtype: str | None = None) -> Cloud:
    """`columns` and `dtype` describe a raw file. Formats that describe themselves ignore them."""
    if columns is not None and not 3 <= columns <= 1024:
        raise InputError(f"--columns is {columns}. Give the count of numbers for each point, 3 to 1024.")
    dtype = None if dtype is None else parse_dtype(dtype)
    kind = KINDS.get(path.suffix.lower(), "raw" if columns or dtype else None)
    # NaN and overflow are expected in files, and are dealt with where they matter.
    with reading(path, kind or "a scan"), np.errstate(all="ignore"):
        if path.suffix.lower() == ".label":
            raise InputError("holds labels, not points. Name the .bin scan: its labels are read with it.")
        if kind is None:
            raise InputError(
                f"its ending is not that of a known scan format ({', '.join(KINDS)}). "
                "Convert it, or if it holds raw numbers give --columns and --dtype."
            )
        return read_raw(path, columns, dtype) if kind == "raw" else READERS[kind](path)
