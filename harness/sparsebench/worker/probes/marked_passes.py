"""The passes of `sparsebench profile`: one that is timed place by place, and one under torch's profiler."""

from __future__ import annotations

from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile, record_function, supported_activities

from sparsebench.common.profiles import Span
from sparsebench.worker.model.network import DeviceFrame, Network
from sparsebench.worker.probes.profile import watching_maps
from sparsebench.worker.probes.timeline import Marker, Timeline, watching_layers
from sparsebench.worker.tensor import Outputs


def timed(network: Network, frame: DeviceFrame) -> tuple[Outputs, list[Span]]:
    timeline = Timeline(network.adapter.device, _nvtx(network))
    return _run(network, frame, timeline), timeline.spans


def traced(network: Network, frame: DeviceFrame, output: Path) -> Outputs:
    """Writes Chrome's trace format."""
    device = network.adapter.device
    activities = supported_activities() if device.type == "cuda" else {ProfilerActivity.CPU}
    with profile(activities=activities), record_function("start"):  # which the first use pays for
        frame.feats.sum()
    with profile(activities=activities) as profiler:
        outputs = _run(network, frame, Timeline(device, [record_function, *_nvtx(network)], timed=False))
    output.parent.mkdir(parents=True, exist_ok=True)
    profiler.export_chrome_trace(str(output))
    return outputs


def _nvtx(network: Network) -> list[Marker]:
    # Its `range` takes a format string, and a name is the user's text.
    return [lambda name: torch.cuda.nvtx.range("{}", name)] if network.adapter.device.type == "cuda" else []


def _run(network: Network, frame: DeviceFrame, timeline: Timeline) -> Outputs:
    layers = watching_layers(network, timeline.enter_layer, timeline.leave_layer)
    with watching_maps(network, timeline), layers, timeline.whole_pass():
        return network.run(frame)
