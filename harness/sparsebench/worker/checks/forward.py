"""One pass in which each layer is checked alone, on the engine's own input to it.

Errors then do not add up from layer to layer, so the limits can be those of a single rounding.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Callable

import torch

from sparsebench.common.precisions import PRECISIONS
from sparsebench.common.specs import NetworkSpec
from sparsebench.worker.checks.layer_errors import Finding, judge_layer
from sparsebench.worker.checks.twins import Twins, WrongSites, intercepted, values_of
from sparsebench.worker.geometry import Layer
from sparsebench.worker.layers import Backbone, Unit, units
from sparsebench.worker.model.network import DeviceFrame, Network, start_oracle
from sparsebench.worker.model.plugins import build_backbone
from sparsebench.worker.model.weights import load_weights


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


def findings(
    network: Network, frame: DeviceFrame, weights: dict[str, Folded], device: torch.device, stop: bool = True
) -> list[Finding]:
    """In the order of the pass, with the oracle on `device`. With `stop`, none follows the first fault."""
    twins, limits = Twins(device, network.adapter.dtype), PRECISIONS[network.adapter.precision].layer
    found: list[Finding] = []

    def checked(unit: Unit, bare: Callable[..., Any], *given: Any) -> Any:
        folded = weights[unit.name]
        try:
            inputs = [twins.input(x) for x in given]  # first, since an engine may overwrite them
            output = bare(*given)
            result = twins.run(unit, folded.weight, folded.bias, inputs, output)
        except WrongSites as wrong:
            found.append(Finding(unit.name, wrong.parity))
            raise _Stop from None
        exact = result.values.relu_() if unit.relu else result.values
        own_limits = limits.for_sums_of(math.prod(unit.kernel), unit.in_channels)
        found.append(judge_layer(unit.name, "output", values_of(output), exact, result.product, own_limits))
        if stop and found[-1].parity.fault:
            raise _Stop
        return output

    with suppress(_Stop), intercepted(units(network.backbone), checked):
        network.run(frame)
    return found


class _Stop(Exception):
    pass
