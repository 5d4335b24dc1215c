"""Scores on labelled scans, and what they cost in latency."""

from __future__ import annotations

from collections.abc import Iterator

from sparsebench.report.content import (
    Block,
    Cell,
    Chart,
    Plot,
    Row,
    Section,
    Series,
    Swatch,
    Tone,
    cell,
    section,
    table,
)
from sparsebench.report.formatting import told_apart
from sparsebench.report.scores import basis, class_rows
from sparsebench.report.study import Study
from sparsebench.results.analysis.accuracy import evaluations_of, score_drop, subject
from sparsebench.results.analysis.caveats import counted
from sparsebench.results.analysis.newest import recency
from sparsebench.results.analysis.questions import grouped, question, typical_voxels
from sparsebench.results.analysis.standings import Ranked
from sparsebench.results.evaluations import Evaluation
from sparsebench.results.metrics import MAIN_SCORES, TITLES

MARKERS = {"fp32": "o", "tf32": "v", "fp16": "s", "bf16": "D", "int8": "^"}
TONES: dict[str, Tone] = {"ok": "good", "unsupported": "quiet", "unavailable": "quiet"}
SCORE_SPAN = 0.025  # the least that an axis covers, so that a rounding error does not look like a cliff
DISTINCTIONS = (
    lambda one: one.target,
    lambda one: one.workload.weights or "untrained",
    lambda one: f"{counted(one.scans.found, 'scan')} from {one.scans.first}",
    lambda one: f"{one.created:%Y-%m-%d %H:%M:%S}",
)


def accuracy(study: Study) -> Section:
    groups = grouped(study.evaluations, lambda one: (subject(one), one.target))
    newest = [group[-1] for group in groups]
    names = told_apart(newest, (one.workload.name for one in newest), DISTINCTIONS)
    panels, legend = [], {}
    tables: list[Block] = []
    for name, group in zip(names, groups, strict=True):
        timed = _timed(study, group)
        dots = []
        for one in group:
            if one.id in timed and one.score is not None:
                swatch = Swatch(study.swatches[one.case.engine].colour, MARKERS.get(one.precision, "X"))
                legend[f"{one.case.engine} {one.precision}"] = swatch
                dots.append(Series(swatch, [(timed[one.id].latency_ms.estimate, one.score)], "dots"))
        if dots:
            panels.append(Plot(name, "median ms", TITLES[MAIN_SCORES[group[0].task]], dots, y_span=SCORE_SPAN))
        scored = [one for one in group if one.case.scores]
        notes = [*map(basis, scored[:1]), *map(_timed_on, list(timed.values())[:1])]
        tables.append(table(f"Scores of {name}", _rows(study, group, timed), " ".join(notes)))
        tables.append(table(f"Classes of {name}", class_rows(scored), folded=True))
    return section(
        "Accuracy",
        "From sparsebench evaluate, on every labelled scan. A score has a latency beside it only where a run timed the "
        "same network and weights, in that precision, on that version of the engine.",
        Chart("accuracy", "Accuracy against latency; towards the upper left is better.", panels, legend),
        *tables,
    )


def _timed(study: Study, group: list[Evaluation]) -> dict[str, Ranked]:
    """By evaluation. All are on one machine, input and thread count: the newest of those that cover the most."""
    pairs = []
    for one in study.passed:
        scored = [evaluation for evaluation in evaluations_of(one, group) if evaluation.case.scores]
        alike = [evaluation for evaluation in scored if evaluation.threads == one.record.threads]
        pairs += [(one, evaluation) for evaluation in alike or scored]
    pairs.sort(key=lambda pair: recency(pair[0].record))
    by_question = grouped(pairs, lambda pair: question(pair[0].record, "precision"))
    found = [{evaluation.id: one for one, evaluation in same} for same in by_question]
    return max(reversed(found), key=len, default={})


def _timed_on(one: Ranked) -> str:
    record = one.record
    frames = f"{'simulated frames' if record.input.simulated else 'frames'} of about {typical_voxels(record):,} voxels"
    return f"Latency is for {frames}, on {record.host.hardware.name} with {counted(record.threads, 'thread')}."


def _rows(study: Study, group: list[Evaluation], timed: dict[str, Ranked]) -> Iterator[Row]:
    for one in group:
        case, overall = one.case, one.case.scores.overall if one.case.scores else {}
        yield {
            "Engine": study.engine(case.engine),
            "Version": case.stack.engine_version if case.stack else None,
            "Precision": one.precision,
            "Threads": one.threads,
            "Status": Cell(case.status.replace("_", " "), tone=TONES.get(case.status, "bad")),
            **{TITLES.get(name, name): cell(score, ".4f") for name, score in overall.items()},
            "Drop from fp32": cell(score_drop(one, study.evaluations), ".4f") if one.precision != "fp32" else None,
            "Median ms": timed[one.id].latency_ms.estimate if one.id in timed else None,
            "Calibrated on": one.workload.int8.calibration if one.workload.int8 else None,
            "Why": case.reason,
        }
