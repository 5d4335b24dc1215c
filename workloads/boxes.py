"""From a centre head's maps to boxes, in plain torch and the same for every engine."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Sequence

import numpy as np
import torch
from torch.nn import functional

from sparsebench.common.agreement import BOX, CENTRE, HEADING, LABEL, SCORE, SIZE
from sparsebench.common.voxels import VoxelSpec

MARGINS_M = (-7.2, -7.2, -5, 7.2, 7.2, 7)  # how far beyond the range a centre may lie
LARGEST_LOG_SIZE = 5


@dataclass(frozen=True)
class Group:
    """The rows of one sample, and the channels of one group of classes."""

    number: int
    cells: torch.Tensor  # x, y
    logits: torch.Tensor  # a column for each class
    regression: torch.Tensor  # offset x, y; z; three log sizes; two for the heading; then velocity and overlap

    def overlaps(self, rows: torch.Tensor) -> torch.Tensor:
        """What the head predicts for each box's overlap with its object."""
        return ((wide(self.regression[rows, -1]) + 1) / 2).clamp(0, 1)


@dataclass(frozen=True)
class Decoding:
    """The `decoding` section of a detector's `network`. Lists by class are in the order of the boxes' labels."""

    stride: int = 8  # voxels to a cell of the head's maps
    candidates: int = 500  # of each group
    centre_range: Sequence[float] | None = None  # by default, the voxels' range and MARGINS_M
    labels: Sequence[int] | None = None  # of the heatmap's channels; by default, their numbers
    rectifier: Sequence[float] | None = None  # by class: the exponent of the predicted overlap in the score
    # Three numbers, or three lists by class, which then suppress apart.
    nms_threshold: float | Sequence[float] = 0.2
    nms_candidates: int | Sequence[int] = 1000
    nms_kept: int | Sequence[int] = 83

    def check(self, classes: int) -> None:
        nms = (self.nms_threshold, self.nms_candidates, self.nms_kept)
        if {np.shape(value) for value in nms} not in ({()}, {(classes,)}):
            raise ValueError(f"decoding: the three nms keys need a number each, or each a list for {classes} classes")
        if self.rectifier is not None and len(self.rectifier) != classes:
            raise ValueError(f"decoding.rectifier needs a number for each of {classes} classes")
        if self.labels is not None and sorted(self.labels) != list(range(classes)):
            raise ValueError(f"decoding.labels needs each number from 0 to {classes - 1} once")
        if self.centre_range is not None and len(self.centre_range) != 6:
            raise ValueError("decoding.centre_range needs x, y, z minima followed by maxima")
        if min(self.stride, self.candidates, np.min(nms[1:])) < 1:
            raise ValueError("decoding: the stride and the counts must be at least 1")


