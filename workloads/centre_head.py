"""CenterPoint's head, dense or sparse: for each group of classes, a branch of two layers for each quantity."""

from __future__ import annotations

from typing import Any, Callable, Mapping, Sequence

import torch
from torch import nn

from sparsebench.worker.layers import Unit

NUSCENES_GROUPS = (1, 2, 2, 1, 2, 2)
SEED_LOGIT = -2.5  # below the usual threshold, so that a seeded head finds nothing where there are no points


class CentreHead(nn.Module):
    """`branch(name, channels)` makes the two layers. `quantities` are the regression's, in the decoder's order.

    `seed_gain` scales the last layers' seeded weights, so that an untrained head gives boxes of plausible size.
    """

    def __init__(
        self,
        name: str,
        groups: Sequence[int],
        quantities: Mapping[str, int],
        branch: Callable[[str, int], tuple[Unit, Unit]],
        seed_gain: float,
    ) -> None:
        super().__init__()
        if not groups or min(groups) < 1:
            raise ValueError("groups needs the number of classes in each group, such as [1, 2, 2]")

        def seeded(name: str, channels: int, bias: float) -> nn.Module:
            hidden, last = branch(name, channels)
            last.seed_gain, last.seed_bias = seed_gain, bias
            return nn.Sequential(hidden, last)

        self.heatmaps = nn.ModuleList(seeded(f"{name}.{i}.hm", n, SEED_LOGIT) for i, n in enumerate(groups))
        self.regressions = nn.ModuleList(
            seeded(f"{name}.{i}.{quantity}", n, 0) for i in range(len(groups)) for quantity, n in quantities.items()
        )

    def forward(self, x: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """The logits of all classes, and the regression of all groups. Channels are axis 1."""

        def run(branches: nn.ModuleList) -> torch.Tensor:
            return torch.cat([getattr(y, "feats", y) for y in (branch(x) for branch in branches)], dim=1)

        return run(self.heatmaps), run(self.regressions)
