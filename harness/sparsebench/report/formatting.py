"""Numbers and users' text, as the terminal and the report show them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from sparsebench.results.analysis.questions import Item, grouped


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


def told_apart(items: Sequence[Item], names: Iterable[str], distinctions: Iterable[Callable[[Item], str]]) -> list[str]:
    """The items' names, each lengthened by just those distinctions in which its namesakes differ."""
    found = list(names)
    for distinction in distinctions:
        for namesakes in grouped(range(len(items)), lambda index: found[index]):
            if len({distinction(items[index]) for index in namesakes}) > 1:
                for index in namesakes:
                    found[index] += f", {distinction(items[index])}"
    return found
