"""mmdetection3d's MinkUNets and SPVCNN for LiDAR segmentation, after those of SPVNAS (Tang et al., ECCV 2020)."""

from __future__ import annotations

import re
from functools import partial
from typing import Any, Sequence

import torch
from torch import nn

from sparsebench.common.voxels import VoxelSpec
from sparsebench.worker.geometry import Geometry, floor, subm, transposed
from sparsebench.worker.layers import Backbone, BlockStyle, Linear, Norm, SparseConv, residuals
from sparsebench.worker.naming import Naming
from sparsebench.worker.tensor import SparseTensor

from .known_checkpoints import KNOWN
from .point_branch import PointBranch

BLOCK = BlockStyle(("net.0", "net.1", "net.3", "net.4"), eps=1e-5, bias=False)
WIDTHS = (32, 32, 64, 128, 256, 256, 128, 96, 96)  # the stem, four stages down, four up
IN_BLOCK = re.compile(r"(backbone\.(?:encoder\.\d\.[1-9]\d*|decoder\.\d\.1\.\d+))\.(.+)")
BLOCK_NAMES = {
    "spconv": ("conv1", "bn1", "conv2", "bn2", "downsample.0", "downsample.1"),
    "minkowski": ("conv1", "norm1", "conv2", "norm2", "downsample.net.0", "downsample.net.1"),
}


def _conv(name: str, geometry: Geometry, in_channels: int, out_channels: int) -> SparseConv:
    return SparseConv(f"backbone.{name}.net.0", geometry, in_channels, out_channels, Norm(f"backbone.{name}.net.1"))


def _name_on(engine: str, name: str) -> str:
    """mmdetection3d builds the network from other modules on each engine."""
    if part := IN_BLOCK.fullmatch(name):
        return f"{part[1]}.{BLOCK_NAMES[engine][(*BLOCK.names, *BLOCK.shortcut).index(part[2])]}"
    return name.replace(".net.", ".") if engine == "spconv" else name


class MinkUNet(Backbone):
    checkpoint_style = "torchsparse"
    known_checkpoints = KNOWN

    def __init__(
        self,
        voxels: VoxelSpec,
        classes: int = 19,
        width: float = 1.0,  # multiplies every layer's channels, rounding down: W16 is 0.5, and W20 is 0.64
        blocks: Sequence[int] = (2, 2, 2, 2, 2, 2, 2, 2),
    ) -> None:
        super().__init__(len(voxels.features))
        if len(blocks) != 8 or min(blocks) < 1:
            raise ValueError("blocks needs eight positive numbers: four stages down, then four up")
        if not 1 / 32 <= width <= 8:
            raise ValueError("width is a multiplier from 1/32 to 8: W32 is 1, and W16 is 0.5")
        self.widths = w = [int(width * channels) for channels in WIDTHS]
        self.stem = nn.Sequential(
            _conv("conv_input.0", subm(3), self.in_channels, w[0]), _conv("conv_input.1", subm(3), w[0], w[0])
        )
        self.down = nn.ModuleList(
            nn.Sequential(
                _conv(f"encoder.{i}.0", floor(), w[i], w[i]),
                residuals(f"backbone.encoder.{i}", w[i], w[i + 1], blocks[i], BLOCK, first=1),
            )
            for i in range(4)
        )
        self.up = nn.ModuleList(_conv(f"decoder.{i}.0", transposed(), w[i + 4], w[i + 5]) for i in range(4))
        self.joined = nn.ModuleList(
            residuals(f"backbone.decoder.{i}.1", w[i + 5] + w[3 - i], w[i + 5], blocks[i + 4], BLOCK) for i in range(4)
        )
        self.classifier = Linear("decode_head.conv_seg", self.out_channels(), classes, bias=True, relu=False)

    def out_channels(self) -> int:
        return self.widths[8]

    def other_namings(self) -> list[Naming]:
        return [Naming(engine, partial(_name_on, engine)) for engine in BLOCK_NAMES]

    def encode(self, x: SparseTensor) -> tuple[SparseTensor, list[SparseTensor]]:
        """From the stem's output to the coarsest tensor, and the skips that `decode` takes."""
        skips = []
        for number, stage in enumerate(self.down, start=1):
            skips.append(x)
            x = stage(x).expose(f"encoder{number}")
        return x, skips

    def decode(self, x: SparseTensor, skips: list[SparseTensor], stages: int) -> SparseTensor:
        """The next `stages` stages up, each of which uses up a skip."""
        for _ in range(stages):
            i = len(self.up) - len(skips)
            x = self.joined[i](self.up[i](x).cat(skips.pop())).expose(f"decoder{i + 1}")
        return x

    def forward(self, x: SparseTensor) -> dict[str, Any]:
        x = self.decode(*self.encode(self.stem(x)), stages=4)
        return {"logits": x.with_feats(self.classifier(x.feats))}


class MinkUNetV2(MinkUNet):
    """The classifier also reads the coarsest and the middle level, interpolated at the input's sites."""

    def out_channels(self) -> int:
        return sum(self.widths[4::2])

    def forward(self, x: SparseTensor) -> dict[str, Any]:
        points = PointBranch(x)
        coarse, skips = self.encode(self.stem(x))
        middle = self.decode(coarse, skips, stages=2)
        x = self.decode(middle, skips, stages=2)
        feats = torch.cat([points.at(coarse).interpolated(), points.at(middle).interpolated(), x.feats], dim=1)
        return {"logits": x.with_feats(self.classifier(feats))}


class SPVCNN(MinkUNet):
    """A branch of per-point layers keeps the full resolution, and trades features with the U-Net at three levels."""

    def __init__(
        self, voxels: VoxelSpec, classes: int = 19, width: float = 1.0, blocks: Sequence[int] = (2, 2, 2, 2, 2, 2, 2, 2)
    ) -> None:
        super().__init__(voxels, classes, width, blocks)
        name, widths = "backbone.point_transforms", [self.widths[i] for i in (0, 4, 6, 8)]
        self.transforms = nn.ModuleList(
            Linear(f"{name}.{i}.0", widths[i], widths[i + 1], Norm(f"{name}.{i}.1"), bias=True) for i in range(3)
        )

    def forward(self, x: SparseTensor) -> dict[str, Any]:
        # The points are the input's sites, so on that level interpolation and pooling change nothing.
        points, x = PointBranch(x), self.stem(x)
        feats = x.feats
        x, skips = self.encode(x)
        for i in range(2):
            link = points.at(x)
            feats = link.interpolated() + self.transforms[i](feats)
            x = self.decode(link.pooled(feats), skips, stages=2)
        return {"logits": x.with_feats(self.classifier(x.feats + self.transforms[2](feats)))}
