"""The voxel backbones of CenterPoint (Yin et al., CVPR 2021) and VoxelNeXt (Chen et al., CVPR 2023)."""

from __future__ import annotations

from functools import partial
from typing import Any, Sequence

from torch import nn

from sparsebench.common.voxels import VoxelSpec
from sparsebench.worker.geometry import Geometry, dilating, subm
from sparsebench.worker.layers import Backbone, BlockStyle, Norm, SparseConv, residuals
from sparsebench.worker.naming import Naming
from sparsebench.worker.tensor import SparseTensor, flatten_and_sum

from .centerpoint_names import det3d_name, mmdetection3d_name
from .known_checkpoints import KNOWN

EPS = 1e-3


def _layer(name: str, geometry: Geometry, in_channels: int, out_channels: int) -> SparseConv:
    return SparseConv(f"{name}.0", geometry, in_channels, out_channels, Norm(f"{name}.1", EPS))


def _stages(
    in_channels: int, widths: Sequence[int], entries: Sequence[Geometry], bias: bool, residual: bool = True
) -> nn.ModuleList:
    """Stage 1 at the input's resolution, then a stage for each downsampling entry layer."""
    block = BlockStyle(("conv1", "bn1", "conv2", "bn2"), EPS, bias)

    def body(name: str, width: int, first: int) -> nn.Sequential:
        if residual:
            return residuals(name, width, width, 2, block, first)
        places = (1, 2) if first else (0,)  # SECOND's stage 1 has one layer after its stem
        return nn.Sequential(*(_layer(f"{name}.{place}", subm(3), width, width) for place in places))

    stem = _layer("conv_input", subm(3), in_channels, widths[0])
    stages = nn.ModuleList([nn.Sequential(stem, body("conv1", widths[0], first=0))])
    for number, (geometry, before, width) in enumerate(zip(entries, widths, widths[1:]), start=2):
        entry = _layer(f"conv{number}.0", geometry, before, width)
        stages.append(nn.Sequential(entry, body(f"conv{number}", width, first=1)))
    return stages


class CenterPoint(Backbone):
    known_checkpoints = KNOWN

    def __init__(
        self,
        voxels: VoxelSpec,
        widths: Sequence[int] = (16, 32, 64, 128),
        out_channels: int = 128,
        block_bias: bool = True,
        residual: bool = True,  # without, and with a last width of 64, it is SECOND's backbone
    ) -> None:
        super().__init__(len(voxels.features))
        if len(widths) != 4:
            raise ValueError("widths needs four numbers")
        entries = [dilating(), dilating(), dilating(padding=(0, 1, 1))]
        self.residual = residual
        self.stages = _stages(self.in_channels, widths, entries, block_bias, residual)
        height = dilating(kernel=(3, 1, 1), stride=(2, 1, 1), padding=0)
        self.out = _layer("conv_out", height, widths[3], out_channels)

    def other_namings(self) -> list[Naming]:
        return [Naming("spconv", det3d_name), Naming("spconv", partial(mmdetection3d_name, self.residual))]

    def encode(self, x: SparseTensor) -> SparseTensor:
        for number, stage in enumerate(self.stages, start=1):
            x = stage(x).expose(f"stage{number}")
        return self.out(x)

    def forward(self, x: SparseTensor) -> dict[str, Any]:
        x = self.encode(x)
        return {"out": x, "bev": x.dense().flatten(1, 2)}


class VoxelNeXt(Backbone):
    known_checkpoints = KNOWN

    def __init__(
        self,
        voxels: VoxelSpec,
        widths: Sequence[int] = (16, 32, 64, 128, 128),
        kernels: Sequence[int] = (3, 3, 3, 3),
        out_channels: int = 128,
    ) -> None:
        super().__init__(len(voxels.features))
        if len(widths) != 5 or len(kernels) != 4 or widths[3] != widths[4]:
            raise ValueError("kernels needs four numbers, and widths five of which the last two are equal")
        entries = [dilating(kernel, 2, kernel // 2) for kernel in (*kernels, kernels[3])]
        self.stages = _stages(self.in_channels, (*widths, widths[4]), entries, bias=True)
        self.out_channels = out_channels
        self.out = nn.Sequential(
            _layer("conv_out", dilating(stride=1, dims=2), widths[3], out_channels),
            SparseConv("shared_conv.0", subm(3, dims=2), out_channels, out_channels, Norm("shared_conv.1"), bias=True),
        )

    def forward(self, x: SparseTensor) -> dict[str, Any]:
        coarse = []
        for number, stage in enumerate(self.stages, start=1):
            x = stage(x).expose(f"stage{number}")
            if number >= 4:
                coarse.append(x)
        return {"out": self.out(flatten_and_sum("merged", coarse).expose("merged"))}
