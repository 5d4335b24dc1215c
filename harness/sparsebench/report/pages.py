"""A study's content in its two formats."""

from __future__ import annotations

import base64
import re
from collections import Counter

from jinja2 import Environment, PackageLoader, StrictUndefined

from sparsebench.common.terminal import plain
from sparsebench.report import FIGURES, PAGE, TWIN, drawing
from sparsebench.report.answers import by_machine, overview
from sparsebench.report.content import Chart, Table
from sparsebench.report.formatting import escape
from sparsebench.report.sections import SECTIONS
from sparsebench.report.study import Study
from sparsebench.results.analysis.caveats import labels

SYMBOLS = {"o": "●", "s": "■", "D": "◆", "^": "▲", "v": "▼", "P": "✚", "X": "✖", "h": "○"}


def files_of(study: Study) -> dict[str, bytes]:
    """By path within the report's folder."""
    sections = [section for build in SECTIONS if (section := build(study)).blocks]
    origin = _origin(study)
    charts = [block for section in sections for block in section.blocks if isinstance(block, Chart)]
    sheets = {chart.name: drawing.draw(chart, chart.origin or origin) for chart in charts}
    content = {
        "overview": overview(study) if study.records else [],
        "machines": by_machine(study),
        "sections": sections,
        "sheets": sheets,
    }
    files: dict[str, bytes] = {}
    for name, sheet in sheets.items():
        files |= {f"{FIGURES}/{name}.svg": sheet.svg, f"{FIGURES}/{name}.png": sheet.png}
    templates = _templates()
    return files | {name: plain(templates.get_template(f"{name}.j2").render(content)).encode() for name in (TWIN, PAGE)}


def _origin(study: Study) -> str:
    """For a figure that is shown apart from the report."""
    machines = dict.fromkeys(f"{record.host.hardware.name}, {record.precision}" for record in study.records)
    caveats = Counter(label for record in study.records for label in labels(record))
    notes = [f"{label} in part" if count < len(study.records) else label for label, count in caveats.items()]
    return f"Measured on {'; '.join([*machines, *notes])}."


def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=lambda name: name == f"{PAGE}.j2",
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.globals |= {"cell_width": drawing.WIDTH, "figures": FIGURES, "symbols": SYMBOLS}
    templates.tests |= {
        "table": lambda block: isinstance(block, Table),
        "chart": lambda block: isinstance(block, Chart),
    }
    templates.filters |= {
        "md": escape,
        "base64": lambda content: base64.b64encode(content).decode(),
        "anchor": lambda title: re.sub(r"\W+", "-", title.lower()),
    }
    return templates
