"""Tables of text as people save them: any common separator, decimal commas, titles and comments."""

from __future__ import annotations

import csv
import itertools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.scans.units import BRACKETS, METRES, is_unit, unit_among

if TYPE_CHECKING:
    import pandas as pd

NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
# A comma is tried late because it may be the decimal mark. None stands for runs of white space.
SEPARATORS = (";", "|", ",", None)
HEAD_LINES = 200
LONGEST_LINE = 10_000
COMMENTS = ("#", "//", "%")
GROUPED_NUMBER = re.compile(r"[+-]?\d{1,3}(([ \u00a0\u202f'\u2019]\d{3})+([.,]\d+)?|(,\d{3})+\.\d+|(\.\d{3})+,\d+)")
STATED_UNIT = re.compile(r"\b(?:units?|coordinates in)\b(.*)", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """`rows` has numbered columns. `header` names them, with their units, where the file does."""

    rows: pd.DataFrame
    header: list[str] | None
    decimal: str
    separator: str | None
    start: int  # the lines above the first row
    metres: float | None  # the unit that a title or comment states

    def numbers(self, column: int) -> np.ndarray:
        """One column as float64. An empty cell is NaN, and any other that is no number is an error."""
        cells = self.rows[column]
        if cells.dtype.kind in "fiu":
            return cells.to_numpy(np.float64)
        other_mark = "," if self.decimal == "." else "."
        for row, cell in cells.dropna().astype(str).str.strip().items():
            if cell and (other_mark in cell or not NUMBER.fullmatch(cell)):
                raise InputError(
                    f"column {column + 1} of data row {row + 1} holds {cell[:40]!r}, which is not a number "
                    f"like 1234{self.decimal}5. Correct or remove that row."
                )
        text = cells.astype(str).str.strip().str.replace(",", ".")
        return text.mask(text == "").to_numpy(np.float64)


def read_table(path: Path, least_numbers: int, as_text: bool = False) -> Table:
    """The table that starts at the first line with `least_numbers` numbers."""
    import pandas as pd

    with path.open(encoding="utf-8-sig", errors="replace") as file:
        head = [file.readline(LONGEST_LINE) for _ in range(HEAD_LINES)]
        start, separator = _find_start(head, least_numbers)
        cells = [_split(line, separator) for line in head[start:] if not line.startswith("#")]
        decimal = "," if any("," in c and NUMBER.fullmatch(c) for row in cells for c in row) else "."
        _refuse_grouped_numbers(head[: start + 1])
        header = _find_header(head[:start], separator, cells[0])
        width = max(len(cells[0]), len(header or ()))
        file.seek(0)
        for _ in range(start):
            file.readline(LONGEST_LINE)
        rows = pd.read_csv(
            file,
            sep=separator or r"\s+",
            header=None,
            decimal=decimal,
            comment=None if as_text else "#",
            skipinitialspace=True,
            dtype=str if as_text else None,
        )
    stated = (unit_among(words) for words in STATED_UNIT.findall("".join(head[:start])))
    metres = next((METRES[unit] for unit in stated if unit in METRES), None)
    return Table(rows.reindex(columns=range(width)), header, decimal, separator, start, metres)


def check_rows_are_whole(path: Path, table: Table) -> None:
    """pandas fills a short row as it does empty cells, which would hide a number that was cut off."""
    numeric = [place for place, cells in table.rows.items() if cells.dtype.kind in "fiu" and cells.notna().any()]
    if not numeric or table.rows[numeric[-1]].notna().all():
        return
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in itertools.islice(enumerate(file, start=1), table.start, None):
            cells = _split(line.partition("#")[0], table.separator)
            is_count = line.strip().isdigit() and line.endswith("\n")  # which heads each block of a PTS file
            if any(cells) and len(cells) <= numeric[-1] and not is_count:
                raise InputError(
                    f"line {number} is a short row, with {len(cells)} of {numeric[-1] + 1} values, so the file may be "
                    "truncated. Copy it again, or complete or remove that line."
                )


def _refuse_grouped_numbers(lines: list[str]) -> None:
    """Thousands separators would split a number into several, or make a row pass for a title."""
    for (number, line), separator in itertools.product(enumerate(lines, start=1), ";|,\t"):
        cells = [cell for cell in _split(line, separator) if cell]
        grouped = [cell for cell in cells if GROUPED_NUMBER.fullmatch(cell)]
        numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in cells) + len(grouped)
        is_row = numbers >= max(2, len(cells) - 1)
        if grouped and is_row and not line.lstrip().startswith(COMMENTS):
            raise InputError(
                f"line {number} holds {grouped[0]!r}, a number with thousands separators. Save it without them."
            )


