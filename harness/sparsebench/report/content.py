"""What a report says, in no format. Every string is plain text."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from sparsebench.common.intervals import Interval
from sparsebench.report.formatting import number
from sparsebench.results.analysis.caveats import bounds

Tone = Literal["", "good", "bad", "quiet"]
MOST_PANELS = 24
RING = "h"  # the one marker that is drawn hollow


@dataclass(frozen=True)
class Swatch:
    """How a chart draws one engine or stage."""

    colour: str
    marker: str = "s"


@dataclass(frozen=True)
class Cell:
    text: str
    value: float | None = None  # what a number sorts by
    tone: Tone = ""
    swatch: Swatch | None = None


MISSING = Cell("-", tone="quiet")
Row = Mapping[str, Cell | str | float | None]
"""By header. None is what was not measured."""


@dataclass(frozen=True)
class Table:
    title: str
    headers: list[str]
    rows: list[list[Cell]]
    note: str = ""
    folded: bool = False

    @property
    def numeric(self) -> list[bool]:
        return [any(one.value is not None for one in column) for column in zip(*self.rows, strict=True)]


@dataclass(frozen=True)
class Bar:
    label: str
    text: str
    parts: Sequence[tuple[float, Swatch]] = ()  # none for an engine that has no result
    interval: Interval | None = None
    tails: Sequence[tuple[float, Swatch]] = ()


@dataclass(frozen=True)
class Bars:
    title: str
    bars: list[Bar]
    note: str = ""


@dataclass(frozen=True)
class Series:
    swatch: Swatch
    points: Sequence[tuple[float, float]]  # a y that is NaN breaks the line
    style: Literal["line", "dots", "steps", "rings"] = "line"
    intervals: Sequence[tuple[float, Interval]] = ()


@dataclass(frozen=True)
class Plot:
    title: str
    x_label: str
    y_label: str
    series: list[Series]
    x_ticks: Mapping[float, str] | None = None
    logarithmic: bool = False
    rules: Mapping[float, str] | None = None  # labelled vertical lines, by their x
    y_span: float | None = None  # the axis covers the values and at least this much, in place of starting at 0


@dataclass(frozen=True)
class Picture:
    title: str
    cells: list[tuple[int, int]]
    text: str


Panel = Bars | Plot | Picture


@dataclass(frozen=True)
class Chart:
    name: str  # of its files
    caption: str
    panels: Sequence[Panel]
    legend: Mapping[str, Swatch]
    origin: str = ""  # where it was measured, if not where the latencies were


@dataclass(frozen=True)
class Commands:
    title: str
    lines: list[str]


Block = Table | Chart | Commands


@dataclass(frozen=True)
class Section:
    title: str
    introduction: str
    blocks: list[Block]


@dataclass(frozen=True)
class Answer:
    subject: str
    sentence: str
    leaders: list[Cell]
    basis: str
    labels: list[str]
    warnings: list[str]
    costliest: str = ""  # where the fastest engine's time goes


@dataclass(frozen=True)
class MachineAnswers:
    """The answers for one target on one kind of machine."""

    title: str
    summary: list[str]
    warnings: list[str]  # that hold for every answer
    answers: list[Answer]


def table(title: str, rows: Iterable[Row], note: str = "", folded: bool = False) -> Table:
    """A column that holds nothing is left out."""
    cells = [{header: as_cell(value) for header, value in row.items()} for row in rows]
    every = dict.fromkeys(header for row in cells for header in row)
    headers = [header for header in every if any(row.get(header, MISSING) is not MISSING for row in cells)]
    return Table(title, headers, [[row.get(header, MISSING) for header in headers] for row in cells], note, folded)


def as_cell(value: Cell | str | float | None) -> Cell:
    if value is None or value == "":
        return MISSING
    if isinstance(value, Cell):
        return value
    if isinstance(value, str):
        return Cell(value)
    return Cell(f"{value:,}" if isinstance(value, int) else number(value), value)


def section(title: str, introduction: str, *blocks: Block) -> Section:
    """Without the blocks that hold no data."""

    return Section(title, introduction, [_shortened(block) for block in blocks if _holds_data(block)])


def _holds_data(block: Block) -> bool:
    if isinstance(block, Table):
        return bool(block.rows)
    return bool(block.panels if isinstance(block, Chart) else block.lines)


def _shortened(block: Block) -> Block:
    if not isinstance(block, Chart) or len(block.panels) <= MOST_PANELS:
        return block
    caption = f"{block.caption} These are the last {MOST_PANELS} of {len(block.panels):,} panels."
    return replace(block, caption=caption, panels=block.panels[-MOST_PANELS:])


def cell(value: float | None, form: str) -> Cell | None:
    return None if value is None else Cell(format(value, form), value)


def range_cell(low: float, high: float) -> Cell:
    return Cell(f"{number(low)} to {number(high)}", low)


def ratio_cell(ratio: Interval) -> Cell:
    tie = ", tie" if 1 in ratio else ""
    return Cell(f"{ratio.estimate:.2f}x ({bounds(ratio)}{tie})", ratio.estimate)
