"""Conformance of an adapter that offers "any geometry": small networks, against sums taken site by site in float64."""

from __future__ import annotations

import itertools
import zlib
from dataclasses import dataclass
from typing import Any, Dict, Tuple

import numpy as np
import torch
from torch import nn

from sparsebench.common.requests import Conformance
from sparsebench.worker.adapter import Adapter
from sparsebench.worker.checks.conformance import Case, checked_layers, generate
from sparsebench.worker.geometry import Geometry, Level, Pooling, dilating, floor, inverse, subm, transposed
from sparsebench.worker.layers import Backbone, SparseConv
from sparsebench.worker.model.weights import seed_weights
from sparsebench.worker.pooling import SparsePool, broadcast, global_pool
from sparsebench.worker.tensor import Outputs, SparseTensor

Rows = Dict[Tuple[int, ...], np.ndarray]
"""Each site's features."""

CHANNELS = 4
REDUCTIONS = {"max": np.max, "average": np.mean, "sum": np.sum}


@dataclass(frozen=True)
class Step:
    geometry: Geometry | None  # None: add each sample's global pooling to its rows
    pooling: Pooling | None = None
    shortcut: Geometry | None = None  # a second convolution of the same input, which is added


def _case(*steps: Step | Geometry, **frame: Any) -> tuple[list[Step], Case]:
    return [one if isinstance(one, Step) else Step(one) for one in steps], Case((), channels=(CHANNELS,) * 2, **frame)


SIGNED: dict[str, Any] = {"batch": 2, "origins": ((-5, -3, -13), (2001, -7, 4))}
UNEVEN = dilating((3, 2, 1), (2, 3, 1), (0, 1, 0))
CASES = {
    "inverse of k3 s2": _case(dilating(), subm(3), dilating(), inverse(dilating()), inverse(dilating()), subm(3)),
    "inverse of an uneven layer": _case(UNEVEN, subm(3), inverse(UNEVEN), batch=2),
    "inverse of k2 s2 on an odd grid": _case(dilating(2, 2, 0), subm(3), transposed(), subm(3)),
    "inverse of stride 1": _case(
        dilating(stride=1, dims=2), inverse(dilating(stride=1, dims=2)), box=(13, 10), sites=20
    ),
    "floor k3 s2 and its transpose": _case(floor(kernel=3), subm(3), transposed(kernel=3), subm(3), **SIGNED),
    "floor k3 s2 on a grid": _case(floor(kernel=3), dilating(), inverse(dilating()), transposed(kernel=3)),
    "floor with a stride of 3": _case(floor(stride=3), subm(3), floor(), transposed(), transposed(stride=3), **SIGNED),
    "floor k5 s4, then k2 s3": _case(floor(stride=4, kernel=5), floor(stride=(3, 1, 2), kernel=2), **SIGNED),
    "transposed with another kernel": _case(
        floor(), floor(kernel=3), floor(), transposed(kernel=3), transposed(), transposed(kernel=4), subm(3), **SIGNED
    ),
    "floor layers that share sites": _case(
        Step(floor(kernel=3), shortcut=floor(kernel=1)), Step(floor(), shortcut=floor()), transposed(), **SIGNED
    ),
    "floor k3 after dilating": _case(dilating(padding=0), floor(kernel=3), subm(3), transposed(kernel=3), subm(3)),
    "dilating k1 s2, and wide padding": _case(dilating(1, 2, 0), dilating(2, 2, 2), subm(3)),
    "subm even kernels": _case(subm(2), subm((4, 3, 2)), subm(4, padding=1), subm(3, padding=0), **SIGNED),
    "dilation, subm": _case(subm(3), subm(3, dilation=2), subm((3, 1, 3), dilation=(3, 1, 1)), batch=2),
    "dilation, strided": _case(dilating(padding=2, dilation=2), inverse(dilating(padding=2, dilation=2)), sites=40),
    "dilation, floor": _case(floor(kernel=3, dilation=2), transposed(kernel=2, dilation=(1, 2, 3)), **SIGNED),
    "max pooling": _case(Step(floor(), "max"), subm(3), Step(floor(kernel=3), "max"), transposed(), **SIGNED),
    "average pooling": _case(Step(subm(3), "average"), Step(floor(), "average"), Step(floor(), "sum"), transposed()),
    "pooling onto dilated sites": _case(Step(dilating(), "max"), subm(3), Step(dilating(2, 2, 0), "average"), batch=2),
    "pooling with empty windows": _case(Step(floor(kernel=1), "max"), Step(floor(stride=3, kernel=3), "average")),
    "transposed pooling": _case(floor(), Step(transposed(), "sum"), subm(3), **SIGNED),
    "global pooling and broadcast": _case(Step(None, "max"), floor(), Step(None, "average"), subm(3), batch=3),
}


