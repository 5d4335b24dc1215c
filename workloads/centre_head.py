"""CenterPoint's head, dense or sparse: for each group of classes, a short branch for each quantity."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Mapping, Sequence

import torch
from torch import nn

from sparsebench.worker.layers import Unit

NUSCENES_GROUPS = (1, 2, 2, 1, 2, 2)
SEED_LOGIT = -2.5  # below the usual threshold, so that a seeded head finds nothing where there are no points


@dataclass(frozen=True)
class HeadOptions:
    """The `head` section of a detector's `network`."""

    layers: int = 2  # in each branch of the regression
    heatmap_layers: int = 2
    bias: bool = True  # in the layers that have a norm
    eps: float = 1e-5
    iou: bool = False  # a branch that predicts each box's overlap with its object

    def quantities(self, offset: str, height: str, velocity: bool) -> dict[str, int]:
        """The regression's branches and their channels, in the decoder's order."""
        channels = {offset: 2, height: 1, "dim": 3, "rot": 2}
        if velocity:
            channels["vel"] = 2
        if self.iou:
            channels["iou"] = 1
        return channels


class CentreHead(nn.Module):
    """`hidden(branch, number)` and `last(branch, number, channels)` make a branch's layers, numbered from 0.

    `seed_gain` scales the last layers' seeded weights, so that an untrained head gives boxes of plausible size.
    """

    def __init__(
        self,
        name: str,
        groups: Sequence[int],
        quantities: Mapping[str, int],
        options: HeadOptions,
        hidden: Callable[[str, int], Unit],
        last: Callable[[str, int, int], Unit],
        seed_gain: float,
    ) -> None:
        super().__init__()
        if not groups or min(groups) < 1:
            raise ValueError("groups needs the number of classes in each group, such as [1, 2, 2]")
        if min(options.layers, options.heatmap_layers) < 1:
            raise ValueError("head: a branch needs at least one layer")

        def branch(name: str, layers: int, channels: int, bias: float) -> nn.Module:
            end = last(name, layers - 1, channels)
            end.seed_gain, end.seed_bias = seed_gain, bias
            return nn.Sequential(*(hidden(name, number) for number in range(layers - 1)), end)

        self.heatmaps = nn.ModuleList(
            branch(f"{name}.{i}.hm", options.heatmap_layers, classes, SEED_LOGIT) for i, classes in enumerate(groups)
        )
        self.regressions = nn.ModuleList(
            branch(f"{name}.{i}.{quantity}", options.layers, channels, 0)
            for i in range(len(groups))
            for quantity, channels in quantities.items()
        )

    def forward(self, x: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """The logits of all classes, and the regression of all groups. Channels are axis 1."""

        def run(branches: nn.ModuleList) -> torch.Tensor:
            return torch.cat([getattr(y, "feats", y) for y in (branch(x) for branch in branches)], dim=1)

        return run(self.heatmaps), run(self.regressions)
