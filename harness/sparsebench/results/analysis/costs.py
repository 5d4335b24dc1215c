"""What each layer, kernel map and gap costs, and how far a layer is from the host's limits."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from sparsebench.common.precisions import INT8
from sparsebench.common.profiles import HostLimits, Kind, Span
from sparsebench.common.records import Case, JobFacts

VALUE_BYTES = {"fp32": 4, "tf32": 4, "fp16": 2, "bf16": 2, INT8: 1}
Place = tuple[Kind, str]


@dataclass(frozen=True)
class Cost:
    kind: Kind
    name: str
    ms: float  # the median over passes
    share: float  # of the sum of those medians
    spread: float  # half the distance between the quartiles, over the median


@dataclass(frozen=True)
class Roof:
    """The least time in which the host could do a layer's useful work."""

    flops: int
    bytes: int  # its input, weights and output, each moved once
    bound: Literal["arithmetic", "memory"]
    ms: float

    def reached(self, cost: Cost) -> float | None:
        """None where the layer beat the limit: torch's best is then not the host's, which is unknown."""
        return self.ms / cost.ms if cost.ms >= self.ms else None


def module_name(name: str) -> str:
    """A layer that a model uses in a second way is NAME#2 on our engines, and the same module as written."""
    return name.partition("#")[0]


def costs(passes: Sequence[Sequence[Span]]) -> list[Cost]:
    """The costliest first."""
    times: dict[Place, list[float]] = defaultdict(lambda: [0.0] * len(passes))
    for number, spans in enumerate(passes):
        for span in spans:
            times[span.kind, module_name(span.name)][number] += span.ms
    medians = {place: ms for place in times if (ms := statistics.median(times[place])) > 0}
    total = sum(medians.values())
    found = [Cost(*place, ms, ms / total, _half_range(times[place]) / ms) for place, ms in medians.items()]
    return sorted(found, key=lambda cost: -cost.ms)


def _half_range(times: list[float]) -> float:
    low, _, high = statistics.quantiles(times, method="inclusive") if len(times) > 1 else times * 3
    return (high - low) / 2


def stored_passes(case: Case) -> list[list[Span]]:
    """One for each process of a record. There, maps are timed in another pass than the layers that build them."""
    passes = []
    for process in case.processes:
        maps, spans = dict(process.map_ms_by_layer), []
        maps["(other)"] = maps.get("(other)", 0.0) + maps.pop("(input)", 0.0)
        for name, ms in process.layer_ms.items():
            map_ms, between = min(maps.get(name, 0.0), ms), name == "(other)"
            place = "between layers" if between else name
            spans += [Span("between" if between else "layer", place, ms - map_ms), Span("map", place, map_ms)]
        if spans:
            passes.append(spans)
    return passes


def best_limits(measured: Iterable[HostLimits | None]) -> HostLimits | None:
    """Of several engines' environments, so that all are held against the same."""
    found = [one for one in measured if one]
    if not found:
        return None
    gflops = {name: max(one.gflops.get(name, 0) for one in found) for some in found for name in some.gflops}
    return HostLimits(gflops, [max(map(tuple, rates)) for rates in zip(*(one.bandwidth for one in found), strict=True)])


def bandwidth(limits: HostLimits, size: int) -> float:
    """In GB/s, for that many bytes, which a cache may hold. A call slows a small copy, so larger ones count."""
    fitting = max((copied for copied, _ in limits.bandwidth if copied <= size), default=0)
    return max(rate for copied, rate in limits.bandwidth if copied >= fitting)


def roofs(facts: JobFacts, limits: HostLimits) -> dict[str, Roof]:
    """By layer, in its own precision. One whose dense rate could not be measured has none."""
    found: dict[str, Roof] = {}
    int8 = facts.workload.int8
    for layer in facts.layers:
        precision = "fp32" if int8 and layer.name not in int8.layers else facts.precision
        if precision not in limits.gflops or layer.values is None:
            continue
        size, name = layer.values * VALUE_BYTES[precision], module_name(layer.name)
        arithmetic_ms, memory_ms = layer.flops / limits.gflops[precision] / 1e6, size / bandwidth(limits, size) / 1e6
        earlier = found.get(name, Roof(0, 0, "memory", 0.0))  # a layer may run more than once
        found[name] = Roof(
            earlier.flops + layer.flops,
            earlier.bytes + size,
            "arithmetic" if arithmetic_ms >= memory_ms else "memory",
            earlier.ms + max(arithmetic_ms, memory_ms),
        )
    return found
