"""Stored results as pandas tables, for a notebook or a script."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sparsebench.cache.locations import RESULTS
from sparsebench.results import export, store
from sparsebench.results.analysis.accuracy import error_against_float64, score_drop
from sparsebench.results.analysis.results import median_times
from sparsebench.results.analysis.standings import Ranked, with_ranks
from sparsebench.results.evaluations import Evaluation
from sparsebench.results.metrics import CLASS_SCORES, TASK_SCORES

if TYPE_CHECKING:
    import pandas as pd

LAYER_COLUMNS = (
    *("record", "workload", "precision", "engine", "layer", "kind", "in_channels", "out_channels"),
    *("sites", "pairs", "flops", "layer_ms", "kernel_map_ms"),
)


@dataclass(frozen=True)
class Tables:
    cases: pd.DataFrame  # the rows of `sparsebench export`, with each one's `record`
    layers: pd.DataFrame  # of each case that passed; joins `cases` on record and engine
    evaluations: pd.DataFrame  # the objects of `sparsebench evaluate --json`


def read_results(folder: str | Path = RESULTS) -> Tables:
    """All that is stored in a folder, oldest first. What was not measured is missing, never zero."""
    import pandas as pd

    root = Path(folder).expanduser()
    records, evaluations = store.load(store.own_paths(root, or_evaluations=True)), store.load_evaluations(root)
    found = [result for record in records for result in with_ranks(record)]
    layers = [row for one in found if isinstance(one, Ranked) for row in _layer_rows(one)]
    return Tables(
        cases=pd.DataFrame([{**export.row(one), "record": one.record.id} for one in found]),
        layers=pd.DataFrame(layers, columns=LAYER_COLUMNS),
        evaluations=pd.DataFrame([evaluation_row(one, evaluations) for one in evaluations]),
    )


def _layer_rows(result: Ranked) -> Iterator[dict[str, object]]:
    """A layer's time includes the kernel map that it builds. What ran between layers has a row without facts."""
    record = result.record
    facts = {layer.name: {**vars(layer), "flops": layer.flops} for layer in record.layers}
    times, maps = median_times(result.case), median_times(result.case, "map_ms_by_layer")
    case = {"record": record.id, "workload": record.workload.name, "precision": record.precision}
    for name in {**facts, **times}:
        measured = {"layer_ms": times.get(name), "kernel_map_ms": maps.get(name)}
        yield {**case, "engine": result.case.engine, "layer": name, **facts.get(name, {}), **measured}


def evaluation_row(one: Evaluation, others: Sequence[Evaluation]) -> dict[str, object]:
    """An engine that failed has the same keys, with None for its scores."""
    case, scores = one.case, one.case.scores
    row: dict[str, object] = {"engine": case.engine, "precision": one.precision, "status": case.status}
    row |= {name: scores.overall.get(name) if scores else None for name in TASK_SCORES[one.task]}
    row["drop_from_fp32"] = score_drop(one, others)
    if one.task in CLASS_SCORES:
        row |= {CLASS_SCORES[one.task][0]: scores.by_class if scores else None, "classes": one.scans.classes}
    return row | {
        "reason": case.reason,
        "workload": one.workload.name,
        "weights": one.workload.weights or "seeded",
        "scans": case.scans,
        "scans_found": one.scans.found,
        "scans_repeated": case.scans_repeated,
        "scans_digest": one.scans.digest,
        "counted": scores and scores.basis,
        "rel_l2": error_against_float64(case),
        "calibration": one.workload.int8 and one.workload.int8.calibration,
        "network_s": case.network_s,
        "engine_version": case.stack and case.stack.engine_version,
        "target": one.target,
        "threads": one.threads,
        "created": one.created.isoformat(timespec="seconds"),
        "notes": case.notes,
    }