class Decoder:
    """OpenPCDet's: the best candidates of each group of classes, then non-maximum suppression on rotated boxes."""

    def __init__(
        self,
        voxels: VoxelSpec,
        groups: Sequence[int],
        velocity: bool,
        threshold: float,
        settings: Decoding | None = None,
    ) -> None:
        if voxels.range is None or not voxels.axes.endswith("yx"):
            raise ValueError("its voxels need a range, and axes that end in yx")
        if not 0 <= threshold < 1:
            raise ValueError("score_threshold must be between 0 and 1")
        self.settings = settings = settings or Decoding()
        settings.check(sum(groups))
        self.groups, self.velocity, self.threshold = list(groups), velocity, threshold
        self.corner, self.cell_m = voxels.range[:2], [settings.stride * size for size in voxels.size[:2]]
        self.limits = settings.centre_range or [end + margin for end, margin in zip(voxels.range, MARGINS_M)]
        self.labels = list(settings.labels or range(sum(groups)))

    def dense(self, heatmap: torch.Tensor, regression: torch.Tensor) -> torch.Tensor:
        rows, columns = (torch.arange(n, device=heatmap.device) for n in heatmap.shape[2:])
        cells = torch.cartesian_prod(rows, columns).flip(1)
        return self._decode([(cells, *(part.flatten(1).T for part in sample)) for sample in zip(heatmap, regression)])

    def sparse(self, coords: torch.Tensor, heatmap: torch.Tensor, regression: torch.Tensor, batch: int) -> torch.Tensor:
        members = [coords[:, 0] == sample for sample in range(batch)] if batch > 1 else [slice(None)]
        return self._decode([(coords[rows][:, [2, 1]], heatmap[rows], regression[rows]) for rows in members])

    @torch.no_grad()
    def _decode(self, samples: Sequence[Sequence[torch.Tensor]]) -> torch.Tensor:
        found = []
        for sample, (cells, heatmap, regression) in enumerate(samples):
            channels = zip(heatmap.split(self.groups, dim=1), regression.chunk(len(self.groups), dim=1))
            boxes = self.joined([self.select(Group(i, cells, *pair)) for i, pair in enumerate(channels)])
            boxes[:, 0] = sample
            found.append(boxes)
        return torch.cat(found)

    def joined(self, groups: list[torch.Tensor]) -> torch.Tensor:
        return torch.cat(groups)

    def select(self, group: Group) -> torch.Tensor:
        boxes, rows = self.best(group)
        if self.settings.rectifier is not None:
            exponents = boxes.new_tensor(self.settings.rectifier)[boxes[:, LABEL].long()]
            boxes[:, SCORE] = boxes[:, SCORE] ** (1 - exponents) * group.overlaps(rows) ** exponents
            boxes = boxes[boxes[:, SCORE].argsort(descending=True)]
        return self.suppressed(self.in_range(boxes))

    def best(self, group: Group) -> tuple[torch.Tensor, torch.Tensor]:
        """Candidates, best first, and their rows. Ranking by logit avoids the ties of a saturated score."""
        logits, places = wide(group.logits.T.flatten()).topk(min(self.settings.candidates, group.logits.numel()))
        scores = logits.sigmoid()
        places, scores = places[scores > self.threshold], scores[scores > self.threshold]
        rows = places % max(len(group.cells), 1)
        labels = torch.div(places, max(len(group.cells), 1), rounding_mode="floor")
        return self.boxes(group, rows, labels, scores), rows

    def boxes(self, group: Group, rows: torch.Tensor, labels: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        values = wide(group.regression[rows])
        xy = (group.cells[rows] + values[:, :2]) * values.new_tensor(self.cell_m) + values.new_tensor(self.corner)
        boxes = values.new_zeros((len(rows), len(BOX)))
        boxes[:, LABEL], boxes[:, SCORE] = (
            boxes.new_tensor(self.labels[sum(self.groups[: group.number]) :])[labels],
            scores,
        )
        boxes[:, CENTRE] = torch.cat([xy, values[:, 2:3]], dim=1)
        boxes[:, SIZE] = values[:, 3:6].clamp(-LARGEST_LOG_SIZE, LARGEST_LOG_SIZE).exp()
        boxes[:, HEADING] = torch.atan2(values[:, 7], values[:, 6])
        if self.velocity:
            boxes[:, -2:] = values[:, 8:10]
        return boxes

    def in_range(self, boxes: torch.Tensor) -> torch.Tensor:
        low, high = boxes.new_tensor(self.limits).view(2, 3)
        return boxes[((boxes[:, CENTRE] >= low) & (boxes[:, CENTRE] <= high)).all(dim=1)]

    def suppressed(self, boxes: torch.Tensor) -> torch.Tensor:
        nms: tuple[Any, ...] = self.settings.nms_threshold, self.settings.nms_candidates, self.settings.nms_kept
        if np.isscalar(nms[0]):
            return non_maximum_suppression(boxes, *nms)
        return torch.cat(
            [non_maximum_suppression(boxes[boxes[:, LABEL] == label], *own) for label, own in enumerate(zip(*nms))]
        )


class RectifyingDecoder(Decoder):
    """PillarNet's: one candidate for each cell, whose score is the geometric mean with a predicted overlap."""

    def select(self, group: Group) -> torch.Tensor:
        logits, labels = group.logits.max(dim=1)
        scores = wide(logits).sigmoid()
        rows = (scores > self.threshold).nonzero()[:, 0]
        boxes = self.in_range(self.boxes(group, rows, labels[rows], (scores[rows] * group.overlaps(rows)).sqrt()))
        boxes = boxes[boxes[:, SCORE].argsort(descending=True)]
        # Its head gives the width before the length, and sine before cosine of an angle from the -y axis, clockwise.
        boxes[:, SIZE] = boxes[:, SIZE][:, [1, 0, 2]]
        boxes[:, HEADING] = boxes[:, HEADING] % (2 * math.pi) - math.pi
        return self.suppressed(boxes)


class PoolingDecoder(Decoder):
    """VoxelNeXt's: a candidate stays if a sparse max-pool over those of its class leaves its score unchanged.

    `pools` has a cell size and a kernel for each group. Candidates lie in such cells by their predicted centres, or
    on their own sites where the size is None. Few enough remain that comparing all pairs replaces a kernel map.
    """

    kept = 500

    def __init__(
        self, voxels: VoxelSpec, groups: Sequence[int], velocity: bool, threshold: float, pools: Sequence[Sequence]
    ) -> None:
        super().__init__(voxels, groups, velocity, threshold)
        self.pools = [(None if size is None else float(size), int(kernel)) for size, kernel in pools]
        sound = all((size is None or size > 0) and kernel > 0 and kernel % 2 for size, kernel in self.pools)
        if len(self.pools) != len(groups) or not sound:
            raise ValueError("pools needs a pair for each group: a positive cell size or null, and an odd kernel")

    def select(self, group: Group) -> torch.Tensor:
        (boxes, rows), (size, kernel) = self.best(group), self.pools[group.number]
        if not len(boxes):
            return boxes
        xy, labels = boxes[:, CENTRE][:, :2], boxes[:, LABEL]
        cells = group.cells[rows].to(xy) if size is None else ((xy - xy.amin(dim=0)) / size).round()
        window = (torch.cdist(cells, cells, p=math.inf) <= kernel // 2) & (labels[:, None] == labels)
        return self.in_range(boxes[~window.tril(-1).any(dim=1)])

    def joined(self, groups: list[torch.Tensor]) -> torch.Tensor:
        boxes = torch.cat(groups)
        return boxes[boxes[:, SCORE].topk(min(self.kept, len(boxes))).indices]


def non_maximum_suppression(boxes: torch.Tensor, threshold: float, candidates: int, kept: int) -> torch.Tensor:
    """Of boxes in order of score, those that no better survivor overlaps."""
    boxes = boxes[:candidates]
    xy, reach = boxes[:, CENTRE][:, :2], boxes[:, SIZE][:, :2].norm(dim=1) / 2
    distances = torch.cdist(xy, xy, compute_mode="donot_use_mm_for_euclid_dist")
    near = (distances < reach[:, None] + reach).triu(1)
    better, worse = near.nonzero(as_tuple=True)
    near[better, worse] = bev_iou(boxes[better], boxes[worse]) > threshold
    beats, alive = near.cpu().numpy(), np.ones(len(boxes), bool)
    for row in np.flatnonzero(beats.any(axis=1)):
        if alive[row]:
            alive &= ~beats[row]
    return boxes[np.flatnonzero(alive)[:kept]]


def wide(values: torch.Tensor) -> torch.Tensor:
    """In half precision a centre at 100 m would move in steps of 6 cm."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def bev_iou(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """The intersection over union of each pair of rotated boxes, seen from above.

    Clamping one outline into the other box leaves a curve that encloses just their intersection. The curve bends
    only where an edge crosses the line of one of that box's sides, so parallel and shared edges are no special case.
    """
    halves, limits = first[:, None, SIZE][..., :2] / 2, second[:, None, SIZE][..., :2] / 2
    shift = _turned((first - second)[:, None, CENTRE][..., :2], -second[:, HEADING])
    signs = first.new_tensor([(1, 1), (-1, 1), (-1, -1), (1, -1)])
    corners = shift + _turned(halves * signs, first[:, HEADING] - second[:, HEADING])
    edges = corners.roll(-1, dims=1) - corners
    crossings = torch.cat([(side - corners) / edges for side in (-limits, limits)], dim=2)
    steps = functional.pad(crossings.nan_to_num().clamp(0, 1).sort(dim=2).values, (1, 0))
    curve = (corners[:, :, None] + steps[..., None] * edges[:, :, None]).flatten(1, 2)
    x, y = torch.maximum(torch.minimum(curve, limits), -limits).unbind(2)
    shared = (x * y.roll(-1, dims=1) - y * x.roll(-1, dims=1)).sum(dim=1) / 2
    return shared / (4 * (halves.prod(dim=2) + limits.prod(dim=2))[:, 0] - shared)


def _turned(points: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
    (x, y), cos, sin = points.unbind(2), angles.cos()[:, None], angles.sin()[:, None]
    return torch.stack([x * cos - y * sin, x * sin + y * cos], dim=2)
