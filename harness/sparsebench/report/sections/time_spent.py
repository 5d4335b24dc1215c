"""Where the time goes: by stage, by a model's own parts, by kernel map and by layer."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Iterator

from sparsebench.common.records import Case, LayerFacts, Record
from sparsebench.report.content import Bar, Bars, Chart, Look, Plot, Row, Section, Series, section, table
from sparsebench.report.formatting import number
from sparsebench.report.study import Study
from sparsebench.results.analysis.results import layer_times
from sparsebench.results.analysis.stages import STAGES, gflops, stage_times
from sparsebench.results.analysis.standings import Passed, grouped

# Told apart by lightness, and none of them an engine's colour.
LOOKS = dict(zip(STAGES, map(Look, ("#c9b79c", "#1f2a3a", "#8494a8", "#6b5537", "#cfd6df")), strict=True))
PART_COLOURS = ("#c9b79c", "#1f2a3a", "#8494a8", "#6b5537", "#cfd6df", "#a8763e", "#4d5d73")


def time_spent(study: Study) -> Section:
    charted = [record for record in study.charted if study.rankings[record.id]]
    profiled = [record for record in charted if any(_series(study, record))]
    return section(
        "Where the time goes",
        "Kernel maps and layers are timed in passes of their own, on the frame of median size, so the stages need not "
        "add up to the latency. Voxelisation is the same code for every engine, and is not part of the latency.",
        Chart(
            "stages",
            "A frame's time by stage. Each panel has its own scale.",
            [Bars(study.names[record.id], list(map(_bar, study.rankings[record.id]))) for record in charted],
            LOOKS,
        ),
        table(
            "Stages",
            (_row(study, one) for one in study.passed),
            "Where an engine's kernel maps could not be timed, they are inside its convolution time. GFLOP/s counts "
            "useful work only, two operations for each pair of sites and pair of channels, over the layers' time.",
        ),
        _parts_chart(study),
        table(
            "Parts",
            (
                {**study.row(one.record, one.case), **{f"{part} ms": ms for part, ms in times.items()}}
                for one in study.passed
                if (times := part_times(one.case))
            ),
            "From a pass of its own that waits for the device after each part. Kernel maps are in the part that builds "
            "them.",
        ),
        Chart(
            "layers",
            "Each layer's time, with the kernel map that it builds.",
            [_plot(study, record) for record in profiled],
            study.legend(profiled),
        ),
        table("Kernel maps, each under the layer that builds it", _maps(study, charted), folded=True),
        *(table(f"Layers of {study.names[one.id]}", _layers(study, one), folded=True) for one in profiled),
    )


def _flops(record: Record, layer: LayerFacts) -> int:
    """A backward pass repeats a layer's work for its weight and, unless it is the first, for its input."""
    return layer.flops * ((2 if layer is record.layers[0] else 3) if record.workload.training else 1)


def _bar(one: Passed) -> Bar:
    times = stage_times(one)
    parts = [(ms, LOOKS[stage]) for stage, ms in times.items() if ms]
    total = f"{number(sum(ms for ms, _ in parts))} ms"
    if times["Convolution"] is None:
        return Bar(one.case.engine, "no full profile")
    return Bar(one.case.engine, f"maps not split, {total}" if times["Kernel maps"] is None else total, parts)


def _row(study: Study, one: Passed) -> Row:
    times, layers = layer_times(one.case), one.record.layers
    return {
        **study.row(one.record, one.case),
        **{f"{stage} ms": ms for stage, ms in stage_times(one).items()},
        "Maps built": one.case.kernel_maps,
        "GFLOP/s": gflops(
            sum(_flops(one.record, layer) for layer in layers), sum(times.get(layer.name, 0) for layer in layers)
        ),
        "Host's dense GFLOP/s": one.case.dense_gflops,
    }


def part_times(case: Case) -> dict[str, float]:
    """By part, the median over processes."""
    timed = [process.part_ms for process in case.processes if process.part_ms]
    return {part: statistics.median(times[part] for times in timed) for part in (timed[0] if timed else ())}


def _parts_chart(study: Study) -> Chart:
    split = [(one, times) for one in study.passed if (times := part_times(one.case))]
    panels = grouped(split, lambda pair: pair[0].record.id)
    longest_first = sorted((times for panel in panels for _, times in panel), key=len, reverse=True)
    names = dict.fromkeys(part for times in longest_first for part in times)
    looks = dict(zip(names, map(Look, itertools.cycle(PART_COLOURS)), strict=False))

    def bar(one: Passed, times: dict[str, float]) -> Bar:
        return Bar(one.case.engine, f"{number(sum(times.values()))} ms", [(ms, looks[p]) for p, ms in times.items()])

    bars = [Bars(study.names[panel[0][0].record.id], [bar(*pair) for pair in panel]) for panel in panels]
    return Chart(
        "parts",
        "Time by a whole model's parts, or a training step's two passes. Each panel has its own scale.",
        bars,
        looks,
    )


def _series(study: Study, record: Record) -> Iterator[Series]:
    for one in study.rankings[record.id]:
        times = layer_times(one.case)
        if points := [(i, times[layer.name]) for i, layer in enumerate(record.layers, 1) if layer.name in times]:
            yield Series(study.looks[one.case.engine], points, "steps")


def _plot(study: Study, record: Record) -> Plot:
    count = len(record.layers)
    ticks = {float(i): str(i) for i in (1, (count + 1) // 2, count)}
    return Plot(study.names[record.id], "layer", "ms", list(_series(study, record)), ticks)


def _maps(study: Study, records: list[Record]) -> Iterator[Row]:
    for record in records:
        times = {one.case.engine: layer_times(one.case, maps_only=True) for one in study.rankings[record.id]}
        for layer in dict.fromkeys(layer for by_layer in times.values() for layer in by_layer):
            spent = {f"{engine} ms": by_layer.get(layer) for engine, by_layer in times.items()}
            yield {"Workload": study.names[record.id], "Layer": layer, **spent}


def _layers(study: Study, record: Record) -> Iterator[Row]:
    times = {one.case.engine: layer_times(one.case) for one in study.rankings[record.id]}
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
            **{f"{engine} GFLOP/s": gflops(_flops(record, layer), ms.get(layer.name)) for engine, ms in times.items()},
        }
