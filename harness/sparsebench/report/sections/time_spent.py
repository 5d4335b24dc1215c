"""Where the time goes: by stage, by a model's own parts, by kernel map and by layer."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator

from sparsebench.common.records import LayerFacts, Record
from sparsebench.report.content import Bar, Bars, Chart, Plot, Row, Section, Series, Swatch, section, table
from sparsebench.report.formatting import number
from sparsebench.report.study import Study
from sparsebench.results.analysis.results import median_times, voxelise_ms
from sparsebench.results.analysis.standings import Ranked

STAGES = ("Voxelisation", "Kernel maps", "Convolution", "Dense parts", "Between layers")
DENSE_KINDS = ("dense", "linear")
# Told apart by lightness, and none of them an engine's colour.
PART_COLOURS = ("#c9b79c", "#1f2a3a", "#8494a8", "#6b5537", "#cfd6df", "#a8763e", "#4d5d73")
SWATCHES = dict(zip(STAGES, map(Swatch, PART_COLOURS), strict=False))


def time_spent(study: Study) -> Section:
    charted = [record for record in study.charted if study.rankings[record.id]]
    profiled = [record for record in charted if any(_series(study, record))]
    parts = [(one, times) for one in study.passed if (times := median_times(one.case, "part_ms"))]
    return section(
        "Where the time goes",
        "Kernel maps and layers are timed in passes of their own, on the frame of median size, so the stages need not "
        "add up to the latency. Voxelisation is the same code for every engine, and is not part of the latency.",
        Chart(
            "stages",
            "A frame's time by stage. Each panel has its own scale.",
            [Bars(study.names[record.id], list(map(_bar, study.rankings[record.id]))) for record in charted],
            SWATCHES,
        ),
        table(
            "Stages",
            (_row(study, one) for one in study.passed),
            "Where an engine's kernel maps could not be timed, they are inside its convolution time. GFLOP/s counts "
            "useful work only, two operations for each pair of sites and pair of channels, over the layers' time.",
        ),
        _parts_chart(study, parts),
        table(
            "Parts",
            ({**study.row(one), **{f"{part} ms": ms for part, ms in times.items()}} for one, times in parts),
            "From a pass of its own that waits for the device after each part. Kernel maps are in the part that builds "
            "them.",
        ),
        Chart(
            "layers",
            "Each layer's time, with the kernel map that it builds.",
            [_plot(study, record) for record in profiled],
            study.legend(profiled),
        ),
        table("Kernel maps, each under the layer that builds it", _kernel_maps(study, charted), folded=True),
        *(table(f"Layers of {study.names[one.id]}", _layers(study, one), folded=True) for one in profiled),
    )


def stage_times(one: Ranked) -> dict[str, float | None]:
    """By stage. Where the kernel maps could not be timed, they stay inside the convolutions."""
    times, maps = median_times(one.case), one.kernel_map_ms
    split: list[float | None] = [None, None, None]
    if times:
        dense = sum(times.get(layer.name, 0) for layer in one.record.layers if layer.kind in DENSE_KINDS)
        between = times.get("(other)", 0)
        maps_between = min(median_times(one.case, "map_ms_by_layer").get("(input)", 0), between, maps or 0)
        convolution = sum(times.values()) - dense - between - ((maps or 0) - maps_between)
        # Maps and layers are timed in different passes, so noise can leave less than nothing.
        split = [convolution if convolution > 0 else None, dense, between - maps_between]
    return dict(zip(STAGES, [voxelise_ms(one.record), maps, *split], strict=True))


def _gflops(flops: int, ms: float | None) -> float | None:
    return flops / ms / 1e6 if ms else None


def _flops(record: Record, layer: LayerFacts) -> int:
    """A backward pass repeats a layer's work for its weight and, unless it is the first, for its input."""
    return layer.flops * ((2 if layer is record.layers[0] else 3) if record.workload.training else 1)


def _bar(one: Ranked) -> Bar:
    times = stage_times(one)
    parts = [(ms, SWATCHES[stage]) for stage, ms in times.items() if ms]
    total = f"{number(sum(ms for ms, _ in parts))} ms"
    if times["Convolution"] is None:
        return Bar(one.case.engine, "no full profile")
    return Bar(one.case.engine, f"maps not split, {total}" if times["Kernel maps"] is None else total, parts)


def _row(study: Study, one: Ranked) -> Row:
    times, layers = median_times(one.case), one.record.layers
    flops = sum(_flops(one.record, layer) for layer in layers)
    return {
        **study.row(one),
        **{f"{stage} ms": ms for stage, ms in stage_times(one).items()},
        "Maps built": one.case.kernel_maps,
        "GFLOP/s": _gflops(flops, sum(times.get(layer.name, 0) for layer in layers)),
        "Host's dense GFLOP/s": one.case.dense_gflops,
    }


def _parts_chart(study: Study, parts: list[tuple[Ranked, dict[str, float]]]) -> Chart:
    longest_first = sorted((times for _, times in parts), key=len, reverse=True)
    names = dict.fromkeys(part for times in longest_first for part in times)
    swatches = dict(zip(names, map(Swatch, itertools.cycle(PART_COLOURS)), strict=False))
    bars = defaultdict(list)
    for one, times in parts:
        stacked = [(ms, swatches[part]) for part, ms in times.items()]
        bars[study.names[one.record.id]].append(Bar(one.case.engine, f"{number(sum(times.values()))} ms", stacked))
    caption = "Time by a whole model's parts, or a training step's two passes. Each panel has its own scale."
    return Chart("parts", caption, [Bars(name, bars[name]) for name in bars], swatches)


def _series(study: Study, record: Record) -> Iterator[Series]:
    for one in study.rankings[record.id]:
        times = median_times(one.case)
        if points := [(i, times[layer.name]) for i, layer in enumerate(record.layers, 1) if layer.name in times]:
            yield Series(study.swatches[one.case.engine], points, "steps")


def _plot(study: Study, record: Record) -> Plot:
    count = len(record.layers)
    ticks = {float(i): str(i) for i in (1, (count + 1) // 2, count)}
    return Plot(study.names[record.id], "layer", "ms", list(_series(study, record)), ticks)


def _kernel_maps(study: Study, records: list[Record]) -> Iterator[Row]:
    for record in records:
        times = {one.case.engine: median_times(one.case, "map_ms_by_layer") for one in study.rankings[record.id]}
        for layer in dict.fromkeys(layer for by_layer in times.values() for layer in by_layer):
            spent = {f"{engine} ms": by_layer.get(layer) for engine, by_layer in times.items()}
            yield {"Workload": study.names[record.id], "Layer": layer, **spent}


def _layers(study: Study, record: Record) -> Iterator[Row]:
    times = {one.case.engine: median_times(one.case) for one in study.rankings[record.id]}
    for index, layer in enumerate(record.layers, 1):
        yield {
            "No.": index,
            "Layer": layer.name,
            "Kind": layer.kind,
            "Channels": f"{layer.in_channels}→{layer.out_channels}",
            "Sites": layer.sites,
            "Pairs": layer.pairs,
            "MFLOP": _flops(record, layer) / 1e6,
            **{f"{engine} ms": ms.get(layer.name) for engine, ms in times.items()},
            **{f"{engine} GFLOP/s": _gflops(_flops(record, layer), ms.get(layer.name)) for engine, ms in times.items()},
        }
