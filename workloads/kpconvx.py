"""KPConvX and KPConvD (Thomas et al., CVPR 2024): a U-Net of depthwise kernel point convolutions, gated or not."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cached_property
from typing import Any, Sequence

import torch
from torch import nn

from sparsebench.common.voxels import VoxelSpec
from sparsebench.worker.layers import Backbone, Linear, Norm
from sparsebench.worker.nearest_layers import AssignedNeighbours, NearestConv, cell_max, partition
from sparsebench.worker.point_adapter import Search
from sparsebench.worker.point_layers import Neighbours, cell_size, split_points
from sparsebench.worker.tensor import SparseTensor

from .known_checkpoints import KNOWN
from .kpfcnn import LEVELS, activate, check_levels

SHELLS = ((1, 0.0), (14, 0.4), (28, 0.8))  # how many kernel points, and at what share of the radius
KERNEL_POINTS = sum(count for count, _ in SHELLS)
EXPANSION = 4
# The mean and the deviation of S3DIS's colours, from 0 to 1.
COLOURS = {"r": (0.5136457, 0.18308958), "g": (0.49523646, 0.18415008), "b": (0.44921124, 0.19252081)}


def kernel_points(radius_m: float) -> torch.Tensor:
    """A golden spiral on each shell. A checkpoint brings its own."""
    points = []
    for count, share in SHELLS:
        for i in range(count):
            z, turn = 1 - (2 * i + 1) / count, i * math.pi * (3 - math.sqrt(5))
            ring = math.sqrt(1 - z * z)
            points.append([share * value for value in (ring * math.cos(turn), ring * math.sin(turn), z)])
    return torch.tensor(points) * radius_m


def norm(name: str) -> Norm:
    return Norm(f"{name}.norm.batch_norm")


def unary(name: str, in_channels: int, out_channels: int) -> Linear:
    return Linear(f"{name}.mlp", in_channels, out_channels, norm(f"{name}.norm"), relu=False)


def mlp(name: str, in_channels: int, out_channels: int) -> Linear:
    return Linear(f"{name}.0", in_channels, out_channels, norm(f"{name}.1"), relu=False)


class Attention(nn.Module):
    """From a point's own features, a gate for each kernel point and each run of `groups` channels.

    Checkpoints hold it inside the convolution, so a block keeps it as `conv`.
    """

    def __init__(self, conv: NearestConv, groups: int) -> None:
        super().__init__()
        channels, gates = conv.out_channels, KERNEL_POINTS * conv.out_channels // groups
        self.hidden = Linear(f"{conv.name}.alpha_mlp.0", channels, channels, relu=False)
        self.gates = Linear(f"{conv.name}.alpha_mlp.3", channels, gates, relu=False)
        self.alpha_mlp = nn.ModuleDict(
            {"1": nn.ModuleDict({"norm": nn.ParameterDict({"bias": nn.Parameter(torch.zeros(channels))})})}
        )
        self.grpnorm = nn.GroupNorm(KERNEL_POINTS, gates)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        hidden = activate(self.hidden(x) + self.get_parameter("alpha_mlp.1.norm.bias"))
        gates = self.gates(hidden).view(len(x), KERNEL_POINTS, -1)
        # The group norm: for each kernel point, over all points of the batch. torch's would need two transposed copies.
        gates.sub_(gates.mean(0).mean(1, keepdim=True))
        variance = torch.linalg.vector_norm(gates, dim=2).square().mean(0) / gates.shape[2]
        weight, bias = (values.view(KERNEL_POINTS, -1) for values in (self.grpnorm.weight, self.grpnorm.bias))
        return torch.addcmul(bias, gates, weight * (variance[:, None] + self.grpnorm.eps).rsqrt()).sigmoid_()


class Block(nn.Module):
    """An inverted bottleneck. `wide` is the previous block's expanded features, where there is a second shortcut."""

    def __init__(self, name: str, conv: NearestConv, out_channels: int, groups: int | None) -> None:
        super().__init__()
        channels = conv.out_channels
        self.depthwise = conv
        self.conv = Attention(conv, groups) if groups else None
        self.up = mlp(f"{name}.up_mlp", channels, EXPANSION * channels)
        self.down = mlp(f"{name}.down_mlp", EXPANSION * channels, out_channels)
        self.shortcut = (
            nn.Identity() if channels == out_channels else mlp(f"{name}.mlp_downcut", channels, out_channels)
        )
        self.depthwise.seed_gain = math.sqrt(channels) * (2 if groups else 1)  # a channel reads only itself
        self.down.seed_gain = 0.5

    def forward(
        self, x: torch.Tensor, neighbours: Neighbours, wide: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        y = self.up(activate(self.depthwise(x, neighbours, None if self.conv is None else self.conv(x))))
        y = activate(y if wide is None else y.add_(wide))
        return activate(self.down(y).add_(self.shortcut(x))), y


class KPConvX(Backbone):
    """Blocks are registered under their names in a checkpoint, where plain torch parameters are looked up by path."""

    checkpoint_style = "minkowski"  # the style with one layout; no layer here is stored differently in any
    known_checkpoints = KNOWN

    def __init__(
        self,
        voxels: VoxelSpec,
        classes: int = 13,
        widths: Sequence[int] = (64, 96, 128, 192, 256),
        blocks: Sequence[int] = (3, 3, 9, 12, 3),
        groups: int | None = 4,  # channels that share a gate; None is KPConvD
        neighbour_limits: Sequence[int] = (12, 16, 20, 20, 20),
        radius: float = 2.1,
        cell_ratio: float = 2.2,
        double_shortcut: bool = False,
    ) -> None:
        super().__init__(len(voxels.features))
        cell_m, self.ratio = cell_size(voxels), Fraction(str(cell_ratio))
        if self.in_channels < 4:
            raise ValueError("it needs a feature after x, y and z")
        check_levels(widths=widths, blocks=blocks, neighbour_limits=neighbour_limits)
        if groups is not None and (groups < 1 or any(width % groups for width in widths)):
            raise ValueError("groups must divide every width, or be null for no attention")
        if not 1.2 <= radius <= 4:
            raise ValueError("radius is from 1.2 to 4 cells")
        if not 1 < self.ratio <= 3 or 20 % self.ratio.denominator:  # so that squared steps stay exact in float64
            raise ValueError("cell_ratio is a multiple of 0.05, above 1 and up to 3")
        self.voxels, self.limits, self.double_shortcut = voxels, neighbour_limits, double_shortcut

        def conv(name: str, norm_name: str, level: int, in_channels: int | None = None) -> NearestConv:
            stride = cell_ratio**level
            points, named = kernel_points(radius * cell_m * stride), norm(f"{name}.{norm_name}")
            return NearestConv(
                f"{name}.conv", in_channels, widths[level], points, cell_m * stride, radius, named, stride
            )

        def block(name: str, level: int, out_channels: int, gated: bool) -> Block:
            return Block(name, conv(name, "conv_norm", level), out_channels, groups if gated else None)

        self.stem = conv("stem", "norm", 0, self.in_channels - 3)
        for level, count in enumerate(blocks):
            name, outputs = f"encoder_{level + 1}", [widths[level]] * (count - 1) + [widths[min(level + 1, LEVELS - 1)]]
            stage = [block(f"{name}.{i}", level, width, gated=level > 0) for i, width in enumerate(outputs)]
            self.add_module(name, nn.ModuleList(stage))
        self.merges = nn.ModuleList()
        for level in range(LEVELS - 1):
            self.merges.append(unary(f"decoder_unary_{level + 1}", 2 * widths[level + 1], widths[level]))
            name = f"decoder_layer_{level + 1}"
            self.add_module(name, block(name, level, widths[level], gated=True))
        self.hidden = unary("head.0", widths[0], widths[0])
        self.logits = Linear("head.1", widths[0], classes, bias=True, relu=False)

    def standardised(self, x: torch.Tensor) -> torch.Tensor:
        """Our colours come with 0.5 taken off. Other features stay as they are."""
        scales = [COLOURS.get(name, (0.5, 1.0)) for name in self.voxels.features[3:]]
        mean, deviation = x.new_tensor(scales).T
        return (x + (0.5 - mean)) / deviation

    def forward(self, sites: SparseTensor) -> dict[str, Any]:
        adapter, skips = sites.within.adapter, []
        points, x = split_points(sites, self.voxels)
        for level, limit in enumerate(self.limits):
            stage: Any = getattr(self, f"encoder_{level + 1}")
            neighbours, wide = AssignedNeighbours(adapter, Search(points, points, self.reach, limit)), None
            if level == 0:
                x = activate(self.stem(self.standardised(x), neighbours))
            for block in stage:
                x, wide = block(x, neighbours, wide if self.double_shortcut else None)
            if level < LEVELS - 1:
                points, rows = partition(adapter, points, self.ratio)
                skips.append((x, neighbours, rows))
                x = cell_max(x, points, rows)
        for level in reversed(range(LEVELS - 1)):
            skip, neighbours, rows = skips.pop()
            x = activate(self.merges[level](torch.cat([x[rows], skip], dim=1)))
            x, _ = getattr(self, f"decoder_layer_{level + 1}")(x, neighbours)
        return {"logits": sites.with_feats(self.logits(activate(self.hidden(x))))}

    @cached_property
    def reach(self) -> float:
        """The authors take the nearest points however far they are. Beyond this many cells none has any influence."""
        return max(unit.reach for unit in self.modules() if isinstance(unit, NearestConv))
