"""Charts as SVG and PNG. Panels sit in equal cells, so that the page can lay them out again for any width."""

from __future__ import annotations

import io
import math
import textwrap
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, MultipleLocator, NullLocator

from sparsebench.report.content import RING, Bars, Chart, Picture, Plot, Swatch

# In inches. A cell is as wide as a phone's screen. Margins are fixed: a layout engine would double the time.
WIDTH, PLOT_HEIGHT, BAR_HEIGHT, LINE_HEIGHT, MARGIN = 3.8, 2.3, 0.4, 0.17, 0.12
COLUMNS, CROWDED = 3, 60
TITLE_CHARACTERS, BAR_CHARACTERS, FOOTER_CHARACTERS = 42, 50, 62
RULE_CHARACTERS, AXES_CHARACTERS = 22, 54  # the most in a rule's label, and what fits across a plot
INK, QUIET, RULE = "#1c2430", "#5b6675", "#e1e5ea"
STYLE = {
    "font.size": 8.5,
    "font.family": ["DejaVu Sans", "sans-serif"],
    "text.color": INK,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "sparsebench",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": QUIET,
    "axes.labelcolor": QUIET,
    "axes.axisbelow": True,
    "xtick.color": QUIET,
    "ytick.color": QUIET,
    "grid.color": RULE,
}


@dataclass(frozen=True)
class Sheet:
    svg: bytes
    png: bytes
    columns: int
    cell_height: float
    height: float  # with the legend and the footer


def draw(chart: Chart, origin: str) -> Sheet:
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()  # a user's matplotlibrc may ask for TeX, or crop the sheet
        mpl.rcParams.update(STYLE)  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return _sheet(chart, origin)


def _sheet(chart: Chart, origin: str) -> Sheet:
    titles = [_wrapped(panel.title) for panel in chart.panels]
    heading = MARGIN + LINE_HEIGHT * max(map(len, titles))
    cell_height = heading + max(
        BAR_HEIGHT * len(p.bars) + 0.3 if isinstance(p, Bars) else PLOT_HEIGHT for p in chart.panels
    )
    columns = 2 if len(chart.panels) == 4 else min(COLUMNS, len(chart.panels))
    longest = min(max(map(len, chart.legend), default=0), TITLE_CHARACTERS)
    across = max(int(columns * WIDTH / (0.6 + 0.075 * longest)), 1)
    footer = textwrap.wrap(_printable(f"{chart.caption} {origin}"), columns * FOOTER_CHARACTERS)
    footer_height = 0.13 * len(footer) + MARGIN
    legend_height = 0.2 * math.ceil(len(chart.legend) / across) + MARGIN + footer_height
    width, height = columns * WIDTH, math.ceil(len(chart.panels) / columns) * cell_height + legend_height
    figure = Figure(figsize=(width, height))
    for index, (panel, title) in enumerate(zip(chart.panels, titles, strict=True)):
        x, top = index % columns * WIDTH + MARGIN, height - index // columns * cell_height
        figure.text(x / width, (top - MARGIN / 2) / height, "\n".join(title), va="top", weight="bold", size=9)
        left, below, right = (0.55, 0.52, 0.15) if isinstance(panel, Plot) else (0, 0.2, 0)
        box = x + left, top - cell_height + below, WIDTH - 2 * MARGIN - left - right, cell_height - heading - below
        axes = figure.add_axes((box[0] / width, box[1] / height, box[2] / width, box[3] / height))
        if isinstance(panel, Bars):
            _bars(axes, panel, box[3])
        elif isinstance(panel, Plot):
            _plot(axes, panel)
        else:
            _picture(axes, panel)
    if chart.legend:
        handles = [Line2D([], [], ls="", **_marker(swatch)) for swatch in chart.legend.values()]
        names = [_shortened(name, TITLE_CHARACTERS) for name in chart.legend]
        corner = MARGIN / 2 / width, (footer_height + MARGIN / 2) / height
        figure.legend(handles, names, loc=corner, ncols=across, frameon=False, handletextpad=0.1, borderpad=0)
    figure.text(MARGIN / width, MARGIN / height, "\n".join(footer), va="bottom", size=7, color=QUIET)
    svg, png = io.BytesIO(), io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    figure.savefig(png, format="png", dpi=150, pil_kwargs={"compress_level": 2})
    return Sheet(svg.getvalue(), png.getvalue(), columns, cell_height, height)


def _bars(axes: Axes, panel: Bars, height: float) -> None:
    """Each bar has its name and value above it, where even a long name has room."""
    totals = [sum(value for value, _ in bar.parts) for bar in panel.bars]
    # A very wide interval runs off the edge, so that it does not flatten every bar.
    ends = [min(bar.interval.high, 2 * max(totals)) for bar in panel.bars if bar.interval]
    ends += [value for bar in panel.bars for value, _ in bar.tails]
    reach = max(totals + ends) * 1.02 or 1
    axes.set(xlim=(0, reach), ylim=(height / BAR_HEIGHT, 0))
    axes.set_axis_off()
    if panel.note:
        axes.text(0, len(panel.bars) + 0.3, panel.note, size=7.5, color=QUIET)
    for row, bar in enumerate(panel.bars):
        colour, y, start = INK if bar.parts else QUIET, row + 0.7, 0.0
        axes.text(0, row + 0.42, _shortened(bar.label, BAR_CHARACTERS - len(bar.text)), color=colour)
        axes.text(reach, row + 0.42, bar.text, ha="right", color=colour)
        corners = [y - 0.17, y - 0.17, y + 0.17, y + 0.17]
        axes.fill([0, reach, reach, 0], corners, color="#f3f5f7", lw=0)
        for value, swatch in bar.parts:
            end = start + value
            axes.fill([start, end, end, start], corners, color=swatch.colour, lw=0)
            start = end
        if bar.interval:
            axes.plot([bar.interval.low, bar.interval.high], [y, y], color=INK, lw=1, marker="|", ms=5)
        for value, swatch in bar.tails:
            axes.plot([value], [y], ms=4.5, mec="white", mew=0.5, **_marker(swatch))


