"""Memory, read from the kernel and the device, so that what an engine allocates outside torch counts too.

It is measured in a process of its own, in which the C library hands freed blocks straight back.
"""

from __future__ import annotations

import ctypes
import gc
import itertools
import statistics
import time
from pathlib import Path

import torch

from sparsebench.common.frame import Frame, thinned
from sparsebench.worker.network import Network

MB = 1e6
FEWEST_GROWTH_FRAMES, MOST_GROWTH_FRAMES = 8, 40


class HostMemory:
    def _status(self) -> dict[str, int]:
        lines = (line.split() for line in Path("/proc/self/status").read_text().splitlines())
        return {line[0].rstrip(":"): int(line[1]) * 1024 for line in lines if line[-1] == "kB"}

    def held(self) -> int:
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        status = self._status()
        return status["RssAnon"] + status["RssShmem"]

    def reset_peak(self) -> None:
        Path("/proc/self/clear_refs").write_text("5")

    def peak(self) -> int:
        """Without the pages of shared libraries, which are code and not data."""
        status = self._status()
        return status["VmHWM"] - status["RssFile"]

    def process_peak(self) -> int:
        return self._status()["VmHWM"]


class CudaMemory(HostMemory):
    def _outside_torch(self) -> int:
        torch.cuda.synchronize()
        free, total = torch.cuda.mem_get_info()
        return total - free - torch.cuda.memory_reserved()

    def held(self) -> int:
        gc.collect()
        return torch.cuda.memory_allocated() + self._outside_torch()

    def reset_peak(self) -> None:
        super().reset_peak()
        torch.cuda.reset_peak_memory_stats()

    def peak(self) -> int:
        return torch.cuda.max_memory_allocated() + self._outside_torch()


def measure(network: Network, frame: Frame, budget_s: float, insist: bool) -> dict[str, float | None]:
    """Call it before any pass. With `insist`, growth is measured even where the budget is too short for it."""
    meter = CudaMemory() if network.adapter.device.type == "cuda" else HostMemory()
    uploaded = network.upload(frame)
    loaded = meter.held()
    start = time.monotonic()
    network.run(uploaded)
    affordable = int(budget_s / (time.monotonic() - start))
    peaks = []
    for _ in range(3 if affordable >= 3 else 1):
        meter.held()
        meter.reset_peak()
        network.run(uploaded)
        peaks.append(meter.peak() - loaded)
    figures: dict[str, float | None] = {
        "peak_mb": max(statistics.median(peaks), 0) / MB,
        "process_mb": meter.process_peak() / MB,
    }
    if insist or affordable >= FEWEST_GROWTH_FRAMES:
        held = []
        for seed in range(min(max(affordable, FEWEST_GROWTH_FRAMES), MOST_GROWTH_FRAMES)):
            network.run(network.upload(thinned(frame, seed)))
            held.append(meter.held())
        # The median of all slopes ignores a cache that fills once.
        slopes = [(held[j] - held[i]) / (j - i) for i, j in itertools.combinations(range(len(held)), 2)]
        figures.update(growth_mb_per_frame=statistics.median(slopes) / MB, growth_frames=len(held))
    return figures
