"""The kernel's accounts of memory."""

from __future__ import annotations

from pathlib import Path


def byte_counts(path: Path) -> dict[str, int]:
    """From a file such as /proc/meminfo."""
    lines = (line.split() for line in path.read_text().splitlines())
    return {line[0].rstrip(":"): int(line[1]) * 1024 for line in lines if line[-1] == "kB"}