def _plot(axes: Axes, panel: Plot) -> None:
    for series in panel.series:
        x, y = zip(*series.points, strict=True)
        if series.style == "rings":
            axes.plot(x, y, ls="", ms=12, mew=1.2, **_marker(series.swatch))
        elif series.style == "steps":
            axes.plot(
                x, y, color=series.swatch.colour, lw=1.2, drawstyle="steps-mid", marker="o" if len(x) == 1 else ""
            )
        else:
            broken = any(map(math.isnan, y))  # then a point may have no line to show it
            size = 7 if series.style == "dots" else 4.5 if len(x) < CROWDED else 1.5 if broken else 0
            axes.plot(x, y, ls="-" if series.style == "line" else "", lw=1.2, ms=size, **_marker(series.swatch))
        if series.intervals:
            at, low, high = zip(*((x, one.low, one.high) for x, one in series.intervals), strict=True)
            axes.vlines(at, low, high, color=series.swatch.colour, lw=1, alpha=0.6)
    values = [y for series in panel.series for _, y in series.points if not math.isnan(y)]
    if panel.logarithmic:
        axes.set(xscale="log", yscale="log", ylim=(min(values) / 1.6, max(values) * 1.6))
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(values) < 100 * min(values) else (1,)))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_minor_locator(NullLocator())
    else:
        middle, reach = (max(values) + min(values)) / 2, max(0.7 * (max(values) - min(values)), (panel.y_span or 0) / 2)
        axes.set_ylim((max(middle - reach, 0), middle + reach) if panel.y_span else (0, max(values) * 1.15 or 1))
        axes.yaxis.set_major_locator(MultipleLocator(0.01) if panel.y_span and reach < 0.03 else MaxNLocator(4))
    axes.yaxis.set_major_formatter(FuncFormatter(_tick))
    if panel.x_ticks is None:
        axes.set_xlim(0, max(x for series in panel.series for x, _ in series.points) * 1.15 or 1)
        axes.xaxis.set(major_locator=MaxNLocator(4), major_formatter=FuncFormatter(_tick))
    else:
        axes.set_xticks(list(panel.x_ticks), list(panel.x_ticks.values()))
    _rules(axes, panel.rules or {})
    axes.grid(axis="y")
    axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
    # With their places given, matplotlib does not measure every tick to find them.
    axes.xaxis.set_label_coords(0.5, -0.15)
    axes.yaxis.set_label_coords(-0.15, 0.5)
    axes.set_title("", y=1)


def _rules(axes: Axes, rules: Mapping[float, str]) -> None:
    """From the right, a rule gets its label if there is room beside the last label."""
    if not 0 < len(rules) < CROWDED:
        return
    across, (left, right), free = axes.get_xaxis_transform(), axes.get_xlim(), math.inf
    axes.vlines(list(rules), 0, 1, transform=across, color=QUIET, lw=0.7, linestyles="dotted", zorder=1)
    for x in sorted(rules, reverse=True):
        text = _shortened(rules[x], RULE_CHARACTERS)
        half = (right - left) * (len(text) + 1) / AXES_CHARACTERS / 2
        middle = min(x, right - half)
        if middle + half <= free:
            axes.text(middle, 1.01, text, transform=across, ha="center", va="bottom", size=6.5, color=QUIET)
            free = middle - half


def _picture(axes: Axes, panel: Picture) -> None:
    axes.plot(*zip(*panel.cells, strict=True), ls="", marker="s", ms=1.3, mew=0, color=INK, rasterized=True)
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_axis_off()
    axes.text(0, -0.01, panel.text, transform=axes.transAxes, va="top", color=QUIET)


def _marker(swatch: Swatch) -> dict[str, Any]:
    """Keywords for matplotlib."""
    return {"marker": swatch.marker, "color": swatch.colour, "fillstyle": "none" if swatch.marker == RING else "full"}


def _tick(value: float, _: object) -> str:
    return f"{value / 1000:g}k" if value >= 10_000 else f"{value:g}"


def _printable(text: str) -> str:
    """XML cannot hold control characters."""
    return "".join(character if character.isprintable() else " " for character in text)


def _shortened(text: str, most: int) -> str:
    """Versions differ at the end, so the middle goes."""
    half = (most - 1) // 2
    return _printable(text if len(text) <= most else f"{text[:half]}…{text[-half:]}")


def _wrapped(title: str) -> list[str]:
    return textwrap.wrap(_shortened(title, 2 * TITLE_CHARACTERS), TITLE_CHARACTERS) or [""]
