"""Where each submap was recorded, for judging place recognition."""

from pathlib import Path

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.scans.columns import plain_name
from sparsebench.scans.limits import reading
from sparsebench.scans.paths import scan_name
from sparsebench.scans.text import Table, read_table
from sparsebench.scans.units import metres_in

NAME_COLUMNS = ("file", "filename", "file_name", "scan", "name", "timestamp")
POSITION_COLUMNS = (("northing", "easting"), ("x", "y"))


def scan_names(table: Table, column: int) -> list[str]:
    """Without folders or endings. An empty cell gives an empty name."""
    cells = table.rows[column].fillna("")
    names = {text: scan_name(text.strip()) for text in cells.unique()}
    return [names[text] for text in cells]


def read_positions(path: Path) -> dict[str, tuple[float, float]]:
    """(northing, easting) or (x, y), by the scan's file name without its endings."""
    with reading(path, "a table of positions"):
        table = read_table(path, least_numbers=2, as_text=True)
        headings = table.header or []
        header = [plain_name(name) for name in headings]
        key = next((name for name in NAME_COLUMNS if name in header), None)
        axes = next((pair for pair in POSITION_COLUMNS if set(pair) <= set(header)), None)
        if key is None or axes is None:
            raise InputError("needs the header timestamp,northing,easting or file,x,y. Add it as line 1.")
        names = scan_names(table, header.index(key))
        first, second = (table.numbers(place) * metres_in(headings[place]) for place in map(header.index, axes))
        positions: dict[str, tuple[float, float]] = {}
        for row, (name, a, b) in enumerate(zip(names, first, second, strict=True), start=1):
            position = float(a), float(b)
            if np.isnan(position).all() and (not name or name.startswith("#")):
                continue
            if not name or not np.isfinite(position).all():
                raise InputError(f"data row {row} lacks a name or a position. Complete or remove it.")
            if positions.setdefault(name, position) != position:
                raise InputError(f"gives {name!r} two different positions. Keep one, with its full name.")
        return positions
