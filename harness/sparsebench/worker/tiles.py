"""One tile of a map through the network."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from sparsebench.common import system
from sparsebench.common.errors import InputError
from sparsebench.common.files import save_arrays
from sparsebench.common.frame import Frame
from sparsebench.worker.clocks import now_ms
from sparsebench.worker.layers import Unit
from sparsebench.worker.memory import MB, CudaMemory
from sparsebench.worker.network import Network, to_arrays
from sparsebench.worker.point_layers import PointConv
from sparsebench.worker.tensor import SparseTensor


def segment(network: Network, frame: Frame, name: str, output: Path) -> dict[str, Any]:
    """Saves the output `name` as `scores`. Memory is the process's peak so far, and `stride` the coarsest level's."""
    device, uploaded, strides = network.adapter.device, network.upload(frame), [1]

    def note(unit: Unit, inputs: tuple[Any, ...], result: Any) -> None:
        if isinstance(result, SparseTensor):
            strides.extend(result.level.stride)
        elif isinstance(unit, PointConv):
            strides.append(inputs[1].search.queries.stride)

    with network.watching(note):
        start = now_ms(device)
        outputs = network.run(uploaded)
        ms = now_ms(device) - start
    if not isinstance(outputs.get(name), SparseTensor):
        raise InputError(f"task.output: the backbone returns no segmentation output named {name}")
    save_arrays(output, to_arrays({"scores": outputs[name]}))
    return {
        "ms": ms,
        "stride": max(strides),
        "worker_mb": system.peak_mb(),
        "device_mb": CudaMemory().peak() / MB if device.type == "cuda" else None,
    }
