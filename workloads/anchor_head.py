"""SECOND's head (Yan et al., Sensors 2018): each cell scores and refines a fixed set of anchor boxes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Mapping, Sequence

import torch
from torch import nn

from sparsebench.common.agreement import BOX, CENTRE, HEADING, LABEL, SCORE, SIZE
from sparsebench.common.voxels import VoxelSpec
from sparsebench.worker.layers import DenseConv, Norm

from .boxes import LARGEST_LOG_SIZE, non_maximum_suppression, wide
from .centre_head import SEED_LOGIT


@dataclass(frozen=True)
class AnchorGroup:
    labels: Sequence[int]  # of the classes that it scores
    anchors: Sequence[Sequence[float]]  # each a length, width, height, the z of its bottom and a heading


@dataclass(frozen=True)
class AnchorOptions:
    centred: bool = False  # anchors lie at the cells' centres, and not evenly from one edge of the range to the other
    velocity: bool = False
    sincos: bool = False  # the heading's residual is a cosine and a sine, and not an angle
    direction_bins: int = 0
    direction_offset: float = math.pi / 4
    direction_limit_offset: float = 0.0
    score_threshold: float = 0.1
    nms_threshold: float = 0.01
    nms_candidates: int = 4096
    nms_kept: int = 500
    # Each group has layers of its own, and each class its own NMS. Otherwise there is one group.
    multi: bool = False
    shared_width: int | None = None
    # The regression's branches and their channels. With them, layers are 3x3 and follow `middle_layers` others.
    branches: Sequence[tuple[str, int]] = ()
    middle_layers: int = 0
    middle_width: int = 64

    @property
    def residuals(self) -> int:
        """Centre, log size, heading and velocity."""
        return 7 + self.sincos + 2 * self.velocity


class AnchorHead(nn.Module):
    def __init__(
        self, voxels: VoxelSpec, in_channels: int, groups: Sequence[Mapping[str, Any]], **options: Any
    ) -> None:
        super().__init__()
        self.groups, self.options = [AnchorGroup(**group) for group in groups], AnchorOptions(**options)
        if voxels.range is None or not (len(groups) == 1 or self.options.multi):
            raise ValueError("head: it needs a range, and one group unless it is `multi`")
        self.range = voxels.range
        self.shared: nn.Module = nn.Identity()
        if width := self.options.shared_width:
            self.shared = DenseConv(
                "dense_head.shared_conv.0", in_channels, width, Norm("dense_head.shared_conv.1", 1e-3)
            )
            in_channels = width
        self.names = [f"dense_head.rpn_heads.{i}" if self.options.multi else "dense_head" for i in range(len(groups))]
        self.scores, self.regressions = nn.ModuleList(), nn.ModuleList()
        for name, group in zip(self.names, self.groups):
            count, branches = len(group.anchors), self.options.branches
            self.scores.append(self._branch(f"{name}.conv_cls", in_channels, count * len(group.labels), SEED_LOGIT))
            parts = {f"conv_box.conv_{part}": n for part, n in branches}
            for part, channels in (parts or {"conv_box": self.options.residuals}).items():
                self.regressions.append(self._branch(f"{name}.{part}", in_channels, count * channels))
            if bins := self.options.direction_bins:
                self.regressions.append(_last_layer(f"{name}.conv_dir_cls", in_channels, count * bins, kernel=1))

    def _branch(self, name: str, in_channels: int, out_channels: int, seed_bias: float = 0.0) -> nn.Module:
        if not self.options.branches:
            return _last_layer(name, in_channels, out_channels, 1, seed_bias)
        layers = []
        for place in range(0, 3 * self.options.middle_layers, 3):  # a convolution, its norm and its ReLU
            layers.append(
                DenseConv(f"{name}.{place}", in_channels, self.options.middle_width, Norm(f"{name}.{place + 1}"))
            )
            in_channels = self.options.middle_width
        return nn.Sequential(*layers, _last_layer(f"{name}.{3 * len(layers)}", in_channels, out_channels, 3, seed_bias))

    def forward(self, bev: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """For each group: each anchor's logits; and each anchor's residuals, then each one's logits of direction."""
        bev = self.shared(bev)
        heatmap, regression = (torch.cat([one(bev) for one in part], dim=1) for part in (self.scores, self.regressions))
        return heatmap, regression

    @torch.no_grad()
    def decode(self, heatmap: torch.Tensor, regression: torch.Tensor) -> torch.Tensor:
        per_anchor = self.options.residuals + self.options.direction_bins
        heatmaps = heatmap.split([len(group.anchors) * len(group.labels) for group in self.groups], dim=1)
        regressions = regression.split([len(group.anchors) * per_anchor for group in self.groups], dim=1)
        found = []
        for sample in range(len(heatmap)):
            for group, scores, values in zip(self.groups, heatmaps, regressions):
                logits = wide(scores[sample]).view(len(group.anchors), len(group.labels), *scores.shape[2:])
                if self.options.multi:
                    rivals = [
                        (one, torch.full_like(one, i, dtype=torch.long)) for i, one in enumerate(logits.unbind(1))
                    ]
                else:
                    rivals = [logits.max(dim=1)]
                found += [self._select(sample, group, *pair, values[sample]) for pair in rivals]
        return torch.cat(found)

    def _select(
        self, sample: int, group: AnchorGroup, logits: torch.Tensor, classes: torch.Tensor, regression: torch.Tensor
    ) -> torch.Tensor:
        """`logits` and `classes` have a value for each anchor, row and column."""
        options = self.options
        chosen = (logits.sigmoid() >= options.score_threshold).nonzero()
        best, order = logits[tuple(chosen.T)].topk(min(options.nms_candidates, len(chosen)))
        boxes = self._boxes(group, regression, *chosen[order].T)
        labels = boxes.new_tensor(group.labels)[classes[tuple(chosen[order].T)]]
        boxes[:, 0], boxes[:, LABEL], boxes[:, SCORE] = sample, labels, best.sigmoid()
        return non_maximum_suppression(boxes, options.nms_threshold, options.nms_candidates, options.nms_kept)

    def _boxes(
        self, group: AnchorGroup, regression: torch.Tensor, kind: torch.Tensor, row: torch.Tensor, column: torch.Tensor
    ) -> torch.Tensor:
        options, count, grid = self.options, len(group.anchors), regression.shape[1:]
        coded, directions = regression.split([count * options.residuals, count * options.direction_bins])
        residuals = wide(coded.view(count, -1, *grid)[kind, :, row, column])
        anchors = residuals.new_tensor(group.anchors)[kind]
        x, y = (self._along(axis, cells.to(anchors), grid[1 - axis]) for axis, cells in enumerate((column, row)))
        diagonal, height, heading = anchors[:, :2].norm(dim=1), anchors[:, 2], anchors[:, 4]

        boxes = residuals.new_zeros((len(kind), len(BOX)))
        scales = torch.stack([diagonal, diagonal, height], dim=1)
        boxes[:, CENTRE] = torch.stack([x, y, anchors[:, 3] + height / 2], dim=1) + residuals[:, :3] * scales
        boxes[:, SIZE] = anchors[:, :3] * residuals[:, 3:6].clamp(-LARGEST_LOG_SIZE, LARGEST_LOG_SIZE).exp()
        if options.sincos:
            boxes[:, HEADING] = torch.atan2(heading.sin() + residuals[:, 7], heading.cos() + residuals[:, 6])
        else:
            boxes[:, HEADING] = heading + residuals[:, 6]
        if options.velocity:
            boxes[:, -2:] = residuals[:, -2:]
        if options.direction_bins:
            period = 2 * math.pi / options.direction_bins
            turns = (boxes[:, HEADING] - options.direction_offset) / period + options.direction_limit_offset
            bins = directions.view(count, -1, *grid)[kind, :, row, column].argmax(dim=1)
            boxes[:, HEADING] += period * (bins - turns.floor())
        return boxes

    def _along(self, axis: int, cells: torch.Tensor, count: int) -> torch.Tensor:
        low, high = self.range[axis::3]
        fraction = (cells + 0.5) / count if self.options.centred else cells / max(count - 1, 1)
        return low + fraction * (high - low)


def _last_layer(name: str, in_channels: int, out_channels: int, kernel: int, seed_bias: float = 0.0) -> DenseConv:
    layer = DenseConv(name, in_channels, out_channels, None, kernel, bias=True, relu=False)
    layer.seed_gain, layer.seed_bias = 0.25, seed_bias
    return layer
