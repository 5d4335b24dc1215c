"""How long a job samples, and how large a change must be to count.

The command line reads its defaults here, so this imports nothing heavy.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

# Identical code timed at different moments on a shared host differs by about this standard deviation.
DRIFT = 0.10
FEWEST_PROCESSES = 2  # that give an interval
FIRST_GATE_LOOK = 3


def gate_looks(most_processes: int) -> tuple[int, ...]:
    """3, 4, 6, 9, 14 and so on. Each look takes a share of the error rate, so they thin out."""
    looks = [FIRST_GATE_LOOK, FIRST_GATE_LOOK + 1]
    while looks[-1] < most_processes:
        looks.append(math.ceil(1.5 * looks[-1]))
    return (*(look for look in looks if look < most_processes), most_processes)


@dataclass(frozen=True)
class Thresholds:
    min_change: float = 0.02
    same_within: float = 0.05
    error_rate: float = 0.05
    memory_change: float = 0.05
    kernel_map_change: float = 0.10
    leak_mb_per_frame: float = 0.05
    drift: float = DRIFT


@dataclass(frozen=True)
class Schedule:
    """Sampling may stop only after the rounds in `looks`. The error rate is divided among them (Bonferroni)."""

    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}

    looks: tuple[int, ...] = (3, 5, 8, 12)
    error_rate: float = 0.05
    half_width: float = 0.03  # stop once every interval is this narrow
    budget_s: float = 120.0  # or once the next look would come later than this
    process_s: float = 1.0  # timed passes in each process, for each engine
    memory_s: float = 0.0  # passes that look for a leak get this long, or process_s if that is longer
    timeout_s: float = 900.0  # for any one request to a worker

    def __post_init__(self) -> None:
        object.__setattr__(self, "looks", tuple(sorted(set(self.looks))))
        if min(self.looks, default=0) < FEWEST_PROCESSES:
            raise ValueError(f"looks must be numbers of rounds, each at least {FEWEST_PROCESSES}")
        if not 0 < self.error_rate < 1:
            raise ValueError("error_rate must lie between 0 and 1")
        if self.memory_s < 0:
            raise ValueError("memory_s must not be negative")
        for name in ("half_width", "budget_s", "process_s", "timeout_s"):
            if getattr(self, name) <= 0:
                raise ValueError(f"{name} must be greater than 0")
