"""mmdetection3d's MinkUNets for LiDAR segmentation, which follow those of SPVNAS (Tang et al., ECCV 2020)."""

from __future__ import annotations

from typing import Any, Sequence

from torch import nn

from sparsebench.common.voxels import VoxelSpec
from sparsebench.worker.geometry import Geometry, floor, subm, transposed
from sparsebench.worker.layers import Backbone, BlockStyle, Linear, Norm, SparseConv, residuals
from sparsebench.worker.tensor import SparseTensor

BLOCK = BlockStyle(("net.0", "net.1", "net.3", "net.4"), eps=1e-5, bias=False)
WIDTHS = (32, 32, 64, 128, 256, 256, 128, 96, 96)  # the stem, four stages down, four up


def _conv(name: str, geometry: Geometry, in_channels: int, out_channels: int) -> SparseConv:
    return SparseConv(f"backbone.{name}.net.0", geometry, in_channels, out_channels, Norm(f"backbone.{name}.net.1"))


class MinkUNet(Backbone):
    checkpoint_style = "torchsparse"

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
        self.classifier = Linear("decode_head.conv_seg", w[8], classes, bias=True, relu=False)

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
