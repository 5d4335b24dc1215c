"""What the layers on points mean, and the contract of an engine that computes them.

Positions are whole numbers of steps, so a barycentre or a squared distance is the same number on every engine and
device. Rounding never decides whether a point is a neighbour.
"""

from __future__ import annotations

from abc import abstractmethod
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Callable, ClassVar, ContextManager, Optional

import torch

from sparsebench.common.errors import Unsupported
from sparsebench.worker.adapter import Adapter, Convolve
from sparsebench.worker.clocks import MapClock
from sparsebench.worker.geometry import Layer, Level

STEPS = 2**16  # in a cell of the input: a step is a micrometre at 6 cm


@dataclass(frozen=True, eq=False)
class Points:
    """One point in each occupied cell of a level."""

    cells: torch.Tensor  # int64, batch index first
    positions: torch.Tensor  # int64, in steps
    finer: Points | None = None

    @property
    def stride(self) -> int:
        return 1 if self.finer is None else 2 * self.finer.stride

    @property
    def steps(self) -> int:
        """In one of its own cells."""
        return STEPS * self.stride


@dataclass(frozen=True)
class Search:
    """A query's neighbours are the supports of its sample that are strictly closer than the radius.

    With a limit, only that many of the nearest count; of two that are equally near, the one in the earlier row.
    """

    queries: Points
    supports: Points
    radius: float  # in the supports' cells
    limit: int | None = None

    @property
    def reach(self) -> int:
        """The radius in steps."""
        return round(self.radius * self.supports.steps)


@dataclass(frozen=True)
class PointLayer:
    """Sums max(0, 1 - distance / extent) * features @ weight[k] over a query's neighbours and kernel points k.

    The distance is from the neighbour to the query plus the kernel point. Lengths are in the supports' cells.
    """

    name: str
    weight: torch.Tensor  # (kernel point, in, out), norm folded in
    kernel_points: torch.Tensor
    extent: float


ConvolvePoints = Callable[[torch.Tensor, Any, Optional[torch.Tensor]], torch.Tensor]
"""(the supports' features, what `search` returned, each query's own shifts of the kernel points) -> new features."""


class PointAdapter(Adapter):
    """An engine for networks on points. Its tensor is the feature matrix alone, with rows in their points' order."""

    offers: ClassVar[tuple[str, ...]] = ("points",)

    def tensor(self, coords: torch.Tensor, feats: torch.Tensor, level: Level) -> torch.Tensor:
        level.state["sites"] = coords.long()
        return feats

    def coords(self, x: torch.Tensor, level: Level) -> torch.Tensor:
        return level.state["sites"]

    def feats(self, x: torch.Tensor) -> torch.Tensor:
        return x

    def with_feats(self, x: torch.Tensor, feats: torch.Tensor) -> torch.Tensor:
        return feats

    def convolution(self, layer: Layer) -> Convolve:
        raise Unsupported(f"{layer.name} is a convolution over voxels, and this engine has only layers on points")

    def watch_maps(self, clock: MapClock) -> ContextManager[Any]:
        """The neutral layers mark the calls of `subsample`, `search` and `nearest` themselves."""
        return nullcontext()

    @abstractmethod
    def subsample(self, fine: Points) -> Points:
        """For each distinct floor(cell / 2), in sorted order, its points' mean position, rounded down."""

    @abstractmethod
    def search(self, search: Search) -> Any:
        """The neighbours, in whatever form this engine's own layers read."""

    @abstractmethod
    def nearest(self, fine: Points, coarse: Points) -> torch.Tensor:
        """For each fine point, the row of the nearest coarse one in its sample; of equally near ones, the first."""

    @abstractmethod
    def point_convolution(self, layer: PointLayer) -> ConvolvePoints:
        """The layer's convolution alone, without its bias."""

    @abstractmethod
    def max_pool(self, feats: torch.Tensor, neighbours: Any) -> torch.Tensor:
        """The maximum over each query's neighbours. Lists are padded to the longest, and padding counts as 0."""
