"""A deployment's limits, and whether one measured case keeps them."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from sparsebench.common.records import Case, Record
from sparsebench.results.analysis import stats
from sparsebench.results.analysis.results import energy_mj, footprint_mb, latencies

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

    @property
    def budgets_accuracy(self) -> bool:
        return any(limit is not None for limit in (self.max_rel_l2, self.min_agreement, self.max_score_drop))


@dataclass(frozen=True)
class Objection:
    reason: str
    measured: bool = True  # False: nothing is known against the engine, and nothing for it


def frame_times(record: Record, case: Case) -> list[float]:
    """From points to outputs: the sustained run, or else each pass plus the voxelisation of its frame."""
    if case.sustained and case.sustained.samples_ms:
        return case.sustained.samples_ms
    voxelise = record.voxelise_ms
    return [ms + voxelise[turn % len(voxelise)] for passes in latencies(case) for turn, ms in enumerate(passes)]


def frames_per_second(times: list[float]) -> float:
    return 1e3 / statistics.fmean(times)


def objections(record: Record, case: Case, limits: Limits) -> list[Objection]:
    if case.status != "ok":
        return [Objection(f"{case.status}: {case.reason}")]
    times = frame_times(record, case)
    memory = "device memory" if record.host.hardware.device else "the whole process"
    found = [
        *_beyond(
            f"p{limits.percentile} from points to outputs",
            stats.percentile(times, limits.percentile),
            limits.max_latency_ms,
            " ms",
            unknown=f"needs more passes than the {len(times)} measured; run with --sustain or more --frames",
        ),
        *_beyond("the frame rate", frames_per_second(times), limits.min_fps, " fps", least=True),
        *_beyond(memory, footprint_mb(record, case), limits.max_memory_mb, " MB"),
        *_beyond("energy", energy_mj(case), limits.max_energy_mj, " mJ"),
        *_beyond("the relative L2 error", case.parity.rel_l2 if case.parity else None, limits.max_rel_l2),
    ]
    agreement = min((case.task[name] for name in AGREEMENTS if name in case.task), default=None)
    drops = [
        case.task[f"reference_{name}"] - score for name, score in case.task.items() if f"reference_{name}" in case.task
    ]
    found += _beyond("agreement with the oracle", agreement, limits.min_agreement, least=True)
    found += _beyond("the drop in task score", max(drops, default=None), limits.max_score_drop)
    return found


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
