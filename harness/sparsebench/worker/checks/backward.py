"""One training step in which each sparse convolution is checked, both ways, on the engine's own inputs to it.

Rounding switches a few ReLUs, which alone moves a whole network's gradients by percents. A bare convolution is linear,
so here the tolerances of inference apply.
"""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Iterator

import torch

from sparsebench.common.parity import TOLERANCES, Parity, compare, worst
from sparsebench.common.requests import LayerCheck
from sparsebench.worker.adapter import Adapter, Compute
from sparsebench.worker.geometry import Layer, Level
from sparsebench.worker.layers import SparseConv, units
from sparsebench.worker.model.network import DeviceFrame, start_oracle, to_arrays
from sparsebench.worker.model.training import TrainingNetwork


@dataclass
class _Call:
    source: Level
    target: Level
    x: torch.Tensor
    y: torch.Tensor
    residual: torch.Tensor | None
    dx: torch.Tensor | None = None  # None where nothing before the layer learns
    dy: torch.Tensor | None = None  # None where the loss does not depend on it


def check_layers(network: TrainingNetwork, frame: DeviceFrame) -> LayerCheck:
    step = _Step(network.adapter)
    convolutions = [unit for unit in units(network.backbone) if isinstance(unit, SparseConv)]
    with ExitStack() as stack:
        for unit in convolutions:
            stack.callback(setattr, unit, "compute", unit.compute)
            unit.compute = partial(step.watch, unit, unit.compute)
        outputs = network.run(frame)
    found = network.gradients(outputs, [unit.learned for unit in step.calls]) if step.calls else []
    checks = [Parity(0.0, 0.0)]
    for (unit, calls), gradient in zip(step.calls.items(), found):
        for ours, theirs in step.beside_the_oracle(unit, calls, gradient):
            checks.append(compare(to_arrays(ours), to_arrays(theirs), TOLERANCES[network.adapter.precision]))
            if checks[-1].fault:
                return LayerCheck(unit.name, checks[-1])
    return LayerCheck(None, worst(checks))


class _Step:
    def __init__(self, adapter: Adapter) -> None:
        self.adapter, self.oracle = adapter, start_oracle()
        self.calls: dict[SparseConv, list[_Call]] = {}
        self.twins: dict[Level, Level] = {}  # the oracle's levels, with the engine's sites in the engine's order

    def watch(
        self, unit: SparseConv, compute: Compute, x: Any, source: Level, target: Level, residual: torch.Tensor | None
    ) -> Any:
        """Copies on both sides keep this layer's gradients apart from a shortcut's, and its output from a ReLU."""
        adapter = self.adapter
        feats = adapter.feats(x).clone()
        y = compute(adapter.with_feats(x, feats), source, target, residual)
        call = _Call(source, target, feats, adapter.feats(y), None if residual is None else residual.clone())
        passed_on = call.y.clone()
        for name, value in (("dx", feats), ("dy", passed_on)):
            if value.requires_grad:
                value.register_hook(lambda gradient, name=name: setattr(call, name, gradient.clone()))
        self.calls.setdefault(unit, []).append(call)
        for tensor, level in ((x, source), (y, target)):
            if level not in self.twins:
                self.twins[level] = replace(level, state={})
                self.oracle.tensor(adapter.coords(tensor, level).cpu(), torch.empty(0), self.twins[level])
        return adapter.with_feats(y, passed_on)

    def beside_the_oracle(
        self, unit: SparseConv, calls: list[_Call], gradient: torch.Tensor
    ) -> Iterator[tuple[dict[str, torch.Tensor], dict[str, torch.Tensor]]]:
        weight = _exact(unit.learned)
        convolve = self.oracle.convolution(Layer(unit.name, unit.geometry, weight, None, False))
        (copy, laid_out), total = self.oracle.copies.pop(), torch.zeros_like(weight)
        for call in calls:
            x, source, target = _exact(call.x), self.twins[call.source], self.twins[call.target]
            if unit.geometry.kind in ("dilating", "floor"):
                own = replace(target, state={})
                with torch.no_grad():
                    convolve(x, source, own)
                yield self._sites(target), self._sites(own)
            y = convolve(x, source, target)
            yield {"output": call.y}, {"output": y if call.residual is None else y + _exact(call.residual)}
            if call.dy is not None:
                dx, dw = torch.autograd.grad(y, [x, copy], _exact(call.dy))
                total += torch.autograd.grad(laid_out, weight, dw, retain_graph=True)[0]
                if call.x.requires_grad:
                    ours = torch.zeros_like(dx) if call.dx is None else call.dx
                    yield {"its input's gradient": ours}, {"its input's gradient": dx}
        yield {"its weight's gradient": gradient.flatten(1)}, {"its weight's gradient": total.flatten(1)}

    def _sites(self, level: Level) -> dict[str, torch.Tensor]:
        sites = self.oracle.coords(torch.empty(0), level).double()
        return {"output.coords": sites, "output.feats": sites}


def _exact(values: torch.Tensor) -> torch.Tensor:
    return values.detach().to("cpu", torch.float64, copy=True).requires_grad_()
