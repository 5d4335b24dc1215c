"""Finding the layer that is wrong: each is checked against the oracle on the engine's own input to it."""

from __future__ import annotations

import torch

from sparsebench.common.parity import Tolerance, compare
from sparsebench.common.records import Diagnosis
from sparsebench.common.requests import LayerCheck
from sparsebench.common.specs import NetworkSpec
from sparsebench.worker.checks import backward, forward
from sparsebench.worker.checks.layer_errors import verdict
from sparsebench.worker.model.network import DeviceFrame, Network
from sparsebench.worker.model.training import TrainingNetwork
from sparsebench.worker.model.user_model import ModelNetwork

REPLAYS = 3  # a race does not show on every pass


def explain(
    network: Network, spec: NetworkSpec, frame: DeviceFrame, tolerance: Tolerance, traced: LayerCheck | None = None
) -> Diagnosis:
    """`traced` is a wrong layer that is known already."""
    first = network.arrays(network.run(frame))
    repeats = [compare(network.arrays(network.run(frame)), first, tolerance) for _ in range(REPLAYS)]
    # NaN differs from itself, which says nothing about the engine's stability.
    unstable = any(check.fault in ("sites", "values") for check in repeats)
    self_rel_l2 = max((check.rel_l2 for check in repeats if check.rel_l2 is not None), default=None)
    for _ in range(REPLAYS if unstable else 1):
        found = traced or check_layers(network, spec, frame)
        if found.layer is not None:
            return Diagnosis(found.layer, found.parity.fault, found.parity.detail, unstable, self_rel_l2)
    return Diagnosis(unstable=unstable, self_rel_l2=self_rel_l2)


def check_layers(network: Network, spec: NetworkSpec, frame: DeviceFrame) -> LayerCheck:
    return verdict(checked_pass(network, spec, frame).findings)


def checked_pass(network: Network, spec: NetworkSpec, frame: DeviceFrame) -> forward.CheckedLayers:
    """The oracle runs on the engine's device. Where it has no room there, that is no failure of the engine's."""
    device, found = network.adapter.device, None
    if device.type == "cuda":
        try:
            found = checked_on(network, spec, frame, device)
        except RuntimeError as error:
            if "out of memory" not in str(error):
                raise
        torch.cuda.empty_cache()  # other engines' processes share the card
        network.run(frame)  # and the next clocked pass must not pay for filling torch's cache again
    return found or checked_on(network, spec, frame, torch.device("cpu"))


def checked_on(network: Network, spec: NetworkSpec, frame: DeviceFrame, device: torch.device) -> forward.CheckedLayers:
    if isinstance(network, TrainingNetwork):
        return forward.CheckedLayers(backward.findings(network, frame, device))
    if isinstance(network, ModelNetwork):
        network.run(frame)  # which makes any unit that no pass has needed yet
        weights = forward.fold(network.backbone.unbound(), network.adapter.dtype)
    else:
        weights = forward.folded_weights(spec, network.adapter.dtype)
    return forward.checked_pass(network, frame, weights, device)
