"""What the host has to spare: memory, and a quiet core."""

from __future__ import annotations

import os
from pathlib import Path

import psutil

SAMPLE_S = 0.05
BUSY_PERCENT = 15


def available_memory() -> int:
    """In bytes, within the limit of a container or a cluster's job."""
    available = psutil.virtual_memory().available
    own = Path("/sys/fs/cgroup", Path("/proc/self/cgroup").read_text().splitlines()[-1].split(":", 2)[2].lstrip("/"))
    limits = [group / "memory.max" for group in (own, *own.parents) if (group / "memory.max").exists()]
    return min([available, *(int(text) for limit in limits if (text := limit.read_text().strip()).isdigit())])


class QuietCore:
    """Call it while our own processes are idle. It remembers what it saw, since load comes in bursts."""

    def __init__(self) -> None:
        self._seen: dict[int, list[float]] = {core: [] for core in sorted(os.sched_getaffinity(0))}

    def __call__(self) -> int:
        """The first idle core, as hybrid processors number their fast ones first; or else the least busy."""
        busy = dict(enumerate(psutil.cpu_percent(SAMPLE_S, percpu=True)))
        for core, samples in self._seen.items():
            samples.append(busy.get(core, 0.0))
        return min(self._seen, key=lambda core: max(sum(self._seen[core]) / len(self._seen[core]), BUSY_PERCENT))
