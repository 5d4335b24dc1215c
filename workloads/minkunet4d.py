"""The 4D MinkUNet (Choy, Gwak and Savarese, CVPR 2019), over x, y, z and the number of the sweep."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

import torch

from sparsebench.common.voxels import VoxelSpec
from sparsebench.worker.adapter import Adapter
from sparsebench.worker.geometry import Geometry, floor, subm
from sparsebench.worker.layers import Norm, SparseConv, Unit
from sparsebench.worker.tensor import SparseTensor

from .minkunet import BLOCK, MinkUNet


def _cube_taps() -> list[int]:
    """Where the authors' checkpoints hold each tap of the cube, x slowest.

    They list the centre, and then for each axis in turn the two neighbours of every tap so far.
    """
    listed = [(1, 1, 1)]
    for axis in range(3):
        listed += [(*tap[:axis], side, *tap[axis + 1 :]) for tap in listed for side in (0, 2)]  # type: ignore[misc]
    return sorted(range(27), key=listed.__getitem__)


class HybridConv(Unit):
    """A 3x3x3 cube in space, and the same cell one sweep before and after: 29 taps.

    No engine has this kernel, so it is bound as the sum of a layer in space and one in time, whose middle tap is 0.
    """

    sparse = True

    def __init__(
        self, name: str, _: Geometry, in_channels: int, out_channels: int, norm: Norm, bias: bool, relu: bool
    ) -> None:
        super().__init__(name, (out_channels, in_channels, 29), norm, bias, relu)

    def _bind(self, adapter: Adapter, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        channels = self.in_channels, self.out_channels
        self.time = SparseConv(f"{self.name} in time", subm((1, 1, 1, 3), 4), *channels, relu=False)
        self.space = SparseConv(f"{self.name} in space", subm((3, 3, 3, 1), 4), *channels, relu=self.relu)
        in_time = torch.stack([weight[..., 27], torch.zeros_like(weight[..., 0]), weight[..., 28]], dim=2)
        for part, taps, added in ((self.time, in_time, None), (self.space, weight[..., _cube_taps()], bias)):
            del part.weight
            part._bind(adapter, taps.reshape(*taps.shape[:2], *part.kernel), added)

    def forward(self, x: SparseTensor, residual: SparseTensor | None = None) -> SparseTensor:
        return self.space(x, self.time(x, residual))


class MinkUNet4D(MinkUNet):
    """Only the residual blocks look along time, and nothing strides it. The defaults are STRes16UNet14A's."""

    stem_kernel, halving = subm((3, 3, 3, 1), 4), floor(4, (2, 2, 2, 1))

    def __init__(
        self,
        voxels: VoxelSpec,
        classes: int = 19,
        stem: int = 32,
        widths: Sequence[int] = (32, 64, 128, 256, 128, 128, 96, 96),
        blocks: Sequence[int] = (1, 1, 1, 1, 1, 1, 1, 1),
        kernel: str = "hybrid",
    ) -> None:
        kernels = {"hybrid": HybridConv, "tesseract": SparseConv}
        if kernel not in kernels:
            raise ValueError(f"kernel must be {' or '.join(kernels)}")
        if voxels.axes != "xyzt":
            raise ValueError("its voxels need the axes xyzt")
        self.block = replace(BLOCK, dims=4, convolution=kernels[kernel])
        super().__init__(voxels, classes, stem, widths, blocks)
