"""Who computed the right answer, and what became of the others."""

from __future__ import annotations

from collections.abc import Iterator

from sparsebench.common.records import Case
from sparsebench.report.content import Cell, Row, Section, cell, section, table
from sparsebench.report.study import Study
from sparsebench.results.analysis.questions import grouped
from sparsebench.results.analysis.results import frame_results

SCORES = {
    "label_agreement": "Label agreement",
    "miou": "mIoU",
    "reference_miou": "Oracle's mIoU",
    "descriptor_cosine": "Least descriptor cosine",
    "neighbour_agreement": "Neighbour agreement",
    "recall_at_1": "Recall@1",
    "reference_recall_at_1": "Oracle's recall@1",
    "box_agreement": "Box agreement",
    "centre_error_m": "Largest centre error, m",
    "oracle_boxes": "Oracle's boxes",
}
MOST_NAMES = 8
FORMATS = {"centre_error_m": ".1e", "oracle_boxes": ",.0f"}


def parity(study: Study) -> Section:
    # The space keeps an engine that is called "Workload" out of the first column.
    grid: list[Row] = [
        {"Workload": study.names[r.id], **{f"{c.engine} ": _mark(c) for c in r.cases}} for r in study.records
    ]
    return section(
        "Parity",
        "Every timed pass is checked against the float64 oracle: its sites, its overall error and its worst row.",
        table("Parity grid", grid, "With the largest relative L2 error of any pass, or the first layer to diverge."),
        table(
            "int8",
            _int8(study),
            "Two correct int8 engines round differently, so passes in int8 are not held against float64. One pass over "
            "each frame is checked layer by layer against exact integer arithmetic, and every timed pass must repeat "
            "it. The errors here are against float64: they are what int8 costs, and no fault of the engine's.",
        ),
        table(
            "Task-level agreement",
            _scores(study),
            "Agreement is with the oracle's own decisions. With untrained weights, mIoU and recall say nothing about "
            "a model's quality, only whether the engine and the oracle score alike.",
        ),
        table(
            "Training steps",
            _steps(study),
            "A step is a forward pass on batch statistics, a loss and a backward pass, without an optimiser. Every "
            "timed step's gradients are checked, loosely, since rounding switches ReLUs. In one more step each "
            "layer is checked alone, both ways, to the tolerances of inference.",
        ),
        table("Errors and tolerances", _errors(study), folded=True),
    )


def _status(case: Case, detail: str = "") -> Cell:
    text = case.status.replace("_", " ") + detail
    return Cell(text, tone="good" if case.status == "ok" else "quiet" if case.status.startswith("un") else "bad")


def _mark(case: Case) -> Cell:
    if case.status == "ok" and case.parity and case.parity.rel_l2 is not None:
        return _status(case, f" {case.parity.rel_l2:.1e}")
    if case.diagnosis and case.diagnosis.layer:
        return _status(case, f" at {case.diagnosis.layer} ({case.diagnosis.fault})")
    return _status(case)


def _errors(study: Study) -> Iterator[Row]:
    for one in frame_results(study.records):
        if facts := one.case.parity:
            found = one.case.diagnosis
            yield {
                **study.row(one),
                "Status": _status(one.case),
                "Passes checked": facts.passes,
                "Relative L2": cell(facts.rel_l2, ".1e"),
                "L2 limit": cell(facts.rel_l2_limit, ".1e"),
                "Between two passes": cell(one.case.self_rel_l2, ".1e"),
                "Worst row": cell(facts.worst_row, ".1e"),
                "Row limit": cell(facts.worst_row_limit, ".1e"),
                "Worst layer alone": cell(one.case.layer_rel_l2, ".1e"),
                "A layer's gain, from 1": cell(one.case.layer_gain, ".1e"),
                "Dense layers by the engine": len(one.case.dense_layers) or None,
                "First to diverge": found.layer if found else None,
                "Differs from itself": {True: "yes", False: "no", None: None}[found.unstable] if found else None,
                "Detail": found.detail if found else None,
            }


def _int8(study: Study) -> Iterator[Row]:
    for one in frame_results(study.records):
        facts, cost = one.record.workload.int8, one.case.int8
        if facts and cost and one.case.status == "ok":
            yield {
                **study.row(one),
                "Relative L2": cell(cost.rel_l2, ".1e"),
                "Worst row": cell(cost.worst_row, ".1e"),
                "Passes repeat": "yes"
                if cost.repeatable
                else "no, so they are held only to a multiple of these errors",
                "Layers in int8": len(facts.layers),
                "Left in fp32": _wide_layers(facts.wide),
                "Calibrated on": facts.calibration,
            }


def _wide_layers(wide: dict[str, str]) -> str:
    """By their reason. A detector has dozens of last layers, which the record names."""
    parts = []
    for names in grouped(wide, wide.__getitem__):
        more = f" and {len(names) - MOST_NAMES} more" if len(names) > MOST_NAMES else ""
        parts.append(f"{', '.join(names[:MOST_NAMES])}{more} ({wide[names[0]]})")
    return ", ".join(parts) or "none"


def _steps(study: Study) -> Iterator[Row]:
    for one in frame_results(study.records):
        if one.record.workload.training and one.case.parity:
            yield {
                **study.row(one),
                "Status": _status(one.case),
                "Worst parameter's gradient": cell(one.case.parity.gradient, ".1e"),
                "Its limit": cell(one.case.parity.gradient_limit, ".1e"),
                "Worst layer alone": cell(one.case.layer_rel_l2, ".1e"),
            }


def _scores(study: Study) -> Iterator[Row]:
    for one in study.passed:
        if one.case.task:
            scores = {SCORES.get(name, name): cell(x, FORMATS.get(name, ".4f")) for name, x in one.case.task.items()}
            yield {**study.row(one), "Weights": one.record.workload.weights or "untrained", **scores}


def failures(study: Study) -> Section:
    failed = [one for one in frame_results(study.records) if one.case.status != "ok"]
    rows: list[Row] = []
    for alike in grouped(failed, lambda one: (one.case.engine, one.case.status, one.case.reason)):
        case, workloads = alike[0].case, ", ".join(study.names[one.record.id] for one in alike)
        rows.append({"Engine": study.engine(case.engine), "Status": _status(case), "Why": case.reason, "On": workloads})
    return section("What has no result", "These cases have no speed, rank or speed-up.", table("Reasons", rows))
