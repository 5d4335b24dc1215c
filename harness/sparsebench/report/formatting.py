"""Numbers and users' text, as the terminal and the report show them."""

from __future__ import annotations

import re
from collections.abc import Mapping


def escape(text: object) -> str:
    """On one line, and unable to become a link, a tag, a mention, emphasis or a table's border."""
    line = " ".join(str(text).split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    line = re.sub(r"[\\`*_\[\]|#~!$]|:(?=//)|(?<=www)\.", r"\\\g<0>", line)
    return re.sub(r"(?<!\w)@", "@&#8203;", line)


def number(value: float | None) -> str:
    """Three significant figures or whole units; a dash for what was not measured."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def pairs_text(facts: Mapping[str, object]) -> str:
    return ", ".join(f"{key}={value}" for key, value in facts.items())


def workload_name(label: str, precision: str) -> str:
    return label if precision == "fp32" else f"{label} {precision}"


def at_most(count: int, items: list[str]) -> list[str]:
    return [*items[:count], f"and {len(items) - count:,} more"] if len(items) > count else items
