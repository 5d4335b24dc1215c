"""KP-FCNN and KP-CNN (Thomas et al., ICCV 2019): a U-Net and a classifier of kernel point convolutions."""

from __future__ import annotations

import math
from typing import Any, Mapping, Sequence

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from sparsebench.common.errors import InputError
from sparsebench.common.voxels import VoxelSpec
from sparsebench.worker.layers import Backbone, Linear, Norm
from sparsebench.worker.point_adapter import Points, Search
from sparsebench.worker.point_layers import Neighbours, PointConv, cell_size, split_points, subsample, upsample
from sparsebench.worker.tensor import SparseTensor

from .known_checkpoints import KNOWN

RADIUS, EXTENT = 2.5, 1.2  # in cells
LEVELS = 5


def activate(x: torch.Tensor) -> torch.Tensor:
    return functional.leaky_relu_(x, 0.1)


def check_levels(**settings: Sequence[int]) -> None:
    for name, counts in settings.items():
        five = isinstance(counts, Sequence) and len(counts) == LEVELS
        if not five or not all(isinstance(count, int) and count > 0 for count in counts):
            raise ValueError(f"{name} needs a positive whole number for each of the five levels")


def unary(name: str, in_channels: int, out_channels: int) -> Linear:
    return Linear(f"{name}.mlp", in_channels, out_channels, Norm(f"{name}.batch_norm.batch_norm"), relu=False)


def kernel_points(cell_m: float) -> torch.Tensor:
    """The centre, two poles and two staggered rings of six. A checkpoint brings its own, turned and jittered."""
    rings = [(0.9 * math.cos(i * math.pi / 6), 0.9 * math.sin(i * math.pi / 6), 0.44 * (-1) ** i) for i in range(12)]
    return torch.tensor([(0, 0, 0), (0, 0, 1), (0, 0, -1), *rings]) * (0.66 * RADIUS * cell_m)


class KPConv(nn.Module):
    """A deformable one first predicts how far to shift each kernel point, with a rigid one."""

    def __init__(self, name: str, in_channels: int, out_channels: int, cell_m: float, norm: Norm, deform: bool) -> None:
        super().__init__()
        self.conv = PointConv(name, in_channels, out_channels, kernel_points(cell_m), cell_m, EXTENT, norm)
        self.offsets = None
        if deform:
            shifts = self.conv.kernel_points.numel()
            self.offsets = PointConv(f"{name}.offset_conv", in_channels, shifts, kernel_points(cell_m), cell_m, EXTENT)
            self.conv.offset_bias = nn.Parameter(torch.zeros(shifts))

    def forward(self, x: torch.Tensor, neighbours: Neighbours) -> torch.Tensor:
        if self.offsets is None:
            return activate(self.conv(x, neighbours))
        shifts = (self.offsets(x, neighbours) + self.conv.offset_bias) * EXTENT
        return activate(self.conv(x, neighbours, shifts.view(len(shifts), -1, 3)))


class Bottleneck(nn.Module):
    """It is strided where its neighbours' queries are the next level's points."""

    def __init__(self, name: str, in_channels: int, out_channels: int, cell_m: float, deform: bool) -> None:
        super().__init__()
        narrow, norm = out_channels // 4, Norm(f"{name}.batch_norm_conv.batch_norm")
        self.narrow = unary(f"{name}.unary1", in_channels, narrow)
        self.conv = KPConv(f"{name}.KPConv", narrow, narrow, cell_m, norm, deform)
        self.widen = unary(f"{name}.unary2", narrow, out_channels)
        same = in_channels == out_channels
        self.shortcut = nn.Identity() if same else unary(f"{name}.unary_shortcut", in_channels, out_channels)

    def forward(self, x: torch.Tensor, neighbours: Neighbours) -> torch.Tensor:
        y = self.widen(self.conv(activate(self.narrow(x)), neighbours))
        strided = neighbours.search.queries is not neighbours.search.supports
        return activate(y.add_(self.shortcut(neighbours.max_pool(x) if strided else x)))


