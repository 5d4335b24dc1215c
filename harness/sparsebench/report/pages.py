"""A study's content in its two formats."""

from __future__ import annotations

import base64
import re

from jinja2 import Environment, PackageLoader, StrictUndefined

from sparsebench import markdown
from sparsebench.report import FIGURES, PAGE, TWIN, drawing
from sparsebench.report.answers import overview, verdicts
from sparsebench.report.content import Chart, Table
from sparsebench.report.sections import SECTIONS
from sparsebench.report.study import Study
from sparsebench.terminal import plain

SYMBOLS = {"o": "●", "s": "■", "D": "◆", "^": "▲", "v": "▼", "P": "✚", "X": "✖", "h": "○", "d": "♦"}


def files_of(study: Study) -> dict[str, bytes]:
    """By path within the report's folder."""
    sections = [section for build in SECTIONS if (section := build(study)).blocks]
    sheets = {b.name: drawing.draw(b) for section in sections for b in section.blocks if isinstance(b, Chart)}
    content = {"overview": overview(study), "verdicts": verdicts(study), "sections": sections, "sheets": sheets}
    files = {}
    for name, sheet in sheets.items():
        files |= {f"{FIGURES}/{name}.svg": sheet.svg, f"{FIGURES}/{name}.png": sheet.png}
    templates = _templates()
    return files | {name: plain(templates.get_template(f"{name}.j2").render(content)).encode() for name in (TWIN, PAGE)}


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
        "md": markdown.escape,
        "base64": lambda content: base64.b64encode(content).decode(),
        "anchor": lambda title: re.sub(r"\W+", "-", title.lower()),
    }
    return templates
