"""A deployment's limits, and whether one result keeps them."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sparsebench.results.analysis import stats
from sparsebench.results.analysis.accuracy import accuracy_of, error_against_float64, wrong_in
from sparsebench.results.analysis.caveats import counted
from sparsebench.results.analysis.results import FrameResult, Result, TiledResult, latencies
from sparsebench.results.evaluations import Evaluation
from sparsebench.results.metrics import TITLES

AGREEMENTS = ("label_agreement", "neighbour_agreement", "box_agreement")


@dataclass(frozen=True)
class Limits:
    max_latency_ms: float | None = None
    percentile: int = 50
    min_fps: float | None = None
    max_memory_mb: float | None = None
    max_energy_mj: float | None = None
    max_rel_l2: float | None = None
    min_agreement: float | None = None
    max_score_drop: float | None = None
    min_score: float | None = None

    @property
    def budgets_accuracy(self) -> bool:
        budgets = self.max_rel_l2, self.min_agreement, self.max_score_drop, self.min_score
        return any(limit is not None for limit in budgets)

    @property
    def of_frames_only(self) -> list[str]:
        """The flags given that mean nothing for a tiled map."""
        names = "max_latency_ms", "min_fps", "max_energy_mj", "max_score_drop", "min_score"
        return [f"--{name.replace('_', '-')}" for name in names if getattr(self, name) is not None]


@dataclass(frozen=True)
class Objection:
    reason: str
    measured: bool = True  # False: nothing is known against the engine, and nothing for it


def frame_times(result: FrameResult) -> list[float]:
    """From points to outputs: the sustained run, or else each pass plus the voxelisation of its frame."""
    case, voxelise = result.case, result.record.voxelise_ms
    if case.sustained and case.sustained.samples_ms:
        return case.sustained.samples_ms
    return [ms + voxelise[turn % len(voxelise)] for passes in latencies(case) for turn, ms in enumerate(passes)]


def frames_per_second(times: list[float]) -> float:
    return 1e3 / statistics.fmean(times)


def agreement(task: dict[str, float]) -> float | None:
    """With the oracle's decisions."""
    return min((task[name] for name in AGREEMENTS if name in task), default=None)


def objections(result: Result, limits: Limits, evaluations: Sequence[Evaluation] = ()) -> list[Objection]:
    case = result.case
    if case.status != "ok":
        return [Objection(f"{case.status}: {case.reason}")]
    found: list[Objection] = []
    if isinstance(result, FrameResult):
        found += [*_against_frames(result, limits), *_against_scores(result, limits, evaluations)]
    if isinstance(result, TiledResult):
        found += [Objection(f"{flag} does not apply to a tiled map", measured=False) for flag in limits.of_frames_only]
        found += _beyond("agreement with an untiled pass", result.case.agreement, limits.min_agreement, least=True)
    memory = "device memory" if result.record.host.hardware.device else "the whole process"
    found += _beyond(memory, result.footprint_mb, limits.max_memory_mb, " MB")
    found += _beyond("the relative L2 error", error_against_float64(case), limits.max_rel_l2)
    return found


def _against_frames(result: FrameResult, limits: Limits) -> Iterator[Objection]:
    times, task = frame_times(result), result.case.task
    frame_ms, what = stats.percentile(times, limits.percentile), f"p{limits.percentile} from points to outputs"
    too_few = f"needs more passes than the {len(times)} measured; run with --sustain or more --frames"
    yield from _beyond(what, frame_ms, limits.max_latency_ms, " ms", unknown=too_few)
    yield from _beyond("the frame rate", frames_per_second(times), limits.min_fps, " fps", least=True)
    yield from _beyond("energy", result.energy_mj, limits.max_energy_mj, " mJ")
    yield from _beyond("agreement with the oracle", agreement(task), limits.min_agreement, least=True)


def _against_scores(result: FrameResult, limits: Limits, evaluations: Sequence[Evaluation]) -> Iterator[Objection]:
    """An evaluation decides. Without one, the few timed frames tell the drop, if they have labels."""
    if wrong := wrong_in(result, evaluations):
        yield Objection(f"on labelled scans, mismatch: {wrong.case.reason}")
    score, task = accuracy_of(result, evaluations), result.case.task
    drops = [task[f"reference_{name}"] - value for name, value in task.items() if f"reference_{name}" in task]
    what, drop = "the drop in task score", max(drops, default=None)
    if score and score.drop is not None:
        what, drop = f"the drop in {TITLES[score.name]} on {counted(score.scans, 'labelled scan')}", score.drop
    unknown = "was not measured; `sparsebench evaluate` does that"
    if result.record.workload.int8:
        unknown += " with the same --calibrate"
    yield from _beyond(what, drop, limits.max_score_drop, unknown=f"{unknown}, given this precision and fp32")
    what, value = (TITLES[score.name], score.value) if score else ("the task's score", None)
    yield from _beyond(what, value, limits.min_score, least=True, unknown=unknown)


def _beyond(
    what: str,
    value: float | None,
    limit: float | None,
    unit: str = "",
    least: bool = False,
    unknown: str = "was not measured",
) -> Iterator[Objection]:
    if limit is None:
        return
    if value is None:
        yield Objection(f"{what} {unknown}", measured=False)
    elif value < limit if least else value > limit:
        shown = next(text for digits in range(4, 18) if float(text := f"{value:.{digits}g}") != limit)
        yield Objection(f"{what} is {shown}{unit}, {'under' if least else 'over'} the limit of {limit:g}{unit}")
