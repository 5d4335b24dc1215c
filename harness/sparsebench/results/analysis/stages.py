"""A frame's time, split by stage."""

from __future__ import annotations

import statistics

from sparsebench.common.records import Record
from sparsebench.results.analysis.results import layer_times
from sparsebench.results.analysis.standings import Passed

STAGES = ("Voxelisation", "Kernel maps", "Convolution", "Dense parts", "Between layers")
DENSE_KINDS = ("dense", "linear")


def voxelise_ms(record: Record) -> float:
    return statistics.median(record.voxelise_ms)


def stage_times(one: Passed) -> dict[str, float | None]:
    """By stage. Where the kernel maps could not be timed, they stay inside the convolutions."""
    times, maps = layer_times(one.case), one.figures.kernel_map_ms
    split: list[float | None] = [None, None, None]
    if times:
        dense = sum(times.get(layer.name, 0) for layer in one.record.layers if layer.kind in DENSE_KINDS)
        between = times.get("(other)", 0)
        maps_between = min(layer_times(one.case, maps_only=True).get("(input)", 0), between, maps or 0)
        convolution = sum(times.values()) - dense - between - ((maps or 0) - maps_between)
        # Maps and layers are timed in different passes, so noise can leave less than nothing.
        split = [convolution if convolution > 0 else None, dense, between - maps_between]
    return dict(zip(STAGES, [voxelise_ms(one.record), maps, *split], strict=True))


def gflops(flops: int, ms: float | None) -> float | None:
    return flops / ms / 1e6 if ms else None
