"""A whole model's time, split into the parts that it names; or a training step's, into its two passes."""

from __future__ import annotations

from contextlib import ExitStack

import numpy as np
from torch import nn

from sparsebench.common.errors import InputError
from sparsebench.worker.clocks import now_ms
from sparsebench.worker.layers import Backbone
from sparsebench.worker.model.network import DeviceFrame, Network
from sparsebench.worker.model.training import TrainingNetwork


def part_times(network: Network, frame: DeviceFrame) -> dict[str, float]:
    """From a pass of its own, which waits for the device at the end of each part. Empty if there are no parts."""
    backbone, names = network.backbone, list(network.backbone.parts)
    caller: Backbone | TrainingNetwork = backbone
    if isinstance(network, TrainingNetwork):
        caller, names = network, ["Forward", "Backward"]
    if not names:
        return {}
    ends: list[float] = []

    def end_part(*_: object) -> None:
        ends.append(now_ms(network.adapter.device))

    with ExitStack() as stack:
        if caller is backbone and isinstance(backbone.point_encoder, nn.Module):
            names.insert(0, "Point encoder")
            stack.enter_context(backbone.point_encoder.register_forward_hook(end_part))
        stack.callback(setattr, caller, "end_part", caller.end_part)
        caller.end_part = end_part
        end_part()
        network.run(frame)
    if len(ends) != len(names) + 1:
        raise InputError(f"the backbone must call end_part once after each of its parts: {', '.join(backbone.parts)}")
    return dict(zip(names, np.diff(ends).tolist()))
