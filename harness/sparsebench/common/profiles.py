"""What `sparsebench profile` measures."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from sparsebench.common.records import Case

Kind = Literal["layer", "map", "between"]


@dataclass(frozen=True)
class Span:
    """All the time that one pass spent in one place. No two spans overlap."""

    kind: Kind
    name: str  # of a map, the layer or the gap that builds it; of a gap, "after LAYER"
    ms: float


@dataclass(frozen=True)
class HostLimits:
    """The best that torch reaches on the device, with the job's threads."""

    gflops: dict[str, float]  # of dense products, by precision
    bandwidth: list[tuple[int, float]]  # bytes read and written by a copy, rising, and its GB/s


@dataclass(frozen=True)
class EngineProfile:
    """An engine that failed has no passes."""

    case: Case
    passes: list[list[Span]]
    limits: HostLimits | None
