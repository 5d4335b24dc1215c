"""One tile of a map through the network."""

from __future__ import annotations

from pathlib import Path

from sparsebench.common import system
from sparsebench.common.errors import InputError
from sparsebench.common.files import save_arrays
from sparsebench.common.frame import Frame
from sparsebench.common.requests import TilePass
from sparsebench.common.specs import Task
from sparsebench.worker.clocks import now_ms
from sparsebench.worker.model.network import Network, to_arrays
from sparsebench.worker.probes.memory import MB, CudaMemory
from sparsebench.worker.probes.profile import watching_strides
from sparsebench.worker.tensor import SparseTensor


def segment(network: Network, frame: Frame, name: str, output: Path) -> TilePass:
    """Saves the output `name` as `scores`."""
    device, uploaded = network.adapter.device, network.upload(frame)
    with watching_strides(network) as strides:
        start = now_ms(device)
        outputs = network.run(uploaded)
        ms = now_ms(device) - start
    name = Task("segmentation", name).among(outputs).output
    if not isinstance(outputs.get(name), SparseTensor):
        raise InputError(f"task.output: the backbone returns no segmentation output named {name}")
    save_arrays(output, to_arrays({"scores": outputs[name]}))
    return TilePass(
        ms, max(strides), system.peak_mb(), CudaMemory().whole_peak() / MB if device.type == "cuda" else None
    )
