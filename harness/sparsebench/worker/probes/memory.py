"""Memory, read from the kernel and the device, so that what an engine allocates outside torch counts too.

It is measured in a process of its own, in which the C library hands freed blocks straight back.
"""

from __future__ import annotations

import ctypes
import gc
import itertools
import statistics
from typing import Callable

import torch

from sparsebench.common import system
from sparsebench.common.frame import Frame, thinned
from sparsebench.common.records import Memory
from sparsebench.common.requests import MemoryProbe
from sparsebench.worker.clocks import now_ms
from sparsebench.worker.layers import units
from sparsebench.worker.model.network import Network

MB = 1e6
FEWEST_GROWTH_FRAMES = 8


class HostMemory:
    most_growth_frames = 10  # which show a slope to about 0.005 MB a frame

    def settle(self) -> None:
        """After the first pass and the tuner."""

    def retained(self) -> int:
        """All that could leak."""
        return self.held()

    def held(self) -> int:
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        status = system.own_counts()
        return status["RssAnon"] + status["RssShmem"]

    def reset_peak(self) -> None:
        system.reset_peak()

    def peak(self) -> int:
        """Without the pages of shared libraries, which are code and not data."""
        status = system.own_counts()
        return status["VmHWM"] - status["RssFile"]

    def complete(self, memory: Memory) -> None:
        """Add what only this kind of device has."""


class CudaMemory(HostMemory):
    most_growth_frames = 40  # a card's own account moves in steps of megabytes

    def __init__(self) -> None:
        self.unified = bool(torch.cuda.get_device_properties(0).is_integrated)
        self.loaded = torch.cuda.memory_allocated()
        self.loaded_code: int | None = None

    def _outside_torch(self) -> int:
        """Unified memory moves with the page cache and every program on the board, so there it cannot be told."""
        torch.cuda.synchronize()
        free, total = torch.cuda.mem_get_info()
        return 0 if self.unified else total - free - torch.cuda.memory_reserved()

    def settle(self) -> None:
        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # of the tuner's trials
        self.loaded_code = self._outside_torch()  # the context, and the kernels that the first pass brought in

    def retained(self) -> int:
        return self.held() + super().held()

    def held(self) -> int:
        gc.collect()
        return torch.cuda.memory_allocated() + self._beside_code()

    def _beside_code(self) -> int:
        return 0 if self.loaded_code is None else max(self._outside_torch() - self.loaded_code, 0)

    def reset_peak(self) -> None:
        super().reset_peak()
        torch.cuda.reset_peak_memory_stats()

    def whole_peak(self) -> int:
        """With the context and the code."""
        return torch.cuda.max_memory_allocated() + self._outside_torch()

    def peak(self) -> int:
        self.torch_peak = torch.cuda.max_memory_allocated()
        return self.torch_peak + self._beside_code()

    def complete(self, memory: Memory) -> None:
        """`device_mb` is what is certainly ours. The station raises it to the device's own account."""
        memory.torch_peak_mb = (self.torch_peak - self.loaded) / MB
        memory.device_mb = max(torch.cuda.memory_reserved() / MB, memory.process_mb if self.unified else 0)


def measure(
    network: Network, frame: Frame, budget_s: float, insist: bool, tune: Callable[[], float | None]
) -> MemoryProbe:
    """Call it before any pass. With `insist`, growth is measured even where the budget is too short for it."""
    device, uploaded = network.adapter.device, network.upload(frame)
    meter = CudaMemory() if device.type == "cuda" else HostMemory()

    def affordable_passes() -> int:
        start = now_ms(device)
        network.run(uploaded)
        return int(budget_s * 1e3 / (now_ms(device) - start))

    loaded, affordable, tuning_ms = meter.held(), affordable_passes(), tune()
    if device.type == "cuda" or tuning_ms is not None:  # the first pass was mostly compiling, or was not as tuned
        affordable = affordable_passes()
    meter.settle()
    peaks = []
    for _ in range(3 if affordable >= 3 else 1):
        meter.held()
        meter.reset_peak()
        network.run(uploaded)
        peaks.append(meter.peak() - loaded)
    weights = (network.parameters + network.encoder_parameters) * torch.finfo(network.adapter.dtype).bits / 8
    weights -= 3 * sum(unit.int8.weight.numel() for unit in units(network.backbone) if unit.int8)  # a byte each
    memory = Memory(peak_mb=max(statistics.median(peaks), 0) / MB, weights_mb=weights / MB, process_mb=system.peak_mb())
    meter.complete(memory)
    if insist or affordable >= FEWEST_GROWTH_FRAMES:
        held = []
        for seed in range(min(max(affordable, FEWEST_GROWTH_FRAMES), meter.most_growth_frames)):
            network.run(network.upload(thinned(frame, seed)))
            held.append(meter.retained())
        # The median of all slopes ignores a cache that fills once.
        slopes = [(held[j] - held[i]) / (j - i) for i, j in itertools.combinations(range(len(held)), 2)]
        memory.growth_mb_per_frame, memory.growth_frames = statistics.median(slopes) / MB, len(held)
    return MemoryProbe(memory, tuning_ms)