def _split(line: str, separator: str | None) -> list[str]:
    if separator is None:
        return [cell.strip('"') for cell in line.split()]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _find_start(head: list[str], least_numbers: int) -> tuple[int, str | None]:
    for (start, line), separator in itertools.product(enumerate(head), SEPARATORS):
        cells = [cell for cell in _split(line, separator) if cell]
        numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in cells)
        if numbers >= least_numbers and not line.lstrip().startswith(COMMENTS):
            # Tabs keep empty cells and names with spaces apart, which runs of white space do not.
            tabbed = separator is None and line.strip().split("\t") == line.split()
            return start, "\t" if tabbed else separator
    _refuse_grouped_numbers(head)
    raise InputError(
        f"has no row of {least_numbers} or more numbers in its first {HEAD_LINES} lines. "
        "Save it as UTF-8 text with commas, semicolons, tabs or spaces between the numbers."
    )


def _find_header(above: list[str], separator: str | None, first_row: list[str]) -> list[str] | None:
    """The nearest line above with a name for each cell, past a row of units. A comment must name x."""
    filled = max(place for place, cell in enumerate(first_row) if cell) + 1
    units = fallback = None
    for line in reversed(above):
        headings = _split_headings(line.lstrip("#/% "), separator)
        names = [BRACKETS.sub("", heading) for heading in headings]
        is_comment = line.lstrip().startswith(COMMENTS)
        if units is None and sum(map(is_unit, headings)) > 1:
            units = headings
            continue
        if is_comment and "x" not in map(str.lower, names):
            continue
        if len(names) >= filled and any(names) and (len(names) == filled or not is_comment):
            if len(set(names[:filled])) == filled:
                return _with_units(headings, units or [])
            fallback = fallback or names
        elif {"x", "y", "z"} <= set(map(str.lower, names)) and not is_comment:
            raise InputError(f"its header has {len(names)} names for {filled} columns. Name every column.")
        elif any(NUMBER.fullmatch(name) for name in names[1:]) and len(names) > 2 and not is_comment:
            raise InputError(f"the line {line.strip()[:60]!r} is neither a header nor a full row. Remove it.")
    return fallback or units


def _split_headings(line: str, separator: str | None) -> list[str]:
    """What is in brackets stays with the name before it, whatever it holds."""
    line = re.sub(r"[(\[][^)\]]*[)\]]", lambda part: re.sub(r"[\s,;|]", "_", part[0]), line)
    if not re.match(r"\s*[(\[]", line):
        line = re.sub(r" +(?=[(\[])", "", line)
    return _split(line, separator)


def _with_units(names: list[str], units: list[str]) -> list[str]:
    # White space leaves no cell for a column without a unit, such as a leading point number.
    if len(units) < len(names) and all(map(is_unit, units)) and "x" in (lower := [name.lower() for name in names]):
        units = [""] * min(lower.index("x"), len(names) - len(units)) + units
    pairs = zip(names, itertools.chain(units, itertools.repeat("")), strict=False)
    return [
        f"{name}({unit.strip('()[]')})" if is_unit(unit) and not BRACKETS.search(name) else name for name, unit in pairs
    ]
