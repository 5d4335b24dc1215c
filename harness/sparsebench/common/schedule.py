"""How large a change must be to count. The command line reads its defaults here, so this imports nothing heavy."""

from __future__ import annotations

from dataclasses import dataclass

# Identical code timed at different moments on a shared host differs by about this standard deviation.
DRIFT = 0.10


@dataclass(frozen=True)
class Thresholds:
    min_change: float = 0.02
    same_within: float = 0.05
    error_rate: float = 0.05
    memory_change: float = 0.05
    kernel_map_change: float = 0.10
    leak_mb_per_frame: float = 0.05
    drift: float = DRIFT
