"""The gate's verdicts for a terminal, a pull request or a program."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict

from sparsebench.report.console.tables import print_line, print_rows
from sparsebench.report.formatting import escape, number, told_apart, workload_name
from sparsebench.results.analysis.caveats import counted
from sparsebench.results.analysis.gate import INCONCLUSIVE, NO_REGRESSION, REGRESSION, Comparison, Outcome

HEADLINES = {NO_REGRESSION: "No regression", REGRESSION: "Regression", INCONCLUSIVE: "Inconclusive"}
DISTINCTIONS: tuple[Callable[[Comparison], str], ...] = (
    lambda one: f"target {one.target}",
    lambda one: f"host {one.host}",
    lambda one: counted(one.threads, "thread"),
    lambda one: f"against {one.baseline}",
    lambda one: " to ".join(one.records),
)


def _named(outcome: Outcome) -> list[tuple[str, Comparison]]:
    """As short as tells the comparisons apart."""
    comparisons = outcome.comparisons
    several = len({one.candidate for one in comparisons}) > 1
    names = (workload_name(c.workload, c.precision) + (f" on {c.candidate}" if several else "") for c in comparisons)
    return list(zip(told_apart(comparisons, names, DISTINCTIONS), comparisons, strict=True))


def _verdict(one: Comparison) -> tuple[str, str]:
    """Of the whole row, with its cause. The comparison's own verdict is only that on latency."""
    if one.verdict in ("wrong", "broken"):
        return one.verdict, one.regressions[0].partition(":")[0]
    if one.regressions:
        causes = [line.partition(" is up")[0].partition(":")[0] for line in one.regressions]  # without their figures
        return "slower" if one.verdict == "slower" else "regression", ", ".join(causes)
    if one.uncompared:
        return "inconclusive", "not everything was compared"
    if one.verdict == "inconclusive":
        return one.verdict, "the interval is too wide" if one.latency_ratio else "too few processes"
    return one.verdict, ""


def _row(name: str, one: Comparison) -> dict[str, str]:
    time, maps = one.latency_ratio, one.kernel_map_ratio
    verdict, cause = _verdict(one)
    return {
        "workload": name,
        "verdict": verdict,
        "cause": cause,
        "time ratio": f"{time.estimate:.3f}" if time else "-",
        "interval": f"{time.low:.3f} to {time.high:.3f}" if time else "-",
        "latency ms": " to ".join(map(number, one.latency_ms)) if one.latency_ms else "-",
        "kernel-map ratio": f"{maps.estimate:.3f}" if maps else "-",
        "peak MB": " to ".join(map(number, one.peak_memory_mb)) if one.peak_memory_mb else "-",
        "processes": str(one.processes or "-"),
    }


def _uncompared(outcome: Outcome) -> list[str]:
    return outcome.uncompared + [f"{name}: {figure}" for name, one in _named(outcome) for figure in one.uncompared]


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
    for name, one in _named(outcome):
        remarks = list(one.regressions)
        if one.moved_layers_ms:
            moved = ", ".join(f"{layer} {ms:+.2f} ms" for layer, ms in one.moved_layers_ms.items())
            remarks.append(f"the time moved most in {moved}")
        if one.note:
            remarks.append(one.note)
        lines += [f"{name}: {remark}" for remark in remarks]
    lines += [f"not compared: {line}" for line in _uncompared(outcome)]
    lines += [f"only in the candidate: {line}" for line in outcome.added]
    if reduced := dict.fromkeys(one.workload for one in comparisons if one.reduced):
        lines.append(f"reduced frames, smaller than real scans: {', '.join(reduced)}; use --scan or the suite full")
    changes = dict.fromkeys(change for one in comparisons for change in one.changes)
    lines += [f"changed: {change}" for change in changes]
    if comparisons and not changes:
        lines.append("nothing differs in the stack or the recorded settings")
    return lines


def print_terminal(outcome: Outcome) -> None:
    if outcome.comparisons:
        print_rows([_row(name, one) for name, one in _named(outcome)], left=3, unless_empty=["cause"])
        print_line("")
    print_line("\n".join([*_findings(outcome), "", _headline(outcome)]))


def print_markdown(outcome: Outcome) -> None:
    lines = [f"### {escape(_headline(outcome))}", ""]
    if rows := [_row(name, one) for name, one in _named(outcome)]:
        lines += [f"| {' | '.join(rows[0])} |", "|---|---|---|" + "--:|" * (len(rows[0]) - 3)]
        lines += [f"| {' | '.join(map(escape, row.values()))} |" for row in rows]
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