class Biased(nn.Module):
    """The head's layers have no norm, and keep their bias under its name."""

    def __init__(self, name: str, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.mlp = Linear(f"{name}.mlp", in_channels, out_channels, relu=False)
        self.batch_norm = nn.ParameterDict({"bias": nn.Parameter(torch.zeros(out_channels))})

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.mlp(x).add_(self.batch_norm["bias"])


class Encoder(Backbone):
    """What both networks begin with. `name` is that of its list of blocks in a checkpoint."""

    checkpoint_style = "minkowski"  # the style with one layout; no layer here is stored differently in any
    known_checkpoints = KNOWN

    def __init__(
        self,
        name: str,
        voxels: VoxelSpec,
        width: int,
        blocks: Sequence[int],
        deformable: Sequence[int],
        deformable_radius: float,
        neighbour_limits: Sequence[int] | None,  # None says that there are none; empty says nothing
        influence: str | None,
    ) -> None:
        super().__init__(len(voxels.features))
        if influence not in (None, "linear"):
            raise ValueError(f"influence: only `linear` is built, not `{influence}`")
        self.variant_stated = influence is not None and (neighbour_limits is None or len(neighbour_limits) > 0)
        cell_m = cell_size(voxels)
        if self.in_channels < 4 or width < 4:
            raise ValueError("it needs a feature after x, y and z, and a width of at least 4")
        check_levels(blocks=blocks, neighbour_limits=neighbour_limits or blocks)
        if not set(deformable) <= set(range(LEVELS)):
            raise ValueError("deformable lists levels, from 0 to 4")
        self.voxels, self.limits = voxels, neighbour_limits or (None,) * LEVELS
        self.radii = [float(deformable_radius) if level in deformable else RADIUS for level in range(LEVELS)]

        norm, channels, number = Norm(f"{name}.0.batch_norm.batch_norm"), width // 2, 1
        self.stem = KPConv(f"{name}.0.KPConv", self.in_channels - 3, channels, cell_m, norm, deform=False)
        self.levels = nn.ModuleList()
        for level, count in enumerate(blocks):
            stage = nn.ModuleList()
            for _ in range(count + (level < LEVELS - 1)):  # the one more is strided
                block = f"{name}.{number}"
                stage.append(Bottleneck(block, channels, width << level, cell_m * 2**level, level in deformable))
                channels, number = width << level, number + 1
            self.levels.append(stage)

    def check_variant(self, stored: Mapping[str, np.ndarray]) -> None:
        if not self.variant_stated:
            raise InputError(
                "a KPConv checkpoint says neither its influence nor its neighbour limits, and both change the outputs. "
                "State both in a workload file: `network: {influence: linear, neighbour_limits: [five counts]}`, or "
                "`neighbour_limits: null` for none. The training log's parameters.txt must have KP_influence = linear, "
                f"aggregation_mode = sum and KP_extent = {EXTENT}. The limits are in its data's neighbors_limits.pkl"
            )

    def encode(self, sites: SparseTensor) -> tuple[Points, list[torch.Tensor]]:
        """The coarsest points, and the features of every level."""
        adapter, skips = sites.within.adapter, []
        points, x = split_points(sites, self.voxels)
        x = x + x.new_tensor([0.5 * (name in ("r", "g", "b")) for name in self.voxels.features[3:]])  # back to 0..1
        stage: Any
        for level, (stage, radius, limit) in enumerate(zip(self.levels, self.radii, self.limits)):
            neighbours, last = Neighbours(adapter, Search(points, points, radius, limit)), level == LEVELS - 1
            if level == 0:
                x = self.stem(x, neighbours)
            for block in stage if last else stage[:-1]:
                x = block(x, neighbours)
            skips.append(x)
            if not last:
                finer, points = points, subsample(adapter, points)
                x = stage[-1](x, Neighbours(adapter, Search(points, finer, radius, limit)))
        return points, skips


class KPFCNN(Encoder):
    def __init__(
        self,
        voxels: VoxelSpec,
        classes: int = 19,
        width: int = 128,
        blocks: Sequence[int] = (1, 2, 2, 2, 1),
        deformable: Sequence[int] = (),
        deformable_radius: float = 5.0,
        neighbour_limits: Sequence[int] | None = (),
        influence: str | None = None,
    ) -> None:
        super().__init__(
            "encoder_blocks", voxels, width, blocks, deformable, deformable_radius, neighbour_limits, influence
        )
        self.decoder = nn.ModuleList(
            unary(f"decoder_blocks.{2 * i + 1}", 3 * (width << level), width << level)
            for i, level in enumerate(reversed(range(LEVELS - 1)))
        )
        self.head_mlp = Biased("head_mlp", width, width)
        self.head_softmax = Biased("head_softmax", width, classes)

    def forward(self, sites: SparseTensor) -> dict[str, Any]:
        adapter, (points, skips) = sites.within.adapter, self.encode(sites)
        x = skips.pop()
        for layer in self.decoder:
            x = activate(layer(torch.cat([upsample(adapter, x, points), skips.pop()], dim=1)))
            points = points.finer or points
        return {"logits": sites.with_feats(self.head_softmax(activate(self.head_mlp(x))))}


class KPCNN(Encoder):
    """Rigid only: its authors' deformable one also modulates its kernel points."""

    def __init__(
        self,
        voxels: VoxelSpec,
        classes: int = 40,
        width: int = 64,
        blocks: Sequence[int] = (1, 2, 2, 2, 2),
        neighbour_limits: Sequence[int] | None = (),
        influence: str | None = None,
    ) -> None:
        super().__init__("block_ops", voxels, width, blocks, (), RADIUS, neighbour_limits, influence)
        self.head_mlp = Biased("head_mlp", width << (LEVELS - 1), 1024)
        self.head_softmax = Biased("head_softmax", 1024, classes)

    def forward(self, sites: SparseTensor) -> dict[str, Any]:
        points, (*_, x) = self.encode(sites)
        means = torch.stack([x[points.cells[:, 0] == sample].mean(0) for sample in range(sites.level.batch_size)])
        return {"logits": self.head_softmax(activate(self.head_mlp(means)))}
