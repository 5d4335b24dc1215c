"""Choosing an engine from stored results."""

from __future__ import annotations

import json
import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sparsebench.cli.options import Json
from sparsebench.cli.results import Results
from sparsebench.common.errors import InputError

if TYPE_CHECKING:
    from sparsebench.results.analysis.recommend import Recommendation
    from sparsebench.results.tiled_records import AnyRecord

EXIT_CODES = {"none fits": 1, "cannot tell": 3}


def _limit(metavar: str, text: str, most: float | None = None) -> typer.models.OptionInfo:
    return typer.Option(metavar=metavar, help=text, min=0, max=most)


def _only(what: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="NAME", help=f"Consider only this {what}; repeatable.")


def recommend(
    workload: Annotated[list[str] | None, _only("workload")] = None,
    target: Annotated[list[str] | None, _only("target")] = None,
    precision: Annotated[list[str] | None, _only("precision")] = None,
    max_latency_ms: Annotated[float | None, _limit("MS", "The deadline from points to outputs.")] = None,
    percentile: Annotated[
        int, typer.Option(metavar="P", min=50, max=99, help="The percentile that must meet the deadline.")
    ] = 50,
    min_fps: Annotated[float | None, _limit("N", "Frames a second, one after another, from points.")] = None,
    max_memory_mb: Annotated[float | None, _limit("MB", "For the whole process; on a GPU, of the device.")] = None,
    max_energy_mj: Annotated[float | None, _limit("MJ", "For a frame, where a sensor measured it.")] = None,
    max_rel_l2: Annotated[
        float | None, _limit("E", "Accuracy budget: the error against float64. Any budget lets precisions compete.")
    ] = None,
    min_agreement: Annotated[
        float | None, _limit("SHARE", "Accuracy budget: labels, boxes or nearest neighbours equal to the oracle's.", 1)
    ] = None,
    max_score_drop: Annotated[
        float | None, _limit("D", "Accuracy budget: mIoU, recall@1 or mAP lost against fp32.", 1)
    ] = None,
    min_score: Annotated[
        float | None, _limit("S", "Accuracy budget: the least mIoU, recall@1 or mAP, as `evaluate` found it.", 1)
    ] = None,
    results: Results = Path("results"),
    as_json: Json = False,
) -> None:
    """Choose an engine from stored results.

    Exit 0: every workload has a choice or a tie; 1: none fits on some; 2: bad usage; 3: cannot tell.
    """
    from sparsebench.report.console import recommendations
    from sparsebench.report.console.tables import print_line
    from sparsebench.results import store
    from sparsebench.results.analysis import recommend as choosing
    from sparsebench.results.analysis.limits import Limits

    limits = Limits(
        max_latency_ms=max_latency_ms,
        percentile=percentile,
        min_fps=min_fps,
        max_memory_mb=max_memory_mb,
        max_energy_mj=max_energy_mj,
        max_rel_l2=max_rel_l2,
        min_agreement=min_agreement,
        max_score_drop=max_score_drop,
        min_score=min_score,
    )
    for name, value in asdict(limits).items():
        if value is not None and not math.isfinite(value):
            raise InputError(f"--{name.replace('_', '-')} is {value}; give a number, or leave the flag out")
    records = store.load_current(results)
    if not workload:  # a deployment's limits are not meant for a training step, unless it is asked for by name
        records = [record for record in records if not record.workload.training] or records
    found = choosing.recommend(_narrowed(records, target, workload, precision), limits, store.load_evaluations(results))
    found = [_with_command(one, records) for one in found]
    if as_json:
        content = {"measured": choosing.MEASURED, "limits": asdict(limits), "recommendations": list(map(asdict, found))}
        print(json.dumps(content, indent=1))
    else:
        print_line(recommendations.text(found, limits))
    raise typer.Exit(min((EXIT_CODES[one.outcome] for one in found if one.outcome in EXIT_CODES), default=0))


def _narrowed(records: list[AnyRecord], *wanted: list[str] | None) -> list[AnyRecord]:
    """By target, workload and precision. A sweep counts only where its workload was not also run as it is."""
    from sparsebench.common.records import Record

    def names(record: AnyRecord) -> tuple[str, str, str]:
        return record.target, record.workload.name, record.precision

    for index, (flag, values) in enumerate(zip(("target", "workload", "precision"), wanted, strict=True)):
        held = sorted({names(record)[index] for record in records})
        if absent := [value for value in values or [] if value not in held]:
            raise InputError(f"no result matches --{flag} {absent[0]}; choose among {', '.join(held)}, or run it first")
        records = [record for record in records if not values or names(record)[index] in values]
    unswept = {names(record) for record in records if isinstance(record, Record) and not record.sweep}
    return [record for record in records if not record.sweep or names(record) not in unswept]


def _with_command(one: Recommendation, records: list[AnyRecord]) -> Recommendation:
    from sparsebench.common.records import Record
    from sparsebench.run.deploy_command import NotDeployable, deploy_command

    option = one.to_deploy
    record = next((record for record in records if option and record.id == option.record), None)
    if option is None or not isinstance(record, Record):
        return one
    try:
        command = deploy_command(record, option.engine)
    except NotDeployable as reason:
        return replace(one, notes=[*one.notes, f"There is no command to deploy it: {reason}."])
    return replace(one, deploy=command.line, notes=one.notes + command.notes)
