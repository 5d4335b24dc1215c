"""What a worker is asked to load."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class EngineTask:
    adapter: str
    settings: dict[str, Any] = field(default_factory=dict)
    device: str = "cpu"
    precision: str = "fp32"
    threads: int = 1


@dataclass(frozen=True)
class NetworkTask:
    backbone: str  # FILE:CLASS in workloads/
    options: dict[str, Any]
    voxels: dict[str, Any]
    weights: str | None = None  # arrays in our own layout; None for seeded weights
    from_points: bool = True  # False skips the backbone's point encoder
    training: bool = False  # a pass is a training step


ORACLE = "reference"
PLUGIN_PACKAGE = "_sparsebench_plugins"
