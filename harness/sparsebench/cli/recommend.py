"""Choosing an engine from stored results."""

from __future__ import annotations

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sparsebench.cli.options import Json
from sparsebench.cli.results import Results
from sparsebench.common.errors import InputError

if TYPE_CHECKING:
    from sparsebench.results.analysis.recommend import Exclusion, Option, Recommendation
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
        float | None, _limit("D", "Accuracy budget: mIoU or recall@1 lost against the oracle.", 1)
    ] = None,
    results: Results = Path("results"),
    as_json: Json = False,
) -> None:
    """Choose an engine from stored results.

    Exit 0: every workload has a choice or a tie; 1: none fits on some; 2: bad usage; 3: cannot tell.
    """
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
    )
    for name, value in asdict(limits).items():
        if value is not None and not math.isfinite(value):
            raise InputError(f"--{name.replace('_', '-')} is {value}; give a number, or leave the flag out")
    records = store.load_current(results)
    if not workload:  # a deployment's limits are not meant for a training step, unless it is asked for by name
        records = [record for record in records if not record.workload.training] or records
    found = choosing.recommend(_narrowed(records, target, workload, precision), limits)
    if as_json:
        content = {"measured": choosing.MEASURED, "limits": asdict(limits), "recommendations": list(map(asdict, found))}
        print(json.dumps(content, indent=1))
    else:
        lines = [line for one in found for line in (*_lines(one, limits.percentile), "")]
        if len({precision for one in found for precision in one.precisions}) > 1 and not limits.budgets_accuracy:
            lines.append("Precisions compete only under an accuracy budget, such as --max-rel-l2.")
        print_line("\n".join([*lines, choosing.MEASURED]))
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


def _lines(one: Recommendation, percentile: int) -> list[str]:
    from sparsebench.results.analysis.caveats import counted, listed

    names = listed([_name(option) for option in one.best])
    headlines = {"choice": f"use {names}", "tie": f"tie between {names}"}
    if one.map:
        subject = f"map {one.map.name}, {one.map.points:,} points, voxels {one.voxel_m:g} m, halo {one.halo_m:g} m"
    else:
        subject = f"batch {one.batch}, {counted(one.frames or 0, 'frame')} of about {one.voxels:,} voxels"
    basis = [one.hardware, "/".join(one.precisions), counted(one.threads, "thread"), subject, *one.labels]
    lines = [f"{one.workload} on {one.target}: {headlines.get(one.outcome, one.outcome)}", f"  ({', '.join(basis)})"]
    for option in one.best:
        lines += [f"  {_figures(option, percentile)}", *_settings(option)]
    if one.best_other is not None:
        names = listed([_name(option) for option in one.best_other])
        if len(one.best_other) > 1:
            names = f"tie between {names}"
        lines.append(f"  best other engine: {names or 'none that fits'}")
        lines += [line for option in one.best_other if option not in one.best for line in _settings(option)]
    if one.runner_up:
        lines.append(f"  runner-up: {_figures(one.runner_up, percentile)}")
    lines += [f"  slower: {_figures(option, percentile)}" for option in one.slower]
    for out in one.excluded:
        lines.append(f"  excluded: {out.engine} {_variant(out)}: {' '.join('; '.join(out.reasons).split())}")
    return lines + [f"  note: {note}" for note in one.notes]


def _settings(option: Option) -> list[str]:
    from sparsebench.report.formatting import pairs_text

    return [f"    settings: {pairs_text(option.settings)}"] if option.settings else []


def _name(option: Option) -> str:
    from sparsebench.results.analysis.caveats import OWN

    version = f" {option.version}" if option.version and "@" not in option.engine else ""
    own = f" ({OWN})" if option.own else ""
    return f"{option.engine}{version}{own} {_variant(option)}"


def _variant(one: Option | Exclusion) -> str:
    return f"in {one.precision} with tiles of {one.tile_m:g} m" if one.tile_m else f"in {one.precision}"


def _figures(option: Option, percentile: int) -> str:
    from sparsebench.report.formatting import number
    from sparsebench.results.analysis.caveats import bounds

    source = f"a sustained run of {option.samples} frames" if option.sustained else f"{option.samples} passes"
    time = f"{number(option.frame_ms)} ms" if option.frame_ms else "unknown"
    facts = [f"p{percentile} {time} and {number(option.fps)} fps from points to outputs, over {source}"]
    if option.points_per_s:
        facts = [f"{number(option.points_per_s)} points a second"]
    if option.memory_mb is not None:
        facts.append(f"{number(option.memory_mb)} MB in all")
    if option.energy_mj is not None:
        facts.append(f"{number(option.energy_mj)} mJ a frame")
    if ratio := option.time_ratio:
        facts.append(f"takes {ratio.estimate:.2f} times as long ({bounds(ratio)})")
    return f"{_name(option)}: {'; '.join(facts)}"
