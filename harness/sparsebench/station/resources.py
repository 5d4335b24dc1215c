"""What the host has to spare: memory, and a quiet core."""

from __future__ import annotations

import os
import re
import time
from pathlib import Path

from sparsebench.common import system

SAMPLE_S = 0.05
BUSY_PERCENT = 15


def available_memory() -> int:
    """In bytes, within the limit of a container or a cluster's job."""
    available = system.byte_counts(Path("/proc/meminfo"))["MemAvailable"]
    limits = [
        limit
        for version_1, own in re.findall(r"^\d+:(memory|):/(.*)", Path("/proc/self/cgroup").read_text(), re.M)
        for group in (Path(own), *Path(own).parents)
        for limit in [Path("/sys/fs/cgroup", version_1, group, "memory.limit_in_bytes" if version_1 else "memory.max")]
        if limit.exists()
    ]
    return min([available, *(int(text) for limit in limits if (text := limit.read_text().strip()).isdigit())])


def _ticks() -> dict[int, tuple[int, int]]:
    """By core, the clock ticks that it spent idle or waiting, and in all."""
    rows = re.findall(r"^cpu(\d+) (.*)", Path("/proc/stat").read_text(), re.M)
    counts = {int(core): [int(count) for count in row.split()[:8]] for core, row in rows}
    return {core: (sum(row[3:5]), sum(row)) for core, row in counts.items()}


class QuietCore:
    """Call it while our own processes are idle. It remembers what it saw, since load comes in bursts."""

    def __init__(self) -> None:
        self._seen: dict[int, list[float]] = {core: [] for core in sorted(os.sched_getaffinity(0))}

    def __call__(self) -> int:
        """The first idle core, as hybrid processors number their fast ones first; or else the least busy."""
        before = _ticks()
        time.sleep(SAMPLE_S)
        after = _ticks()
        for core, samples in self._seen.items():
            idle, total = (new - old for new, old in zip(after.get(core, (0, 0)), before.get(core, (0, 0))))
            samples.append(100 * (1 - idle / total) if total else 0.0)
        return min(self._seen, key=lambda core: max(sum(self._seen[core]) / len(self._seen[core]), BUSY_PERCENT))
