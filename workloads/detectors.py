"""Whole detectors: a backbone with its authors' neck, head and decoding. The defaults are their nuScenes models."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import torch
from torch import nn

from sparsebench.common.voxels import VoxelSpec
from sparsebench.worker.geometry import subm
from sparsebench.worker.layers import DenseConv, DenseUp, Norm, SparseConv, Unit, nest
from sparsebench.worker.tensor import SparseTensor

from . import pillarnet, voxel_detectors
from .boxes import Decoder, PoolingDecoder, RectifyingDecoder
from .centre_head import NUSCENES_GROUPS, CentreHead

EPS = 1e-3
HEAD_WIDTH = 64
NUSCENES_POOLS = ((0.08, 15), (0.12, 15), (0.12, 15), (0.08, 15), (None, 3), (0.06, 15))


def _quantities(offset: str, height: str, velocity: bool) -> dict[str, int]:
    return {offset: 2, height: 1, "dim": 3, "rot": 2, **({"vel": 2} if velocity else {})}


def _six_layers(name: str, in_channels: int, width: int, stride: int = 1) -> nn.Sequential:
    """The authors' lists begin with a padding layer, and have a norm and a ReLU after each convolution."""
    entry = DenseConv(f"{name}.1", in_channels, width, Norm(f"{name}.2", EPS), stride=stride)
    rest = (DenseConv(f"{name}.{i}", width, width, Norm(f"{name}.{i + 1}", EPS)) for i in range(4, 19, 3))
    return nn.Sequential(entry, *rest)


def _joined(fine: torch.Tensor, upsampled: torch.Tensor) -> torch.Tensor:
    """An odd grid comes back up one cell too long. The authors' code fails there; a sweep of ranges must not."""
    return torch.cat([fine, upsampled[:, :, : fine.shape[2], : fine.shape[3]]], dim=1)


def _dense_head(
    name: str, tasks: str, parts: Sequence[str], channels: int, groups: Sequence[int], quantities: Mapping[str, int]
) -> nn.Sequential:
    """`parts` names a branch's first convolution, its norm and its last convolution."""

    def branch(name: str, channels: int) -> tuple[Unit, Unit]:
        hidden, norm, last = (f"{name}.{part}" for part in parts)
        return (
            DenseConv(hidden, HEAD_WIDTH, HEAD_WIDTH, Norm(norm), bias=True),
            DenseConv(last, HEAD_WIDTH, channels, None, bias=True, relu=False),
        )

    shared = DenseConv(f"{name}.shared_conv.0", channels, HEAD_WIDTH, Norm(f"{name}.shared_conv.1"), bias=True)
    return nn.Sequential(shared, CentreHead(f"{name}.{tasks}", groups, quantities, branch, seed_gain=0.25))


def _after_the_neck(model: PillarNet | CenterPoint, bev: torch.Tensor) -> dict[str, torch.Tensor]:
    model.end_part()
    heatmap, regression = model.head(bev)
    model.end_part()
    boxes = {} if model.training else {"objects.boxes": model.decoder.dense(heatmap, regression)}
    model.end_part()
    return {"heatmap": heatmap, "regression": regression, **boxes}


class PillarNet(pillarnet.PillarNet):
    """With the neck that the paper calls v3. As in the paper, the dense fifth stage is timed with the neck."""

    parts = ("Sparse backbone", "Neck", "Head", "Decoding")
    unused_entries = ("reader.",)  # when the input is pillar features

    def __init__(
        self,
        voxels: VoxelSpec,
        groups: Sequence[int] = NUSCENES_GROUPS,
        velocity: bool = True,
        score_threshold: float = 0.1,
        **backbone: Any,
    ) -> None:
        super().__init__(voxels, **backbone)
        for module in (self.stages, self.dense):
            nest(module, "backbone")
        fine, coarse = self.widths[3:]
        self.lateral = DenseConv("neck.deblock_4.1", fine, 128, Norm("neck.deblock_4.2", EPS))
        up = DenseUp("neck.deblock_5.0", 256, 128, Norm("neck.deblock_5.1", EPS))
        self.top = nn.Sequential(_six_layers("neck.block_5", coarse, 256), up)
        self.fuse = _six_layers("neck.block_4", 256, 256)
        quantities = {**_quantities("reg", "height", velocity), "iou": 1}
        self.head = _dense_head("bbox_head", "tasks", ("0", "1", "3"), 256, groups, quantities)
        self.decoder = RectifyingDecoder(voxels, groups, velocity, score_threshold)

    def forward(self, x: SparseTensor) -> dict[str, Any]:
        x = self.encode(x)
        self.end_part()
        bev = x.dense()
        bev = self.fuse(_joined(self.lateral(bev), self.top(self.dense(bev))))
        return {"stage4": x, **_after_the_neck(self, bev)}


