"""The true boxes of some scans, for judging a detector."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.scans.columns import plain_name
from sparsebench.scans.limits import reading
from sparsebench.scans.paths import scan_name
from sparsebench.scans.positions import NAME_COLUMNS, scan_names
from sparsebench.scans.text import COMMENTS, Table, read_table
from sparsebench.scans.units import metres_in

CLASS_COLUMNS = ("class", "label", "category")


def read_boxes(path: Path, classes: Sequence[str]) -> dict[str, np.ndarray]:
    """By the scan's name without its endings, a row of class number, x and y for each of its boxes.

    A row that holds only a scan's name says that it is labelled, and has no objects.
    """
    with reading(path, "a table of boxes"):
        table = read_table(path, least_numbers=2, as_text=True)
        headings = table.header or []
        header = [plain_name(name) for name in headings]
        scan, kind = (next((name for name in names if name in header), None) for names in (NAME_COLUMNS, CLASS_COLUMNS))
        if scan is None or kind is None or not {"x", "y"} <= set(header):
            above = f", but the line above it is {','.join(headings)[:60]!r}" if headings else ""
            raise InputError(f"needs a header with the columns scan, class, x and y before its first box{above}.")
        names = scan_names(table, header.index(scan))
        kinds = table.rows[header.index(kind)].fillna("").str.strip()
        x, y = (table.numbers(place) * metres_in(headings[place]) for place in map(header.index, "xy"))
        points = table.numbers(header.index("points")) if "points" in header else np.ones(len(names))
        numbers = {plain_name(name): number for number, name in enumerate(classes)}
        labels = {text: numbers[plain_name(text)] for text in kinds.unique() if plain_name(text) in numbers}
        empty = _named_above(path, table, header.index(scan), [header.index(name) for name in (kind, "x", "y")])
        boxes: dict[str, list[tuple[int, float, float]]] = {name: [] for name in empty}
        for row, (name, text, *centre, inside) in enumerate(zip(names, kinds, x, y, points, strict=True), start=1):
            if name.startswith("#") or (not name and not text and np.isnan(centre).all()):
                continue
            found = boxes.setdefault(name, [])
            if name and not text and np.isnan(centre).all():
                continue
            if not (name and text and np.isfinite(centre).all()):
                raise InputError(f"data row {row} lacks a scan, a class, x or y. Complete or remove it.")
            if text not in labels:
                raise InputError(
                    f"data row {row} has the class {text[:40]!r}, and the network's are {', '.join(classes)}. "
                    "Rename it, or remove the boxes that are not to be scored."
                )
            if inside != 0:  # no detector can see a box without points
                found.append((labels[text], centre[0], centre[1]))
        return {name: np.array(rows, np.float64).reshape(-1, 3) for name, rows in boxes.items()}


def _named_above(path: Path, table: Table, scan: int, of_a_box: list[int]) -> list[str]:
    """A table starts at its first two numbers, so scans without objects that come first lie above it."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [line.strip("\n") for line in itertools.islice(file, table.start)]
    names = []
    for line in reversed(lines):
        cells = dict(enumerate(cell.strip("\"' ") for cell in line.split(table.separator)))
        if "x" in map(plain_name, cells.values()):  # the header
            break
        if not cells.get(scan) or line.startswith(COMMENTS):
            continue
        if any(map(cells.get, of_a_box)):
            raise InputError(f"the line {line[:60]!r} lacks x or y. Complete or remove it.")
        names.append(scan_name(cells[scan]))
    return names