class Steps(Backbone):
    def __init__(self, steps: list[Step]) -> None:
        super().__init__(CHANNELS)
        self.steps, self.layers = steps, nn.ModuleDict()
        for number, step in enumerate(steps, start=1):
            name = f"layer {number} ({step.geometry})"
            if step.geometry and step.pooling:
                self.layers[f"{number}"] = SparsePool(name, step.geometry, step.pooling)
            elif step.geometry:
                self.layers[f"{number}"] = _convolution(name, step.geometry)
            if step.shortcut:
                self.layers[f"shortcut {number}"] = _convolution(f"shortcut {number} ({step.shortcut})", step.shortcut)

    def forward(self, x: SparseTensor) -> Outputs:
        outputs = {}
        for number, step in enumerate(self.steps, start=1):
            if step.geometry is None and step.pooling:
                x = x.with_feats(x.feats + broadcast(x, global_pool(x, step.pooling)))
            elif step.shortcut:
                x = self.layers[f"{number}"](x, self.layers[f"shortcut {number}"](x))
            else:
                x = self.layers[f"{number}"](x)
            outputs[f"layer {number}"] = x
        return outputs


def _convolution(name: str, geometry: Geometry) -> SparseConv:
    return SparseConv(name, geometry, CHANNELS, CHANNELS, bias=True, relu=False)


def check(name: str, adapter: Adapter, seed: int = 0) -> Conformance:
    steps, case = CASES[name]
    network, frame = Steps(steps), generate(case, np.random.RandomState([zlib.crc32(name.encode()), seed]))
    seed_weights(network)
    level = Level("input", case.batch, None if case.origins else case.box, (1,) * len(case.box))
    rows = dict(zip(map(tuple, frame.coords.tolist()), frame.feats.astype(np.float64)))
    return checked_layers(name, network, adapter, frame, _by_sites(network, rows, level), None)


def _by_sites(network: Steps, x: Rows, level: Level) -> dict[str, np.ndarray]:
    outputs, sites_of = {}, {level: list(x)}
    for number, step in enumerate(network.steps, start=1):
        if step.geometry is None:
            reduce: Any = REDUCTIONS[str(step.pooling)]
            whole = {n: reduce([x[site] for site in x if site[0] == n], axis=0) for n in range(level.batch_size)}
            x = {site: row + whole[site[0]] for site, row in x.items()}
        else:
            level = level.after("", step.geometry)
            sites = sites_of.setdefault(level, sites_of.get(level) or _output_sites(x, step.geometry, level))
            names = [name for name in (f"{number}", f"shortcut {number}") if name in network.layers]
            parts = [_layer(network.layers[name], x, sites) for name in names]
            x = {site: np.sum([part[site] for part in parts], axis=0) for site in sites}
        outputs[f"layer {number}.coords"], outputs[f"layer {number}.feats"] = np.array(list(x)), np.stack([*x.values()])
    return outputs


def _window(site: tuple[int, ...], geometry: Geometry) -> list[tuple[int, ...]]:
    """The fine cell that each tap joins to a coarse one."""
    axes = zip(site[1:], geometry.kernel, geometry.stride, geometry.padding, geometry.spacing)
    return list(itertools.product(site[:1], *([o * s - p + t * d for t in range(k)] for o, k, s, p, d in axes)))


def _output_sites(x: Rows, geometry: Geometry, level: Level) -> list[tuple[int, ...]]:
    if geometry.kind == "floor":
        return sorted({tuple(c // s for c, s in zip(site, (1, *geometry.stride))) for site in x})
    cells = itertools.product(range(level.batch_size), *map(range, level.shape or ()))
    return [cell for cell in cells if any(read in x for read in _window(cell, geometry))]


@torch.no_grad()
def _layer(layer: Any, x: Rows, sites: list[tuple[int, ...]]) -> Rows:
    inputs: dict[tuple[int, ...], list[tuple[int, np.ndarray]]] = {site: [] for site in sites}
    backwards = layer.geometry.kind == "transposed"
    for coarse in x if backwards else sites:
        for tap, fine in enumerate(_window(coarse, layer.geometry)):
            read, written = (coarse, fine) if backwards else (fine, coarse)
            if read in x and written in inputs:
                inputs[written].append((tap, x[read]))
    if isinstance(layer, SparsePool):
        reduce: Any = REDUCTIONS[layer.how]
        return {
            site: reduce([row for _, row in found] or [np.zeros(CHANNELS)], axis=0) for site, found in inputs.items()
        }
    weight, bias = layer.weight.double().flatten(2).numpy(), layer.bias.double().numpy()
    return {site: bias + sum(weight[:, :, tap] @ row for tap, row in found) for site, found in inputs.items()}
