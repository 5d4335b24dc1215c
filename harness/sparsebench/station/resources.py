"""What the host has to spare: memory, and a quiet core."""

from __future__ import annotations

import os
import re
import time
from pathlib import Path

from sparsebench.common import system

SAMPLE_S = 0.05
BUSY_PERCENT = 15


def _own_groups(controller: str) -> list[Path]:
    """The folders of the control groups that hold this process, in either version of them."""
    folders = []
    for controllers, own in re.findall(r"^\d+:([^:]*):/(.*)", Path("/proc/self/cgroup").read_text(), re.M):
        if not controllers or controller in controllers.split(","):
            folders += [Path("/sys/fs/cgroup", controllers, group) for group in (Path(own), *Path(own).parents)]
    return folders


def _numbers(folder: Path, *names: str) -> list[int]:
    """From those of the files that exist. "max" and -1 stand for no limit, and are left out."""
    words = [word for name in names if (folder / name).exists() for word in (folder / name).read_text().split()]
    return [int(word) for word in words if word.isdigit()]


def available_memory() -> int:
    """In bytes, within the limit of a container or a cluster's job."""
    limits = [n for folder in _own_groups("memory") for n in _numbers(folder, "memory.max", "memory.limit_in_bytes")]
    return min([system.byte_counts(Path("/proc/meminfo"))["MemAvailable"], *limits])


def cpu_quota() -> float | None:
    """The cores' worth of time that a container may use."""
    found = [_numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us") for folder in _own_groups("cpu")]
    return min((numbers[0] / numbers[1] for numbers in found if len(numbers) == 2), default=None)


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
