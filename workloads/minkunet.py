"""MinkUNet34C (Choy, Gwak and Savarese, CVPR 2019): a residual U-Net for segmentation."""

from __future__ import annotations

from typing import Any, Sequence

from torch import nn

from sparsebench.common.voxels import VoxelSpec
from sparsebench.worker.geometry import floor, subm, transposed
from sparsebench.worker.layers import Backbone, BlockStyle, Norm, SparseConv, residuals
from sparsebench.worker.tensor import SparseTensor

from .known_checkpoints import KNOWN

BLOCK = BlockStyle(("conv1", "norm1", "conv2", "norm2"), eps=1e-5, bias=False)


class MinkUNet(Backbone):
    checkpoint_style = "minkowski"
    known_checkpoints = KNOWN
    block, stem_kernel, halving = BLOCK, subm(5), floor()

    def __init__(
        self,
        voxels: VoxelSpec,
        classes: int = 20,
        stem: int = 32,
        widths: Sequence[int] = (32, 64, 128, 256, 256, 128, 96, 96),
        blocks: Sequence[int] = (2, 3, 4, 6, 2, 2, 2, 2),
    ) -> None:
        super().__init__(len(voxels.features))
        if len(widths) != 8 or len(blocks) != 8:
            raise ValueError("widths and blocks need eight numbers each: four stages down, then four up")
        down, up = self.halving, transposed(self.halving.dims, self.halving.stride)
        self.stem = SparseConv("conv0p1s1", self.stem_kernel, self.in_channels, stem, Norm("bn0"))
        entering = [stem, *widths]
        self.down = nn.ModuleList(
            nn.Sequential(
                SparseConv(f"conv{i + 1}p{2**i}s2", down, entering[i], entering[i], Norm(f"bn{i + 1}")),
                residuals(f"block{i + 1}", entering[i], widths[i], blocks[i], self.block),
            )
            for i in range(4)
        )
        self.up = nn.ModuleList(
            SparseConv(f"convtr{i}p{2 ** (8 - i)}s2", up, entering[i], widths[i], Norm(f"bntr{i}")) for i in range(4, 8)
        )
        self.joined = nn.ModuleList(
            residuals(f"block{i + 1}", widths[i] + entering[7 - i], widths[i], blocks[i], self.block)
            for i in range(4, 8)
        )
        self.final = SparseConv("final", subm(1, down.dims), widths[-1], classes, bias=True, relu=False)

    def forward(self, x: SparseTensor) -> dict[str, Any]:
        x, skips = self.stem(x), []
        for number, stage in enumerate(self.down, start=1):
            skips.append(x)
            x = stage(x).expose(f"block{number}")
        for number, (up, blocks) in enumerate(zip(self.up, self.joined), start=5):
            x = blocks(up(x).cat(skips.pop())).expose(f"block{number}")
        return {"logits": self.final(x)}
