"""A profile for a terminal or a program."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict

from sparsebench.common.precisions import INT8
from sparsebench.report.console.tables import print_line, print_table
from sparsebench.report.costliest import place, summary
from sparsebench.report.formatting import number
from sparsebench.results.analysis.caveats import counted
from sparsebench.results.analysis.costs import Cost, Roof, bandwidth, module_name
from sparsebench.results.analysis.profile import EngineCosts, Profile

ABOVE = "above"
CLOCKS_COST = 1.1  # from here on, what the clocks add to a pass is pointed out


def print_terminal(profile: Profile, top: int) -> None:
    passed = [one for one in profile.engines if one.costs]
    print_line("\n".join([_heading(profile), *map(_opening, profile.engines)]))
    if not passed:
        return
    rows = _rows(profile, passed, top)
    figures = [header for one in passed for header in (f"{one.case.engine} ms", "share", "spread", "of limit")]
    print_line("")
    print_table(["where", "shape", "limit", *figures], rows, left=3)
    print_line("\n".join(["", *_notes(profile, passed, any(ABOVE in row[3:] for row in rows))]))


def _heading(profile: Profile) -> str:
    facts, (frame,) = profile.facts, profile.facts.input.frames
    source = "a simulated frame" if facts.input.simulated else ", ".join(frame.samples)
    where = f"{facts.precision}, {counted(facts.threads, 'thread')}, {profile.host.hardware.name}"
    return f"{facts.workload.name} on {source}, {frame.voxels:,} voxels; {where}"


def _opening(one: EngineCosts) -> str:
    case = one.case
    if not one.costs:
        return f"\n{case.engine} is {case.status}, so it has no speed: {case.reason}"
    checked = f"{counted(one.passes, 'pass')}, all checked"
    return f"\n{case.engine} takes {number(one.latency_ms)} ms a frame ({checked}).\n{summary('It', one.costs)}"


def _rows(profile: Profile, passed: list[EngineCosts], top: int) -> list[list[str]]:
    """By the largest share in any engine, so that a slow engine does not hide a fast one's costliest."""
    by_place = [{place(cost): cost for cost in one.costs} for one in passed]
    ranked: dict[str, Cost] = {}
    for cost in sorted((cost for one in passed for cost in one.costs), key=lambda cost: -cost.share):
        ranked.setdefault(place(cost), cost)
    shapes = {
        module_name(layer.name): f"{layer.kind}, {layer.in_channels}>{layer.out_channels}, {layer.sites:,} sites"
        for layer in profile.facts.layers
    }
    rows = []
    for name, cost in list(ranked.items())[:top]:
        roof = profile.roof(cost)
        figures = [cell for costs in by_place for cell in _figures(costs.get(name), roof)]
        shape = shapes.get(cost.name, "") if cost.kind == "layer" else ""
        rows.append([name, shape, roof.bound if roof else "", *figures])
    if rest := list(ranked)[top:]:
        row = [f"{len(rest)} more", "", ""]
        for costs in by_place:
            left = [costs[name] for name in rest if name in costs]
            row += [number(sum(cost.ms for cost in left)), f"{sum(cost.share for cost in left):.1%}", "", ""]
        rows.append(row)
    return rows


def _figures(cost: Cost | None, roof: Roof | None) -> list[str]:
    if cost is None:
        return ["-", "", "", ""]
    reached = ""
    if roof:
        share = roof.reached(cost)
        reached = ABOVE if share is None else f"{share:.0%}"
    return [number(cost.ms), f"{cost.share:.1%}", f"{cost.spread:.0%}", reached]


def _notes(profile: Profile, passed: list[EngineCosts], any_above: bool) -> Iterator[str]:
    if limits := profile.limits:
        rates = ", ".join(f"{number(rate)} GFLOP/s in {name}" for name, rate in limits.gflops.items())
        slowest, fastest = limits.bandwidth[-1][1], bandwidth(limits, 0)
        yield f"limits that torch reaches here: {rates}; {number(slowest)} GB/s, and {number(fastest)} in cache"
        if profile.facts.precision == INT8 and INT8 not in limits.gflops:
            yield "this torch has no int8 product, so only the wide layers have a limit"
    if any_above:
        yield f"{ABOVE}: faster than torch's own best, so the distance from the host's real limit is unknown"
    for one in passed:
        case, name = one.case, one.case.engine
        if case.as_written:
            yield f"{name}: norms, activations and sums count as code after a layer; elsewhere they are part of it"
        if case.kernel_maps is None:
            yield f"{name}: its kernel maps cannot be timed alone, and count in the layers that build them"
        if one.profiled_ms and one.latency_ms and one.profiled_ms > CLOCKS_COST * one.latency_ms:
            yield f"{name}: with a clock at every layer a pass takes {number(one.profiled_ms)} ms; shares are of that"
        if case.contended:
            yield f"{name}: something else was using the device; profile again when it is free"
        yield from (f"{name}: the {probe} probe failed: {why}" for probe, why in case.failed_probes.items())
    if profile.facts.workload.reduced:
        yield "a reduced frame, smaller than a real scan; use --scan or --suite full"
    yield from profile.facts.input.notes


def print_json(profile: Profile) -> None:
    facts = profile.facts
    content = {
        "workload": facts.workload.name,
        "target": facts.target,
        "hardware": asdict(profile.host.hardware),
        "precision": facts.precision,
        "threads": facts.threads,
        "frame": asdict(facts.input.frames[0]),
        "reduced": facts.workload.reduced,
        "limits": asdict(profile.limits) if profile.limits else None,
        "engines": [
            {
                "engine": one.case.engine,
                "status": one.case.status,
                "reason": one.case.reason,
                "contended": one.case.contended,
                "failed_probes": one.case.failed_probes,
                "passes": one.passes,
                "latency_ms": one.latency_ms,
                "profiled_ms": one.profiled_ms,
                "costs": [_cost_json(cost, profile.roof(cost)) for cost in one.costs],
            }
            for one in profile.engines
        ],
    }
    print(json.dumps(content, indent=1))


def _cost_json(cost: Cost, roof: Roof | None) -> dict[str, object]:
    return {**asdict(cost), "limit": asdict(roof) if roof else None, "of_limit": roof.reached(cost) if roof else None}
