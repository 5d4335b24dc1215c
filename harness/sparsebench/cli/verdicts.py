"""The gate's verdicts for a terminal, a pull request or a program."""

from __future__ import annotations

import json
from dataclasses import asdict

from sparsebench.analysis.gate import Comparison, exit_code
from sparsebench.analysis.stats import Interval
from sparsebench.cli.tables import print_line, print_table
from sparsebench.formatting import escape, number

HEADERS = (
    "workload",
    "verdict",
    "time ratio",
    "interval",
    "latency ms",
    "kernel-map ratio",
    "peak MB",
    "processes",
)
HEADLINES = {0: "No regression", 1: "Regression", 3: "Inconclusive"}


def _name(one: Comparison, among: list[Comparison]) -> str:
    several = len({other.candidate for other in among}) > 1
    return one.workload + f" {one.precision}" * (one.precision != "fp32") + f" on {one.candidate}" * several


def _row(one: Comparison, among: list[Comparison]) -> list[str]:
    def span(ratio: Interval | None) -> str:
        return f"{ratio.low:.3f} to {ratio.high:.3f}" if ratio else "-"

    def change(pair: tuple[float, float] | None) -> str:
        return " to ".join(map(number, pair)) if pair else "-"

    latency, maps = (f"{ratio.estimate:.3f}" if ratio else "-" for ratio in (one.latency_ratio, one.kernel_map_ratio))
    figures = [latency, span(one.latency_ratio), change(one.latency_ms), maps, change(one.peak_memory_mb)]
    return [_name(one, among), one.verdict, *figures, str(one.processes or "-")]


def _headline(comparisons: list[Comparison]) -> str:
    sides = dict.fromkeys(f"{one.candidate} against {one.baseline}" for one in comparisons)
    return f"{HEADLINES[exit_code(comparisons)]}: {', '.join(sides)}"


def _findings(comparisons: list[Comparison]) -> list[str]:
    lines = []
    for one in comparisons:
        moved = ", ".join(f"{layer} {ms:+.2f} ms" for layer, ms in one.moved_layers_ms.items())
        remarks = [*one.regressions, moved and f"the time moved most in {moved}", one.note]
        lines += [f"{_name(one, comparisons)}: {remark}" for remark in remarks if remark]
    changes = list(dict.fromkeys(change for one in comparisons for change in one.changes))
    return lines + ([f"changed: {change}" for change in changes] or ["nothing differs in the stack or the settings"])


def print_terminal(comparisons: list[Comparison]) -> None:
    print_table(HEADERS, [_row(one, comparisons) for one in comparisons], left=2)
    print_line("\n".join(["", *_findings(comparisons), "", _headline(comparisons)]))


def print_markdown(comparisons: list[Comparison]) -> None:
    rows = [HEADERS, *([escape(cell) for cell in _row(one, comparisons)] for one in comparisons)]
    table = [f"| {' | '.join(row)} |" for row in rows]
    table.insert(1, "|---|---|" + "--:|" * (len(HEADERS) - 2))
    findings = [f"- {escape(line)}" for line in _findings(comparisons)]
    print_line("\n".join([f"### {escape(_headline(comparisons))}", "", *table, "", *findings]))


def print_json(comparisons: list[Comparison]) -> None:
    code = exit_code(comparisons)
    content = {
        "outcome": HEADLINES[code].lower(),
        "exit_code": code,
        "comparisons": [asdict(one) for one in comparisons],
    }
    print(json.dumps(content, indent=1))
