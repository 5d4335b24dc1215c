"""What the terminal and the report both say of evaluations that have scores."""

from __future__ import annotations

from sparsebench.report.content import Row, cell
from sparsebench.report.formatting import told_apart
from sparsebench.results.analysis.accuracy import Accuracy
from sparsebench.results.analysis.caveats import counted
from sparsebench.results.evaluations import Evaluation
from sparsebench.results.metrics import CLASS_SCORES, MAIN_SCORES, TITLES

DISTINCTIONS = (lambda one: counted(one.threads, "thread"), lambda one: f"{one.created:%Y-%m-%d %H:%M:%S}")


def class_rows(scored: list[Evaluation]) -> list[Row]:
    """A row for each class, and a column for each evaluation."""
    if not scored or scored[0].task not in CLASS_SCORES:
        return []
    names = told_apart(scored, (f"{one.case.engine} {one.precision}" for one in scored), DISTINCTIONS)
    columns = {name: one.case.scores.by_class for name, one in zip(names, scored, strict=True) if one.case.scores}
    return [
        {CLASS_SCORES[scored[0].task][1]: kind, **{name: cell(by[row], ".5f") for name, by in columns.items()}}
        for row, kind in enumerate(scored[0].scans.classes)
    ]


def score_text(score: Accuracy) -> str:
    drop = f" ({-score.drop:+.4f} from fp32)" if score.drop else ""
    return f"{TITLES[score.name]} {score.value:.4f}{drop} on {counted(score.scans, 'labelled scan')}"


def basis(one: Evaluation) -> str:
    case = one.case
    assert case.scores
    text = f"{one.workload.weights or 'Untrained weights'} on {counted(case.scans, 'scan')}: {case.scores.basis}."
    if skipped := one.scans.found - case.scans:
        text += f" Left out for want of labels: {counted(skipped, 'scan')}."
    if None in case.scores.by_class:
        present = sum(score is not None for score in case.scores.by_class)
        text += f" {TITLES[MAIN_SCORES[one.task]]} is over the {counted(present, 'class')} in the labels;"
        text += f" over all {len(case.scores.by_class)}, the others count as 0."
    return text
