"""What `recommend` prints. Each answer names each engine once."""

from __future__ import annotations

from sparsebench.common.specs import ORACLE
from sparsebench.report.formatting import number, pairs_text
from sparsebench.report.scores import score_text
from sparsebench.results.analysis.caveats import OWN, bounds, counted
from sparsebench.results.analysis.limits import Limits
from sparsebench.results.analysis.recommend import MEASURED, Exclusion, Option, Recommendation

BASELINE = "The baseline is what you would otherwise run: your model as written, or else the first established engine."
MEMORY = (
    "Memory in all is the whole process with torch and the weights, or on a GPU all that it takes of the device. "
    "The part for a pass is the `peak MB` of `run`."
)


def text(found: list[Recommendation], limits: Limits) -> str:
    """It ends with the commands that deploy the answers."""
    lines = [line for one in found for line in (*_answer(one, limits.percentile), "")]
    options = [option for one in found for option in one.options]
    if len({precision for one in found for precision in one.precisions}) > 1 and not limits.budgets_accuracy:
        lines.append("Precisions compete only under an accuracy budget, such as --max-score-drop or --max-rel-l2.")
    if any(option.speedup for option in options):
        lines.append(BASELINE)
    if any(option.peak_mb is not None for option in options):
        lines.append(MEMORY)
    lines.append(MEASURED)
    if commands := dict.fromkeys(one.deploy for one in found if one.deploy):
        lines += ["", "To deploy, from the folder that you measured in:", *commands]
    return "\n".join(lines)


def _answer(one: Recommendation, percentile: int) -> list[str]:
    proviso = f", if {one.precisions[0]} is accurate enough" if one.needs_budget else ""
    lines = [f"{one.workload} on {one.target}{proviso}: {_headline(one)}", f"  ({', '.join(_basis(one))})"]
    for option in one.options:
        roles = _roles(one, option)
        if option in one.best and one.outcome == "choice":  # the headline names it
            lines.append(f"  {'baseline: ' if roles else ''}{_figures(option, percentile)}")
        else:
            lines.append(f"  {', '.join(roles)}: {_name(option)}: {_figures(option, percentile)}")
        if option.settings and option.engine != ORACLE and option in [*one.best, *(one.best_other or [])]:
            lines.append(f"    settings: {pairs_text(option.settings)}")
    for out in one.excluded:
        reasons = " ".join("; ".join(out.reasons).split())
        lines.append(f"  excluded{', baseline' if out.baseline else ''}: {out.engine} {_variant(out)}: {reasons}")
    return lines + [f"  note: {note}" for note in one.notes]


def _headline(one: Recommendation) -> str:
    if one.outcome == "tie":
        keep = any(option.as_written for option in one.best)
        return "a tie, so keep your model as written" if keep else f"a tie; any of these {len(one.best)} will do"
    if one.outcome != "choice":
        return one.outcome
    if not one.uncontested:
        return f"{'keep' if one.best[0].as_written else 'use'} {_name(one.best[0])}"
    return f"only {_name(one.best[0])} {'fits' if one.excluded else 'was measured'}, so there is nothing to choose from"


def _basis(one: Recommendation) -> list[str]:
    if one.map:
        subject = f"map {one.map.name}, {one.map.points:,} points, voxels {one.voxel_m:g} m, halo {one.halo_m:g} m"
    else:
        subject = f"batch {one.batch}, {counted(one.frames or 0, 'frame')} of about {one.voxels:,} voxels"
    facts = [one.hardware, "/".join(one.precisions), counted(one.threads, "thread"), subject, *one.labels]
    if one.weights:
        facts.append(f"weights {one.weights}" + (f" with SHA-256 {one.weights_digest}" if one.weights_digest else ""))
    return facts


def _roles(one: Recommendation, option: Option) -> list[str]:
    if option in one.best:
        roles = ["tied"] if one.outcome == "tie" else []
    else:
        roles = ["runner-up" if option is one.runner_up else "slower"]
    if option in (one.best_other or []) and option.engine != ORACLE:
        roles.append("best other engine")
    return [*roles, "baseline"] if option.baseline else roles


def _name(option: Option) -> str:
    version = f" {option.version}" if option.version and "@" not in option.engine else ""
    own = f" ({OWN})" if option.own else ""
    return f"{option.engine}{version}{own} {_variant(option)}"


def _variant(one: Option | Exclusion) -> str:
    return f"in {one.precision} with tiles of {one.tile_m:g} m" if one.tile_m else f"in {one.precision}"


def _figures(option: Option, percentile: int) -> str:
    source = f"a sustained run of {option.samples} frames" if option.sustained else f"{option.samples} passes"
    time = f"{number(option.frame_ms)} ms" if option.frame_ms else "unknown"
    facts = [f"p{percentile} {time} and {number(option.fps)} fps from points to outputs, over {source}"]
    if option.points_per_s:
        facts = [f"{number(option.points_per_s)} points a second"]
    if ratio := option.speedup:
        facts.append(f"{ratio.estimate:.2f} times as fast as the baseline ({bounds(ratio)})")
    elif (ratio := option.time_ratio) and not option.baseline:
        facts.append(f"takes {ratio.estimate:.2f} times as long ({bounds(ratio)})")
    if option.memory_mb is not None:
        part = "" if option.peak_mb is None else f", {number(option.peak_mb)} of it for a pass"
        facts.append(f"{number(option.memory_mb)} MB in all{part}")
    if option.energy_mj is not None:
        facts.append(f"{number(option.energy_mj)} mJ a frame")
    if option.accuracy:
        facts.append(score_text(option.accuracy))
    return "; ".join(facts)
