"""What to label, and how."""

from __future__ import annotations

from dataclasses import dataclass

from sparsebench.common.specs import NetworkSpec
from sparsebench.config.tiling import TileSettings
from sparsebench.config.workload import Workload
from sparsebench.tiling.source import CloudSource


@dataclass(frozen=True)
class TilePlan:
    workload: Workload
    network: NetworkSpec
    source: CloudSource
    settings: TileSettings
    tile_m: float | None
    timeout_s: float
