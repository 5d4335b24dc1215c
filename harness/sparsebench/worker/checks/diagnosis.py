"""Explaining a mismatch: each layer is checked against the oracle on the engine's own input to it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from sparsebench.common.parity import Parity, Tolerance, compare
from sparsebench.common.records import Diagnosis
from sparsebench.common.requests import LayerCheck
from sparsebench.common.specs import NetworkSpec
from sparsebench.worker.adapter import Adapter
from sparsebench.worker.checks.backward import check_layers
from sparsebench.worker.geometry import Level
from sparsebench.worker.layers import SparseConv, Unit, units
from sparsebench.worker.model.network import DeviceFrame, Network, start_oracle, to_arrays
from sparsebench.worker.model.training import TrainingNetwork, bound
from sparsebench.worker.point_adapter import Points
from sparsebench.worker.point_layers import Neighbours, PointConv, subsample
from sparsebench.worker.tensor import Pass, SparseTensor

REPLAYS = 3  # a race does not show on every pass


class _Diverged(Exception):
    def __init__(self, layer: str, parity: Parity) -> None:
        self.layer, self.parity = layer, parity


def explain(network: Network, spec: NetworkSpec, frame: DeviceFrame, tolerance: Tolerance) -> Diagnosis:
    first = network.arrays(network.run(frame))
    repeats = [compare(network.arrays(network.run(frame)), first, tolerance) for _ in range(REPLAYS)]
    # NaN differs from itself, which says nothing about the engine's stability.
    unstable = any(check.fault in ("sites", "values") for check in repeats)
    self_rel_l2 = max((check.rel_l2 for check in repeats if check.rel_l2 is not None), default=None)
    for _ in range(REPLAYS if unstable else 1):
        if isinstance(network, TrainingNetwork):
            found = check_layers(network, frame)
        else:
            found = _first_to_diverge(network, bound(spec, start_oracle()), frame, tolerance)
        if found.layer is not None:
            return Diagnosis(found.layer, found.parity.fault, found.parity.detail, unstable, self_rel_l2)
    return Diagnosis(unstable=unstable, self_rel_l2=self_rel_l2)


def _first_to_diverge(network: Network, oracle: Network, frame: DeviceFrame, tolerance: Tolerance) -> LayerCheck:
    try:
        with network.watching(_BesideOracle(oracle, tolerance)):
            network.run(frame)
    except _Diverged as diverged:
        return LayerCheck(diverged.layer, diverged.parity)
    return LayerCheck(None, Parity())


class _BesideOracle:
    def __init__(self, oracle: Network, tolerance: Tolerance) -> None:
        self.adapter: Adapter = oracle.adapter
        self.twins = {unit.name: unit for unit in units(oracle.backbone)}
        self.tolerance = tolerance
        self.rows: dict[Level, torch.Tensor] = {}

    def __call__(self, unit: Unit, inputs: tuple[Any, ...], output: Any) -> None:
        twin = self.twins[unit.name]
        if isinstance(unit, SparseConv):
            expected = self._sparse(twin, unit, output, *inputs)
        elif isinstance(unit, PointConv):
            feats, neighbours, *shifts = inputs
            expected = twin(feats.cpu().double(), self._search(unit, neighbours), *(s.cpu().double() for s in shifts))
        else:
            expected = twin(inputs[0].cpu().double())
        parity = compare(to_arrays({"output": output}), to_arrays({"output": expected}), self.tolerance)
        if parity.fault:
            raise _Diverged(unit.name, parity)
        if isinstance(unit, SparseConv) and not torch.equal(self._rows(output), output.coords.cpu()):
            raise _Diverged(unit.name, Parity(fault="sites", detail="its rows are not in the order of their level's"))

    def _rows(self, x: SparseTensor) -> torch.Tensor:
        return self.rows.setdefault(x.level, x.coords.cpu())

    def _search(self, unit: Unit, neighbours: Neighbours) -> Neighbours:
        search = neighbours.search
        queries, supports = (self._points(unit, points) for points in (search.queries, search.supports))
        return Neighbours(self.adapter, replace(search, queries=queries, supports=supports))

    def _points(self, unit: Unit, points: Points) -> Points:
        if points.finer is None:
            return Points(points.cells.cpu(), points.positions.cpu())
        wanted = subsample(self.adapter, self._points(unit, points.finer))
        if not torch.equal(wanted.positions, points.positions.cpu()):
            raise _Diverged(unit.name, Parity(fault="sites", detail="its points are not their cells' barycentres"))
        return wanted

    def _sparse(
        self,
        twin: Unit,
        unit: SparseConv,
        y: SparseTensor,
        x: SparseTensor,
        residual: SparseTensor | None = None,
    ) -> SparseTensor:
        source = replace(x.level, state={})
        if unit.geometry.kind == "transposed":
            source.parent = replace(y.level, state={})
            self.adapter.tensor(self.rows[y.level], torch.empty(0), source.parent)
        data = self.adapter.tensor(self._rows(x), x.feats.cpu().double(), source)
        within = Pass(self.adapter)
        added = None
        if residual is not None:
            added = SparseTensor(residual.feats.cpu().double(), source.after(unit.name, unit.geometry), within)
        return twin(SparseTensor(data, source, within), added)
