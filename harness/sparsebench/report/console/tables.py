"""Tables for the terminal. Cells are text, never markup."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from sparsebench.common.terminal import plain
from sparsebench.report.content import Row, as_cell

STYLES = {
    "ok": "green",
    "mismatch": "red",
    "crashed": "red",
    "slower": "red",
    "regression": "red",
    "wrong": "red",
    "broken": "red",
}


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """The first `left` columns are aligned left, and the others right."""
    table = Table(box=None, pad_edge=False, header_style="bold", collapse_padding=True, padding=(0, 2))
    for column, header in enumerate(headers):
        table.add_column(header, justify="left" if column < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(plain(str(cell)), style=STYLES.get(str(cell), "")) for cell in row))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


def print_rows(rows: Sequence[Row], left: int, unless_empty: Sequence[str] = ()) -> None:
    """The first row's keys are the headers. The columns `unless_empty` are left out where they hold nothing."""
    headers = [header for header in rows[0] if header not in unless_empty or any(row.get(header) for row in rows)]
    print_table(headers, ([as_cell(row.get(header)).text for header in headers] for row in rows), left)


def print_line(text: str) -> None:
    print(plain(text), flush=True)
