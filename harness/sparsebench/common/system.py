"""The kernel's accounts of memory and of waiting."""

from __future__ import annotations

from pathlib import Path


def byte_counts(path: Path) -> dict[str, int]:
    """From a file such as /proc/meminfo."""
    lines = (line.split() for line in path.read_text().splitlines())
    return {line[0].rstrip(":"): int(line[1]) * 1024 for line in lines if line[-1] == "kB"}


def own_counts() -> dict[str, int]:
    return byte_counts(Path("/proc/self/status"))


def reset_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")


def peak_mb() -> float:
    """This process's. getrusage will not do: it starts from the peak of whatever started the process."""
    return own_counts()["VmHWM"] / 1e6


def waited_ms() -> float | None:
    """How long this thread has stood ready without a core. Not every kernel counts that."""
    path = Path("/proc/thread-self/schedstat")
    return int(path.read_text().split()[1]) / 1e6 if path.exists() else None
