"""The two roofs of a roofline: how fast the device multiplies, and how fast it moves data."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

import torch

from sparsebench.common.precisions import INT8
from sparsebench.common.profiles import HostLimits
from sparsebench.worker.adapter import Adapter
from sparsebench.worker.probes.profile import dense_gflops, shortest_ms

COPIED_BYTES = [4**power for power in range(8, 15)]  # from within the nearest cache to 268 MB
REPEATS = 5


def measure(adapter: Adapter) -> HostLimits:
    """In int8 also the rate of fp32, in which the wide layers run."""
    device = adapter.device
    gflops = {"fp32" if adapter.precision == INT8 else adapter.precision: dense_gflops(adapter)}
    if adapter.precision == INT8:
        with suppress(AttributeError, RuntimeError):  # an older torch has no such product
            gflops[INT8] = _int8_gflops(device)
    return HostLimits(gflops, [(size, _copy_gb_per_s(size, device)) for size in COPIED_BYTES])


def _int8_gflops(device: torch.device) -> float:
    side = 4096 if device.type == "cuda" else 768
    left, right = (torch.ones((side, side), dtype=torch.int8, device=device) for _ in range(2))
    layouts = [partial(torch._int_mm, left, one) for one in (right, right.T)]
    return 2 * side**3 / shortest_ms(layouts * REPEATS, device) / 1e6


def _copy_gb_per_s(size: int, device: torch.device) -> float:
    source, target = (torch.ones(size // 8, dtype=torch.float32, device=device) for _ in range(2))
    return size / shortest_ms([partial(target.copy_, source)] * REPEATS, device) / 1e6