class CenterPoint(voxel_detectors.CenterPoint):
    parts = PillarNet.parts

    def __init__(
        self,
        voxels: VoxelSpec,
        groups: Sequence[int] = NUSCENES_GROUPS,
        velocity: bool = True,
        score_threshold: float = 0.1,
        **backbone: Any,
    ) -> None:
        super().__init__(voxels, **backbone)
        nest(self, "backbone_3d")
        self.decoder = Decoder(voxels, groups, velocity, score_threshold)
        name = "backbone_2d"
        self.fine = _six_layers(f"{name}.blocks.0", self.bev_channels(voxels), 128)
        self.lateral = DenseUp(f"{name}.deblocks.0.0", 128, 256, Norm(f"{name}.deblocks.0.1", EPS), stride=1)
        up = DenseUp(f"{name}.deblocks.1.0", 256, 256, Norm(f"{name}.deblocks.1.1", EPS))
        self.top = nn.Sequential(_six_layers(f"{name}.blocks.1", 128, 256, stride=2), up)
        quantities = _quantities("center", "center_z", velocity)
        self.head = _dense_head("dense_head", "heads_list", ("0.0", "0.1", "1"), 512, groups, quantities)

    def bev_channels(self, voxels: VoxelSpec) -> int:
        """The backbone's width, times the planes that its strides leave of the grid's height."""
        shape = tuple(voxels.shape or ())
        for layer in self.modules():
            if isinstance(layer, SparseConv):
                shape = layer.geometry.shape_after(shape)
        if shape[0] < 1:
            raise ValueError("its strides leave nothing of the grid's height; use thinner voxels or a higher range")
        return self.out.out_channels * shape[0]

    def forward(self, x: SparseTensor) -> dict[str, Any]:
        x = self.encode(x)
        self.end_part()
        bev = self.fine(x.dense().flatten(1, 2))
        bev = _joined(self.lateral(bev), self.top(bev))
        return {"out": x, **_after_the_neck(self, bev)}


class VoxelNeXt(voxel_detectors.VoxelNeXt):
    parts = ("Sparse backbone", "Head", "Decoding")

    def __init__(
        self,
        voxels: VoxelSpec,
        groups: Sequence[int] = NUSCENES_GROUPS,
        velocity: bool = True,
        score_threshold: float = 0.1,
        head_kernel: int = 1,
        pools: Sequence[Sequence] | None = NUSCENES_POOLS,  # None selects by NMS, as OpenPCDet does
        **backbone: Any,
    ) -> None:
        super().__init__(voxels, **backbone)
        nest(self, "backbone_3d")
        width = self.out_channels

        def branch(name: str, channels: int) -> tuple[Unit, Unit]:
            return (
                SparseConv(f"{name}.0.0", subm(head_kernel, dims=2), width, width, Norm(f"{name}.0.1"), bias=True),
                SparseConv(f"{name}.1", subm(1, dims=2), width, channels, bias=True, relu=False),
            )

        quantities = _quantities("center", "center_z", velocity)
        self.head = CentreHead("dense_head.heads_list", groups, quantities, branch, seed_gain=0.008)
        settings = voxels, groups, velocity, score_threshold
        self.decoder = Decoder(*settings) if pools is None else PoolingDecoder(*settings, pools)

    def forward(self, x: SparseTensor) -> dict[str, Any]:
        x = super().forward(x)["out"]
        self.end_part()
        heatmap, regression = self.head(x)
        self.end_part()
        batch = x.level.batch_size
        boxes = {} if self.training else {"objects.boxes": self.decoder.sparse(x.coords, heatmap, regression, batch)}
        self.end_part()
        maps = {"heatmap": x.with_feats(heatmap), "regression": x.with_feats(regression)}
        return {"out": x, **maps, **boxes}
