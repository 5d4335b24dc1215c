"""PillarNet (Shi, Li and Ma, ECCV 2022): pillar features, four sparse 2D stages and a dense fifth."""

from __future__ import annotations

from typing import Any, Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import nn

from sparsebench.common.errors import InputError
from sparsebench.common.voxels import VoxelSpec
from sparsebench.worker.geometry import Geometry, dilating, subm
from sparsebench.worker.layers import Backbone, BlockStyle, DenseConv, Linear, Norm, SparseConv, residuals
from sparsebench.worker.tensor import SparseTensor

from .known_checkpoints import KNOWN

EPS = 1e-3
BLOCK = BlockStyle(("conv1.0", "conv1.1", "conv2.0", "conv2.1"), EPS, bias=True, dims=2)
READER = "reader.pfn_layers.shared_mlps"
POSITION_FEATURES = {"paper": 6, "lts": 2}  # what each version of the authors' code adds to a point's own


class PillarFeatures(nn.Module):
    """Each point's features and position through a linear layer, then the maximum over its pillar."""

    corner: torch.Tensor
    size: torch.Tensor

    def __init__(self, voxels: VoxelSpec, width: int, version: str) -> None:
        super().__init__()
        if voxels.range is None or voxels.axes != "yx" or tuple(voxels.features[:3]) != ("x", "y", "z"):
            raise ValueError("its voxels need a range, the axes yx, and features that start with x, y, z")
        self.register_buffer("corner", torch.tensor(voxels.range[:3], dtype=torch.float64), persistent=False)
        self.register_buffer("size", torch.tensor(voxels.size[:2], dtype=torch.float64), persistent=False)
        # The authors subtract the unshifted mid-height from the shifted z, and their weights expect that.
        self.mid_height = (voxels.range[2] + voxels.range[5]) / 2
        self.version = version
        inputs = len(voxels.features) + POSITION_FEATURES[version]
        self.linear = Linear(f"{READER}.0", inputs, width, Norm(f"{READER}.1", EPS))

    def forward(self, points: torch.Tensor, rows: torch.Tensor, coords: torch.Tensor) -> torch.Tensor:
        points = points.T.contiguous()  # a row for each feature, since torch is slow on rows of two or three numbers
        shifted = points[:3] - self.corner[:, None]
        centres = (torch.stack([coords[:, 2], coords[:, 1]]).to(points.dtype) + 0.5) * self.size[:, None]
        offsets = shifted[:2] - centres.gather(1, rows.expand(2, -1))
        if self.version == "lts":
            parts = [offsets, points]
        else:
            parts = [points, shifted, offsets, shifted[2:] - self.mid_height]
        feats = self.linear(torch.cat(parts).T)
        pillars = feats.new_zeros((len(coords), feats.shape[1]))  # after ReLU, no maximum is below zero
        return pillars.scatter_reduce_(0, rows[:, None].expand_as(feats), feats, "amax")


def _residual_stages(widths: Sequence[int], blocks: Sequence[int], stem_relu: bool) -> Iterator[nn.Module]:
    norm = Norm("conv1.0.conv0.1", EPS)
    stem = SparseConv("conv1.0.conv0.0", subm(3, dims=2), widths[0], widths[0], norm, bias=True, relu=stem_relu)
    yield nn.Sequential(stem, residuals("conv1", widths[0], widths[0], blocks[0], BLOCK))
    for number, before, width, count in zip((2, 3, 4), widths, widths[1:], blocks[1:]):
        name = f"conv{number}"
        entry = SparseConv(f"{name}.0", dilating(dims=2), before, width, Norm(f"{name}.1", EPS))
        yield nn.Sequential(entry, residuals(name, width, width, count, BLOCK, first=3))


def _plain_stages(widths: Sequence[int], blocks: Sequence[int]) -> Iterator[nn.Module]:
    """PillarNet-vgg, as we read the paper and the authors' class for it, which no configuration uses and which
    does not run. Each block is one layer, and the stem has no ReLU."""

    def layer(name: str, geometry: Geometry, before: int, width: int, relu: bool = True) -> SparseConv:
        return SparseConv(f"{name}.0", geometry, before, width, Norm(f"{name}.1", EPS), relu=relu)

    flat = subm(3, dims=2)
    for number, before, width, count in zip((1, 2, 3, 4), (widths[0], *widths), widths, blocks):
        name = f"conv{number}"
        if number == 1:
            entry, first = layer(name, flat, before, width, relu=False), 2
        else:
            entry, first = layer(f"{name}.0", dilating(dims=2), before, width), 1
        yield nn.Sequential(entry, *(layer(f"{name}.{first + i}", flat, width, width) for i in range(count)))


class PillarNet(Backbone):
    known_checkpoints = KNOWN

    def __init__(
        self,
        voxels: VoxelSpec,
        blocks: Sequence[int] = (2, 2, 2, 2),
        widths: Sequence[int] = (32, 64, 128, 256, 256),
        version: str | None = None,  # the authors' code: `paper`, unless a checkpoint may as well be of their `lts`
        stem_relu: bool | None = None,  # the paper's residual networks have this ReLU, and the LTS ones do not
        residual: bool = True,
    ) -> None:
        if len(blocks) != 4 or len(widths) != 5:
            raise ValueError("blocks needs four numbers and widths five")
        if version not in (None, *POSITION_FEATURES):
            raise ValueError("version is `paper` or `lts`")
        super().__init__(widths[0])
        self.variant_known = version is not None or stem_relu is not None or not residual
        self.paper_inputs = len(voxels.features) + POSITION_FEATURES["paper"]
        if stem_relu is None:
            stem_relu = version != "lts"
        self.widths = widths
        self.point_encoder = PillarFeatures(voxels, widths[0], version or "paper")
        stages = _residual_stages(widths, blocks, stem_relu) if residual else _plain_stages(widths, blocks)
        self.stages = nn.ModuleList(stages)
        names = ("conv5", "conv5.3", "conv5.4") if residual else ("conv5.0", "conv5.1", "conv5.2")
        self.dense = nn.Sequential(
            *(
                DenseConv(f"{name}.0", before, widths[4], Norm(f"{name}.1", EPS), stride=stride)
                for name, before, stride in zip(names, (widths[3], widths[4], widths[4]), (2, 1, 1))
            )
        )

    def check_variant(self, stored: Mapping[str, np.ndarray]) -> None:
        """Only the shape of the pillar layer tells the two versions apart."""
        inputs = {array.shape[-1] for name, array in stored.items() if name.endswith(f"{READER}.0.weight")}
        if not self.variant_known and inputs != {self.paper_inputs}:
            raise InputError(
                "PillarNet and PillarNet-LTS save their encoders under the same names, and compute different outputs. "
                "Say which trained this one in a workload file: `network: {version: paper}` or `{version: lts}`"
            )

    def encode(self, x: SparseTensor) -> SparseTensor:
        for number, stage in enumerate(self.stages, start=1):
            x = stage(x).expose(f"stage{number}")
        return x

    def forward(self, x: SparseTensor) -> dict[str, Any]:
        x = self.encode(x)
        return {"stage4": x, "stage5": self.dense(x.dense())}
