"""The conformance suite in int8: the same small networks, and some for what int8 kernels get wrong.

Scales are set, not calibrated, so that every kind of input, residual and output occurs, and some values are clipped.
Each layer is checked alone against exact integer arithmetic.
"""

from __future__ import annotations

import copy
import itertools
import zlib

import numpy as np
import torch
from torch import nn

from sparsebench.common.calibration import Calibration, LayerScales, Scale
from sparsebench.common.frame import Frame
from sparsebench.common.requests import Conformance
from sparsebench.worker.adapter import ANY_GEOMETRY, Adapter
from sparsebench.worker.checks import conformance, forward, geometry_conformance
from sparsebench.worker.checks.conformance import Case, Chain
from sparsebench.worker.checks.geometry_conformance import Steps
from sparsebench.worker.checks.layer_errors import verdict
from sparsebench.worker.geometry import subm
from sparsebench.worker.layers import Backbone, DenseConv, DenseUp, units
from sparsebench.worker.model.network import Network
from sparsebench.worker.model.weights import seed_weights
from sparsebench.worker.tensor import Outputs, SparseTensor

LARGEST, TIES, DENSE = "int8 largest sums", "int8 ties", "int8 dense layers"
CASES = {
    **{name: case for name, case in conformance.CASES.items() if not case.after_others},
    "int8 every kind of tensor": Case((subm(3),) * 13, sites=60, channels=(37, 37)),
    LARGEST: Case((subm(3),), (4, 4, 4), 400, channels=(256, 32)),  # 16-bit sums saturate, and 24-bit ones round
    TIES: Case((subm(1),), channels=(32, 32)),
    DENSE: Case((subm(3, 2),), (13, 10), 90, batch=2, channels=(3, 20)),
}


class _WithDenseLayers(Chain):
    def __init__(self, case: Case) -> None:
        super().__init__(case)
        width = case.channels[1]
        self.dense = nn.Sequential(
            DenseConv("dense k3", width, width, None, bias=True),
            DenseConv("dense k3 s2", width, width, None, stride=2, relu=False),
            DenseUp("dense transposed", width, width, None),
            DenseConv("dense k1", width, 7, None, kernel=1, bias=True, relu=False),
        )

    def forward(self, x: SparseTensor) -> Outputs:
        (y,) = super().forward(x).values()
        return {"dense": self.dense(y.dense())}


def cases(adapter: Adapter) -> list[str]:
    others = geometry_conformance.CASES if ANY_GEOMETRY in adapter.offers else {}
    return [*CASES, *(name for name in others if units(_network(name)[0]))]


def _network(name: str) -> tuple[Backbone, Case]:
    if name in CASES:
        return (_WithDenseLayers if name == DENSE else Chain)(CASES[name]), CASES[name]
    steps, case = geometry_conformance.CASES[name]
    return Steps(steps), case


def check(name: str, adapter: Adapter, seed: int = 0) -> Conformance:
    (chain, case), random = _network(name), np.random.RandomState([zlib.crc32(name.encode()), seed])
    frame = conformance.generate(case, random)
    seed_weights(chain)
    scales = _scales(chain)
    if name == LARGEST:
        (unit,) = units(chain)
        unit.weight.data.fill_(1e-3)[1::2].neg_()
        frame = Frame(frame.coords, np.full_like(frame.feats, 255), frame.shape)
        scales = {unit.name: LayerScales(Scale(1.0, signed=False))}
    elif name == TIES:
        halves = random.randint(-300, 300, frame.feats.shape).astype(np.float32) / 2
        frame, scales = Frame(frame.coords, halves, frame.shape), dict.fromkeys(scales, LayerScales(Scale(1.0, True)))
    adapter.calibration = Calibration(scales)
    weights, network = forward.fold(copy.deepcopy(chain), adapter.dtype), Network(chain, adapter)
    found = verdict(forward.findings(network, network.upload(frame), weights, torch.device("cpu")))
    if found.layer:
        return Conformance(name, "wrong", f"{found.layer}: {found.parity.detail}")
    return Conformance(name, "exact", rel_l2=found.parity.rel_l2)


def _scales(chain: Backbone) -> dict[str, LayerScales]:
    """A layer's input is often the one before's output, and otherwise has to be converted."""
    signed, unsigned = Scale.spanning(2.5, True), Scale.spanning(3.0, False)
    outputs = itertools.cycle([signed, unsigned, None, unsigned, signed])
    residuals = itertools.cycle([None, signed, unsigned])
    scales, entering = {}, signed
    for unit in units(chain):
        output = next(outputs) if unit.sparse else None
        scales[unit.name] = LayerScales(entering, next(residuals) if unit.sparse else None, output)
        entering = output or (unsigned if unit.relu else signed)
    return scales
