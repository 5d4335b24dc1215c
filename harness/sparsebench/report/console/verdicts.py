"""The gate's verdicts for a terminal, a pull request or a program."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict

from sparsebench.report.console.tables import print_line, print_table
from sparsebench.report.formatting import escape, number, workload_name
from sparsebench.results.analysis.caveats import counted
from sparsebench.results.analysis.gate import INCONCLUSIVE, NO_REGRESSION, REGRESSION, Comparison, Outcome
from sparsebench.results.analysis.stats import Interval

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
HEADLINES = {NO_REGRESSION: "No regression", REGRESSION: "Regression", INCONCLUSIVE: "Inconclusive"}
DISTINCTIONS: tuple[Callable[[Comparison], str], ...] = (
    lambda one: f"target {one.target}",
    lambda one: f"host {one.host}",
    lambda one: counted(one.threads, "thread"),
    lambda one: f"against {one.baseline}",
    lambda one: " to ".join(one.records),
)


def _name(one: Comparison, among: list[Comparison]) -> str:
    """As short as tells the comparisons apart."""
    name = workload_name(one.workload, one.precision)
    if any(other.candidate != one.candidate for other in among):
        name += f" on {one.candidate}"
    subject = one.workload, one.precision, one.candidate
    namesakes = [other for other in among if (other.workload, other.precision, other.candidate) == subject]
    for distinction in DISTINCTIONS:
        alike = [other for other in namesakes if distinction(other) == distinction(one)]
        if len(alike) < len(namesakes):
            name += f", {distinction(one)}"
        namesakes = alike
    return name


def _row(one: Comparison, among: list[Comparison]) -> list[str]:
    def span(ratio: Interval | None) -> str:
        return f"{ratio.low:.3f} to {ratio.high:.3f}" if ratio else "-"

    def change(pair: tuple[float, float] | None) -> str:
        return " to ".join(map(number, pair)) if pair else "-"

    latency, maps = (f"{ratio.estimate:.3f}" if ratio else "-" for ratio in (one.latency_ratio, one.kernel_map_ratio))
    figures = [latency, span(one.latency_ratio), change(one.latency_ms), maps, change(one.peak_memory_mb)]
    return [_name(one, among), one.verdict, *figures, str(one.processes or "-")]


def _uncompared(outcome: Outcome) -> list[str]:
    among = outcome.comparisons
    return outcome.uncompared + [f"{_name(one, among)}: {figure}" for one in among for figure in one.uncompared]


def _headline(outcome: Outcome) -> str:
    sides = dict.fromkeys(f"{one.candidate} against {one.baseline}" for one in outcome.comparisons)
    headline = f"{HEADLINES[outcome.exit_code]}: {', '.join(sides) or 'nothing was compared'}"
    if any(one.reduced for one in outcome.comparisons):
        headline += ", on reduced frames"
    if sides and (uncompared := _uncompared(outcome)):
        headline += f"; {len(uncompared)} not compared"
    return headline


def _findings(outcome: Outcome) -> list[str]:
    comparisons, lines = outcome.comparisons, []
    for one in comparisons:
        remarks = list(one.regressions)
        if one.moved_layers_ms:
            moved = ", ".join(f"{layer} {ms:+.2f} ms" for layer, ms in one.moved_layers_ms.items())
            remarks.append(f"the time moved most in {moved}")
        if one.note:
            remarks.append(one.note)
        lines += [f"{_name(one, comparisons)}: {remark}" for remark in remarks]
    lines += [f"not compared: {line}" for line in _uncompared(outcome)]
    lines += [f"only in the candidate: {line}" for line in outcome.added]
    if reduced := dict.fromkeys(one.workload for one in comparisons if one.reduced):
        lines.append(f"reduced frames, smaller than real scans: {', '.join(reduced)}; use --scan or the suite full")
    changes = dict.fromkeys(change for one in comparisons for change in one.changes)
    lines += [f"changed: {change}" for change in changes]
    if comparisons and not changes:
        lines.append("nothing differs in the stack or the settings")
    return lines


def print_terminal(outcome: Outcome) -> None:
    if outcome.comparisons:
        print_table(HEADERS, [_row(one, outcome.comparisons) for one in outcome.comparisons], left=2)
        print_line("")
    print_line("\n".join([*_findings(outcome), "", _headline(outcome)]))


def print_markdown(outcome: Outcome) -> None:
    lines = [f"### {escape(_headline(outcome))}", ""]
    if outcome.comparisons:
        lines += [f"| {' | '.join(HEADERS)} |", "|---|---|" + "--:|" * (len(HEADERS) - 2)]
        lines += [f"| {' | '.join(map(escape, _row(one, outcome.comparisons)))} |" for one in outcome.comparisons]
        lines.append("")
    print_line("\n".join([*lines, *(f"- {escape(line)}" for line in _findings(outcome))]))


def print_json(outcome: Outcome) -> None:
    content = {
        "outcome": HEADLINES[outcome.exit_code].lower(),
        "exit_code": outcome.exit_code,
        "comparisons": [asdict(one) for one in outcome.comparisons],
        "uncompared": _uncompared(outcome),
        "added": outcome.added,
    }
    print(json.dumps(content, indent=1))
