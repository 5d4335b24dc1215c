"""The evaluations of one command, for a terminal or a program."""

from __future__ import annotations

import json

from sparsebench.report.console.tables import print_line, print_rows
from sparsebench.report.content import Cell, Row, cell
from sparsebench.report.scores import basis, class_rows
from sparsebench.results.analysis.accuracy import error_against_float64, score_drop
from sparsebench.results.evaluations import Evaluation
from sparsebench.results.metrics import TITLES
from sparsebench.results.tables import evaluation_row


def print_json(evaluations: list[Evaluation]) -> None:
    print(json.dumps([evaluation_row(one, evaluations) for one in evaluations], indent=1))


def print_terminal(evaluations: list[Evaluation]) -> None:
    scored = [one for one in evaluations if one.case.scores]
    if rows := class_rows(scored):
        print_rows(rows, left=1)
        print_line("")
    names = [name for one in scored[:1] if one.case.scores for name in one.case.scores.overall]
    print_rows([_row(one, names, evaluations) for one in evaluations], left=3)
    print_line("")
    for line in [*map(basis, scored[:1]), *_remarks(evaluations, scored)]:
        print_line(line)


def _row(one: Evaluation, names: list[str], evaluations: list[Evaluation]) -> Row:
    case = one.case
    row: dict[str, Cell | str | None] = {"engine": case.engine, "precision": one.precision, "status": case.status}
    row |= {TITLES[name]: cell(case.scores.overall[name] if case.scores else None, ".6f") for name in names}
    if len({other.precision for other in evaluations}) > 1:
        row["drop from fp32"] = cell(score_drop(one, evaluations), ".6f")
    return row | {"rel. L2": cell(error_against_float64(case), ".1e")}


def _remarks(evaluations: list[Evaluation], scored: list[Evaluation]) -> list[str]:
    lines = [f"note: {note}" for one in scored[:1] for note in one.case.notes]
    for one in evaluations:
        if one.case.status != "ok":
            lines.append(f"{one.case.engine} in {one.precision}: {one.case.status}: {one.case.reason}")
        if one.workload.int8:
            lines.append(f"int8 was calibrated on {one.workload.int8.calibration}.")
    if evaluations[0].workload.weights is None:
        lines.append("Weights are seeded and untrained, so these scores say nothing of a model; give --weights.")
    if scored:
        lines.append("Stored. After `sparsebench run`, the report and `recommend` set these scores against latency.")
    return list(dict.fromkeys(lines))
