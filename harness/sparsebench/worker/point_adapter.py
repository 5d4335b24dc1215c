"""What the layers on points mean, and the contract of an engine that computes them.

Positions are whole numbers of steps, so a barycentre or a squared distance is the same number on every engine and
device. Rounding never decides whether a point is a neighbour.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from contextlib import nullcontext
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Callable, ClassVar, ContextManager, Optional

import torch

from sparsebench.common.errors import Unsupported
from sparsebench.worker.adapter import Adapter, Convolve
from sparsebench.worker.clocks import MapClock
from sparsebench.worker.geometry import Layer, Level

STEPS = 2**16  # in a cell of the input: a step is a micrometre at 6 cm
LACKING = "this network pools by grid cells and gives each neighbour to one kernel point, and the adapter has no `{}`"


@dataclass(frozen=True, eq=False)
class Points:
    """One point in each occupied cell of a level."""

    cells: torch.Tensor  # int64, batch index first
    positions: torch.Tensor  # int64, in steps
    finer: Points | None = None
    ratio: Fraction = Fraction(2)  # of its cells' side to the finer level's

    @property
    def side(self) -> Fraction:
        """Of one of its own cells, in steps, exactly."""
        return Fraction(STEPS) if self.finer is None else self.ratio * self.finer.side

    @property
    def steps(self) -> int:
        """The side, rounded. Lengths that are given in cells are multiples of this."""
        return round(self.side)

    @property
    def stride(self) -> int:
        """The side in cells of the input, rounded up."""
        return math.ceil(self.side / STEPS)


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


@dataclass(frozen=True)
class Kernel:
    """Each neighbour belongs to the nearest of these points around its query; of equally near ones, to the first.

    Its influence is max(0, 1 - distance / extent). Lengths are in steps, so that rounding never decides between points.
    """

    points: tuple[tuple[int, int, int], ...]
    extent: float


@dataclass(frozen=True)
class NearestLayer:
    """Sums influence * features @ weight[k] over a query's neighbours, where k is the neighbour's own kernel point.

    A depthwise one multiplies channel by channel. It may be given gates, (query, kernel point, gate), as one more
    factor. Each gate covers an equal run of adjacent channels.
    """

    name: str
    weight: torch.Tensor  # (kernel point, in, out), or (kernel point, channel) if depthwise; norm folded in

    @property
    def depthwise(self) -> bool:
        return self.weight.dim() == 2


ConvolveNearest = Callable[[torch.Tensor, Any, Optional[torch.Tensor]], torch.Tensor]
"""(the supports' features, what `assign` returned, the gates) -> new features."""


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

    # The rest is optional. Without it, networks that use worker/nearest_layers.py are unsupported.

    def partition(self, fine: Points, ratio: Fraction) -> tuple[Points, torch.Tensor]:
        """As `subsample`, in the cells floor(position / (fine.side * ratio)). Also each fine point's row among them."""
        raise Unsupported(LACKING.format("partition"))

    def assign(self, search: Search, neighbours: Any, kernel: Kernel) -> Any:
        """From what `search` returned: each neighbour's kernel point and influence, in the engine's own form."""
        raise Unsupported(LACKING.format("assign"))

    def nearest_convolution(self, layer: NearestLayer) -> ConvolveNearest:
        """The layer's convolution alone, without its bias."""
        raise Unsupported(LACKING.format("nearest_convolution"))
