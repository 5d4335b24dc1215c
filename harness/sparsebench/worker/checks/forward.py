"""One pass in which each layer is checked alone, on the engine's own input to it.

Errors then do not add up from layer to layer, so the limits can be those of a single rounding.
"""

from __future__ import annotations

import math
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, Callable

import numpy as np
import torch

from sparsebench.common.precisions import INT8, PRECISIONS
from sparsebench.common.specs import NetworkSpec
from sparsebench.worker.checks.between_layers import watching_adapter
from sparsebench.worker.checks.integer_layers import judge_int8
from sparsebench.worker.checks.layer_errors import Finding, judge_layer
from sparsebench.worker.checks.twins import Twins, WrongSites, has_values, intercepted, values_of
from sparsebench.worker.geometry import Layer
from sparsebench.worker.layers import Backbone, Unit, units
from sparsebench.worker.model.network import DeviceFrame, Network, start_oracle
from sparsebench.worker.model.plugins import build_backbone
from sparsebench.worker.model.weights import load_weights
from sparsebench.worker.pooling import SparsePool


@dataclass(frozen=True)
class Folded:
    weight: torch.Tensor
    bias: torch.Tensor | None


def folded_weights(spec: NetworkSpec, dtype: torch.dtype) -> dict[str, Folded]:
    """Made anew on the host, since an engine may have changed its own."""
    backbone = build_backbone(spec)
    load_weights(backbone, spec.weights)
    return fold(backbone, dtype)


def fold(backbone: Backbone, dtype: torch.dtype) -> dict[str, Folded]:
    """Each layer's weights, rounded as an engine gets them: that rounding is not the engine's. Uses the backbone up."""
    keeper, found = start_oracle(), {}

    def keep(layer: Layer) -> None:
        found[layer.name] = Folded(layer.weight.detach(), layer.bias)

    vars(keeper).update(dtype=dtype, unit=keep)
    for unit in units(backbone):
        unit.learns = True  # so that it keeps its weight in our own layout
        unit.bind(keeper)
    others = [unit for unit in units(backbone) if unit.name not in found]
    return {**found, **{unit.name: Folded(unit.learned.detach(), unit.layer_bias) for unit in others}}


@dataclass
class CheckedLayers:
    """One pass. The last two fields are filled in in int8 only, where other passes are held against this one."""

    findings: list[Finding]
    outputs: dict[str, np.ndarray] = field(default_factory=dict)
    fingerprint: int = 0  # of all that entered and left the layers, in whatever order of rows


def findings(
    network: Network, frame: DeviceFrame, weights: dict[str, Folded], device: torch.device, stop: bool = True
) -> list[Finding]:
    """In the order of the pass, with the oracle on `device`. With `stop`, none follows the first fault."""
    return checked_pass(network, frame, weights, device, stop).findings


def checked_pass(
    network: Network, frame: DeviceFrame, weights: dict[str, Folded], device: torch.device, stop: bool = True
) -> CheckedLayers:
    adapter, done = network.adapter, CheckedLayers([])
    twins, limits = Twins(device, adapter.dtype), PRECISIONS[adapter.precision].layer
    in_int8, found = adapter.precision == INT8, done.findings

    def judged(unit: Unit | SparsePool, inputs: list[Any], output: Any) -> Finding:
        if isinstance(unit, SparsePool):
            pooled, own_limits = twins.pooled(unit, inputs[0], output), limits.for_sums_of(unit.geometry.volume, 1)
            return judge_layer(unit.name, "output", values_of(output), pooled, pooled, own_limits)
        folded = weights[unit.name]
        if int8 := unit.quantised(adapter, folded.weight):
            return judge_int8(twins, unit, int8, folded.bias, inputs, output)
        result = twins.run(unit, folded.weight, folded.bias, inputs, output)
        exact = result.values.relu_() if unit.relu else result.values
        own_limits = limits.for_sums_of(math.prod(unit.kernel), unit.in_channels)
        return judge_layer(unit.name, "output", values_of(output), exact, result.product, own_limits)

    def checked(unit: Unit | SparsePool, bare: Callable[..., Any], *given: Any) -> Any:
        try:
            inputs = [twins.input(x) for x in given]  # first, since an engine may overwrite them
            output = bare(*given)
            found.append(judged(unit, inputs, output))
        except WrongSites as wrong:
            found.append(Finding(unit.name, wrong.parity))
            raise _Stop from None
        if stop and found[-1].parity.fault:
            raise _Stop
        if in_int8:
            done.fingerprint += sum(_sum_of_bits(values_of(x)) for x in (*given, output) if has_values(x))
        return output

    pools = [module for module in network.backbone.modules() if isinstance(module, SparsePool)]
    between_layers = watching_adapter(adapter, found) if in_int8 else nullcontext()
    with suppress(_Stop), between_layers, intercepted([*units(network.backbone), *pools], checked):
        outputs = network.run(frame)
        if in_int8:
            done.outputs = {name: array.copy() for name, array in network.arrays(outputs).items()}
    return done


def _sum_of_bits(values: torch.Tensor) -> int:
    return int(values.float().view(torch.int32).sum())


class _Stop(Exception):
    pass
