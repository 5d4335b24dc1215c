"""Calibration: from fp32 passes on the reference engine to the scales that every engine uses in int8."""

from __future__ import annotations

import math
from fnmatch import fnmatchcase
from functools import reduce
from operator import add
from typing import Iterable, Sequence

import torch

from sparsebench.common.calibration import Calibration, LayerScales, Scale
from sparsebench.common.errors import InputError
from sparsebench.common.frame import Frame
from sparsebench.common.specs import ORACLE, NetworkSpec
from sparsebench.worker.model.network import Network, to_tensors
from sparsebench.worker.model.plugins import adapter_class
from sparsebench.worker.model.tracing import Inlet, Trace, tracing
from sparsebench.worker.model.training import bound
from sparsebench.worker.quantisation import MOST_TERMS


def calibrate(
    spec: NetworkSpec, frames: Iterable[Frame], keep_wide: Sequence[str] = (), wide_ends: bool = True
) -> Calibration:
    """`keep_wide` holds names of layers, with * for any text. `wide_ends` keeps the first and last layers wide."""
    return settle(
        trace(bound(spec, adapter_class(ORACLE)(torch.device("cpu"), "fp32", {})), frames), keep_wide, wide_ends
    )


def trace(network: Network, frames: Iterable[Frame]) -> dict[str, Trace]:
    with tracing() as traces:
        for frame in frames:
            to_tensors(network.run(network.upload(frame)))  # as whoever receives the outputs reads them
    return traces


def settle(traces: dict[str, Trace], keep_wide: Sequence[str] = (), wide_ends: bool = True) -> Calibration:
    wide = _wide_layers(traces, keep_wide, wide_ends)
    narrow = {name for name, one in traces.items() if name not in wide and not one.read_by_others}
    for name in wide:
        narrow -= traces[name].input.sources | traces[name].residual.sources
    int8 = {name: one for name, one in traces.items() if name not in wide}
    inlets = [one.input for one in int8.values()]
    inlets += [one.residual for one in int8.values() if one.residual.sources & narrow]
    of_inlets: dict[int, Scale | None] = {}
    of_outputs: dict[str, Scale | None] = {}
    for group in _sharing_a_scale(inlets, narrow):
        scale = reduce(add, filter(None, (inlet.histogram for inlet in group))).scale()
        for inlet in group:
            of_inlets[id(inlet)] = scale
            of_outputs.update(dict.fromkeys(inlet.sources & narrow, scale))
    layers = {}
    for name, one in int8.items():
        scale = of_inlets[id(one.input)]
        if scale is None:
            wide[name] = "its input was all 0 in calibration"
        else:
            layers[name] = LayerScales(scale, of_inlets.get(id(one.residual)), of_outputs.get(name))
    return Calibration(layers, {name: wide[name] for name in traces if name in wide})


def _sharing_a_scale(inlets: list[Inlet], narrow: set[str]) -> list[list[Inlet]]:
    """A narrow output has one scale wherever it goes, and shares it with whatever it is joined to."""
    groups: list[list[Inlet]] = []
    for inlet in inlets:
        own, merged, apart = inlet.sources & narrow, [inlet], []
        for group in groups:
            if any(own & other.sources for other in group):
                merged += group
            else:
                apart.append(group)
        groups = [*apart, merged]
    return groups


def _wide_layers(traces: dict[str, Trace], keep_wide: Sequence[str], wide_ends: bool) -> dict[str, str]:
    """With the reason for each."""
    wide = _ends(traces) if wide_ends else {}
    if len(wide) == len(traces):  # a network of one or two layers would have nothing left to measure
        wide = {}
    for pattern in keep_wide:
        named = [name for name in traces if name == pattern or fnmatchcase(name, pattern)]
        if not named:
            raise InputError(f"int8.keep_wide: {pattern!r} is none of the convolutions: {', '.join(traces) or 'none'}")
        wide.update(dict.fromkeys(named, "the workload says so"))
    for name, one in traces.items():
        if one.unit.in_channels * math.prod(one.unit.kernel) > MOST_TERMS:
            wide[name] = "its sums could overflow 32 bits"
    return wide


def _ends(traces: dict[str, Trace]) -> dict[str, str]:
    """The first and last to run. A detector has a last layer in each head: a bare projection that ends its branch."""
    names, feeding = list(traces), set()
    for one in traces.values():
        feeding |= one.input.sources | one.residual.sources
    last = [name for name, one in traces.items() if name not in feeding and _is_bare_projection(one)]
    return {**dict.fromkeys(last + names[-1:], "last"), **dict.fromkeys(names[:1], "first")}


def _is_bare_projection(trace: Trace) -> bool:
    unit = trace.unit
    return not unit.relu and unit.norm_spec is None and unit.out_channels < unit.in_channels
