"""Pointcept's SpUNet in our own layers. Unlike MinkUNet34C, it widens in its strided layers."""

from __future__ import annotations

from torch import nn

from sparsebench.common.voxels import VoxelSpec
from sparsebench.worker.geometry import floor
from sparsebench.worker.layers import Norm, SparseConv, residuals

from .minkunet import BLOCK, MinkUNet


class SpUNet(MinkUNet):
    def __init__(self, voxels: VoxelSpec, classes: int) -> None:
        super().__init__(voxels, classes)
        widths, blocks = (32, 32, 64, 128, 256), (2, 3, 4, 6)
        self.down = nn.ModuleList(
            nn.Sequential(
                SparseConv(f"down{i}", floor(), widths[i], widths[i + 1], Norm(f"norm{i}")),
                residuals(f"enc{i}", widths[i + 1], widths[i + 1], blocks[i], BLOCK),
            )
            for i in range(4)
        )
