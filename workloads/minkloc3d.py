"""MinkLoc3D (Komorowski, WACV 2021): a feature pyramid and GeM pooling, for place recognition."""

from __future__ import annotations

from typing import Any, Sequence

import torch
from torch import nn

from sparsebench.common.voxels import VoxelSpec
from sparsebench.worker.geometry import floor, subm, transposed
from sparsebench.worker.layers import Backbone, Norm, SparseConv, residuals
from sparsebench.worker.tensor import SparseTensor

from .known_checkpoints import KNOWN
from .minkunet import BLOCK


class GeM(nn.Module):
    """The generalised mean of each sample's rows, with one learned exponent."""

    def __init__(self) -> None:
        super().__init__()
        self.p = nn.Parameter(torch.full((1,), 3.0))

    def forward(self, x: SparseTensor) -> torch.Tensor:
        # In half precision the clamp's value to the power p would underflow.
        powers = x.feats.to(self.p.dtype).clamp(min=1e-6).pow(self.p)
        if x.level.batch_size == 1:
            means = powers.mean(dim=0, keepdim=True)
        else:
            samples = torch.arange(x.level.batch_size, device=powers.device)
            members = (samples[:, None] == x.coords[:, 0]).to(powers.dtype)
            means = members @ powers / members.sum(dim=1, keepdim=True).clamp(min=1)
        return means.pow(1 / self.p)


class MinkLoc3D(Backbone):
    checkpoint_style = "minkowski"
    known_checkpoints = KNOWN

    def __init__(self, voxels: VoxelSpec, widths: Sequence[int] = (32, 64, 64), descriptor: int = 256) -> None:
        super().__init__(len(voxels.features))
        stem, middle, top = widths
        self.stem = SparseConv("backbone.conv0", subm(5), self.in_channels, stem, Norm("backbone.bn0"))
        self.stages = nn.ModuleList(
            nn.Sequential(
                SparseConv(f"backbone.convs.{i}", floor(), before, before, Norm(f"backbone.bn.{i}")),
                residuals(f"backbone.blocks.{i}", before, width, 1, BLOCK),
            )
            for i, (before, width) in enumerate(zip((stem, stem, middle), widths))
        )
        self.top = SparseConv("backbone.conv1x1.0", subm(1), top, descriptor, relu=False)
        self.up = SparseConv("backbone.tconvs.0", transposed(), descriptor, descriptor, relu=False)
        self.lateral = SparseConv("backbone.conv1x1.1", subm(1), middle, descriptor, relu=False)
        self.pooling = GeM()

    def forward(self, x: SparseTensor) -> dict[str, Any]:
        x = self.stages[0](self.stem(x)).expose("stage1")
        middle = self.stages[1](x).expose("stage2")
        x = self.stages[2](middle).expose("stage3")
        local = self.lateral(middle, self.up(self.top(x)))
        return {"local": local, "descriptor": self.pooling(local)}
