"""One training step in which each layer is checked alone, both ways, on the engine's own inputs to it.

Rounding switches a few ReLUs, which alone moves a whole network's gradients by percents. A bare layer is linear, so
here the limits of inference apply.
"""

from __future__ import annotations

import math
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Callable, Iterator

import torch

from sparsebench.common.precisions import PRECISIONS
from sparsebench.worker.checks.layer_errors import Finding, judge_layer
from sparsebench.worker.checks.twins import Twins, WrongSites, has_values, intercepted, values_of
from sparsebench.worker.layers import Unit, units
from sparsebench.worker.model.network import DeviceFrame
from sparsebench.worker.model.training import TrainingNetwork
from sparsebench.worker.tensor import SparseTensor

OUTPUT = -1  # among the places of a call's inputs
# A weight's gradient is a sum over every site. Tensor cores cut each partial sum short, and so shrink a long one.
LEAST_WEIGHT_GAIN = {"fp16": 1e-3}


@dataclass
class _Call:
    unit: Unit
    inputs: list[Any] = field(default_factory=list)
    output: Any = None
    gradients: dict[int, torch.Tensor] = field(default_factory=dict)  # by place; absent where none flows

    def copied(self, place: int, x: Any) -> Any:
        """Copies on both sides keep this layer's gradients apart from a shortcut's, and its output from a ReLU."""
        if not has_values(x):
            return x
        values = values_of(x).clone()
        if values.requires_grad:
            values.register_hook(lambda gradient: self.gradients.update({place: gradient.clone()}))
        return x.with_feats(values) if isinstance(x, SparseTensor) else values


def findings(network: TrainingNetwork, frame: DeviceFrame, device: torch.device) -> list[Finding]:
    """In the order of the forward pass, with the oracle on `device`. None follows the first layer with a fault."""
    calls, gradients = _recorded_step(network, frame)
    check = _Check(network, device)
    found: list[Finding] = []
    for unit, gradient in zip(calls, gradients):
        try:
            found += check.layer(unit, calls[unit], gradient)
        except WrongSites as wrong:
            found.append(Finding(unit.name, wrong.parity))
        calls[unit].clear()
        if any(one.parity.fault for one in found):
            break
    return found


def _recorded_step(network: TrainingNetwork, frame: DeviceFrame) -> tuple[dict[Unit, list[_Call]], list[torch.Tensor]]:
    """Each layer's calls, and its weight's gradient."""
    calls: dict[Unit, list[_Call]] = {}

    def recorded(unit: Unit, bare: Callable[..., Any], *inputs: Any) -> Any:
        call = _Call(unit)
        calls.setdefault(unit, []).append(call)
        call.inputs = [call.copied(place, x) for place, x in enumerate(inputs)]
        call.output = bare(*call.inputs)
        return call.copied(OUTPUT, call.output)

    def before_tail(unit: Unit, _: Any, given: tuple[Any, ...]) -> tuple[Any, ...]:
        return (partial(recorded, unit, given[0]), *given[1:])

    parts = [unit for unit in units(network.backbone) if unit not in network.learning]  # of another unit: no tail
    with intercepted(parts, recorded), ExitStack() as stack:
        for unit, tail in zip(network.learning, network.tails):
            if units(unit) == [unit]:
                stack.enter_context(tail.register_forward_pre_hook(partial(before_tail, unit)))
        outputs = network.run(frame)
    return calls, network.gradients(outputs, [unit.learned for unit in calls]) if calls else []


class _Check:
    def __init__(self, network: TrainingNetwork, device: torch.device) -> None:
        self.twins = Twins(device, network.adapter.dtype)
        self.limits = PRECISIONS[network.adapter.precision].layer
        self.weight_gain = max(self.limits.gain, LEAST_WEIGHT_GAIN.get(network.adapter.precision, 0))

    def layer(self, unit: Unit, calls: list[_Call], gradient: torch.Tensor) -> Iterator[Finding]:
        taps = math.prod(unit.learned.shape[2:])
        forward, backward = (self.limits.for_sums_of(taps, width) for width in (unit.in_channels, unit.out_channels))
        total = torch.zeros_like(gradient, dtype=torch.float64, device=self.twins.device)
        for call in calls:
            inputs = [self.twins.input(x) for x in call.inputs]
            result = self.twins.run(unit, unit.learned, None, inputs, call.output)
            yield judge_layer(unit.name, "output", values_of(call.output), result.values, result.product, forward)
            if OUTPUT not in call.gradients:
                continue
            if not call.gradients[OUTPUT].isfinite().all():  # a later layer is to blame
                return
            learning = {i: values_of(x) for i, x in enumerate(inputs) if has_values(x) and values_of(x).requires_grad}
            *exact, of_weight = result.gradients(list(learning.values()), self.twins.exact(call.gradients[OUTPUT]))
            total += of_weight
            for place, wanted in zip(learning, exact):
                ours = call.gradients.get(place, torch.zeros_like(wanted))
                yield judge_layer(unit.name, "its input's gradient", ours, wanted, wanted, backward)
        total, limits = total.flatten(1), replace(forward, gain=self.weight_gain)
        yield judge_layer(unit.name, "its weight's gradient", gradient.flatten(1), total, total, limits)
