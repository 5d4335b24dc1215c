"""A result is one engine's case in a record."""

from __future__ import annotations

import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from sparsebench.common.records import Case, Energy, Record
from sparsebench.results.tiled_records import AnyRecord, TiledCase, TiledMemory, TiledRecord


@dataclass(frozen=True)
class Result:
    record: AnyRecord
    case: Case | TiledCase

    @property
    def version(self) -> str | None:
        return self.case.stack.engine_version if self.case.stack else None

    @property
    def footprint_mb(self) -> float | None:
        """All that it takes of the memory that the network runs in."""
        memory = self.case.memory
        if memory is None:
            return None
        if self.record.host.hardware.device:
            return memory.device_mb
        return memory.total_mb if isinstance(memory, TiledMemory) else memory.process_mb


@dataclass(frozen=True)
class FrameResult(Result):
    record: Record
    case: Case

    @property
    def energy_windows(self) -> list[Energy]:
        return [process.energy for process in self.case.processes if process.energy]

    @property
    def energy_mj(self) -> float | None:
        """For a frame: the median over processes."""
        return statistics.median(window.frame_mj for window in self.energy_windows) if self.energy_windows else None


@dataclass(frozen=True)
class TiledResult(Result):
    record: TiledRecord
    case: TiledCase


def frame_results(records: Iterable[AnyRecord]) -> list[FrameResult]:
    return [FrameResult(record, case) for record in records if isinstance(record, Record) for case in record.cases]


def tiled_results(records: Iterable[AnyRecord]) -> list[TiledResult]:
    return [TiledResult(record, case) for record in records if isinstance(record, TiledRecord) for case in record.cases]


def results(record: AnyRecord) -> list[Result]:
    return [*frame_results([record]), *tiled_results([record])]


def latencies(case: Case) -> list[list[float]]:
    return [process.latency_ms for process in case.processes]


def map_times(case: Case) -> list[list[float]]:
    """Empty where the adapter cannot show its kernel maps, or the network builds none."""
    return [process.kernel_map_ms for process in case.processes if any(process.kernel_map_ms)]


def median_times(case: Case, by: Literal["layer_ms", "map_ms_by_layer", "part_ms"] = "layer_ms") -> dict[str, float]:
    """By layer or by part, the median over processes."""
    profiles = [getattr(process, by) for process in case.processes if getattr(process, by)]
    return {name: statistics.median(p.get(name, 0.0) for p in profiles) for name in (profiles[0] if profiles else ())}


def voxelise_ms(record: Record) -> float:
    return statistics.median(record.voxelise_ms)
