"""Whole detectors: a backbone with its authors' neck, head and decoding. The defaults are their nuScenes models."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, Callable, Mapping, Sequence

import numpy as np
import torch
from torch import nn

from sparsebench.common.voxels import VoxelSpec
from sparsebench.worker.geometry import subm
from sparsebench.worker.layers import DenseConv, DenseUp, Norm, SparseConv, Unit, nest
from sparsebench.worker.naming import Naming
from sparsebench.worker.tensor import SparseTensor

from . import pillarnet, voxel_detectors
from .anchor_head import AnchorHead
from .bev_neck import EPS, BevNeck, dense_stage, joined
from .boxes import Decoder, Decoding, PoolingDecoder, RectifyingDecoder
from .centerpoint_names import det3d_head, mmdetection3d_head
from .centre_head import NUSCENES_GROUPS, CentreHead, HeadOptions

HEAD_WIDTH = 64
NUSCENES_POOLS = ((0.08, 15), (0.12, 15), (0.12, 15), (0.08, 15), (None, 3), (0.06, 15))


def _dense_head(
    name: str,
    channels: int,
    width: int,
    groups: Sequence[int],
    quantities: Mapping[str, int],
    options: HeadOptions,
    flat: bool = False,
) -> nn.Sequential:
    """OpenPCDet nests a branch's convolution with its norm and ReLU. In `flat` names, they take three places."""

    def normed(conv: str, norm: str, channels: int) -> Unit:
        return DenseConv(conv, channels, width, Norm(norm, options.eps), bias=options.bias)

    def hidden(branch: str, number: int) -> Unit:
        conv, norm = (3 * number, 3 * number + 1) if flat else (f"{number}.0", f"{number}.1")
        return normed(f"{branch}.{conv}", f"{branch}.{norm}", width)

    def last(branch: str, number: int, channels: int) -> Unit:
        return DenseConv(f"{branch}.{3 * number if flat else number}", width, channels, None, bias=True, relu=False)

    branches = f"{name}.{'tasks' if flat else 'heads_list'}"
    return nn.Sequential(
        normed(f"{name}.shared_conv.0", f"{name}.shared_conv.1", channels),
        CentreHead(branches, groups, quantities, options, hidden, last, seed_gain=0.25),
    )


def _sections(head: Mapping[str, Any] | None, decoding: Mapping[str, Any] | None) -> tuple[HeadOptions, Decoding]:
    options, selection = HeadOptions(**(head or {})), Decoding(**(decoding or {}))
    if selection.rectifier is not None and not options.iou:
        raise ValueError("decoding.rectifier needs `head: {iou: true}`")
    return options, selection


def _bev_channels(model: voxel_detectors.CenterPoint, voxels: VoxelSpec) -> int:
    """The backbone's width, times the planes that its strides leave of the grid's height."""
    shape = tuple(voxels.shape or ())
    for layer in model.modules():
        if isinstance(layer, SparseConv):
            shape = layer.geometry.shape_after(shape)
    if shape[0] < 1:
        raise ValueError("its strides leave nothing of the grid's height; use thinner voxels or a higher range")
    return model.out.out_channels * shape[0]


def _after_the_neck(
    model: PillarNet | CenterPoint | Second, bev: torch.Tensor, decode: Callable[..., torch.Tensor]
) -> dict[str, torch.Tensor]:
    model.end_part()
    heatmap, regression = model.head(bev)
    model.end_part()
    boxes = {} if model.training else {"objects.boxes": decode(heatmap, regression)}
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
        if backbone.get("version") == "lts":
            raise ValueError("the neck and head of the LTS version are not built; use the backbone's workload")
        super().__init__(voxels, **backbone)
        self.variant_known = True  # the LTS version's neck has other layers
        for module in (self.stages, self.dense):
            nest(module, "backbone")
        fine, coarse = self.widths[3:]
        self.lateral = DenseConv("neck.deblock_4.1", fine, 128, Norm("neck.deblock_4.2", EPS))
        up = DenseUp("neck.deblock_5.0", 256, 128, Norm("neck.deblock_5.1", EPS))
        self.top = nn.Sequential(dense_stage("neck.block_5", coarse, 256), up)
        self.fuse = dense_stage("neck.block_4", 256, 256)
        options = HeadOptions(iou=True)
        quantities = options.quantities("reg", "height", velocity)
        self.head = _dense_head("bbox_head", 256, HEAD_WIDTH, groups, quantities, options, flat=True)
        self.decoder = RectifyingDecoder(voxels, groups, velocity, score_threshold)

    def forward(self, x: SparseTensor) -> dict[str, Any]:
        x = self.encode(x)
        self.end_part()
        bev = x.dense()
        bev = self.fuse(joined(self.lateral(bev), self.top(self.dense(bev))))
        return {"stage4": x, **_after_the_neck(self, bev, self.decoder.dense)}


class CenterPoint(voxel_detectors.CenterPoint):
    parts = PillarNet.parts

    def __init__(
        self,
        voxels: VoxelSpec,
        groups: Sequence[int] = NUSCENES_GROUPS,
        velocity: bool = True,
        score_threshold: float = 0.1,
        head_width: int = HEAD_WIDTH,
        neck: Mapping[str, Any] | None = None,
        head: Mapping[str, Any] | None = None,
        decoding: Mapping[str, Any] | None = None,
        **backbone: Any,
    ) -> None:
        super().__init__(voxels, **backbone)
        nest(self, "backbone_3d")
        options, selection = _sections(head, decoding)
        self.decoder = Decoder(voxels, groups, velocity, score_threshold, selection)
        self.neck = BevNeck("backbone_2d", _bev_channels(self, voxels), **(neck or {}))
        quantities = options.quantities("center", "center_z", velocity)
        self.head = _dense_head("dense_head", self.neck.out_channels, head_width, groups, quantities, options)

    def other_namings(self) -> list[Naming]:
        det3d, mmdetection3d = super().other_namings()
        return [
            replace(det3d, adapt=partial(self._adapted, det3d_head)),
            replace(mmdetection3d, adapt=partial(self._adapted, mmdetection3d_head)),
        ]

    def _adapted(self, head: Callable[[str, np.ndarray], np.ndarray], name: str, array: np.ndarray) -> np.ndarray:
        """Both use a plain 1x1 convolution in the neck, where OpenPCDet has a transposed one."""
        if name.rpartition(".")[0] in self.neck.transposed_1x1 and array.ndim > 1:
            return array.swapaxes(0, 1)
        return head(name, array)

    def forward(self, x: SparseTensor) -> dict[str, Any]:
        x = self.encode(x)
        self.end_part()
        return {"out": x, **_after_the_neck(self, self.neck(x.dense().flatten(1, 2)), self.decoder.dense)}


class Second(voxel_detectors.CenterPoint):
    """The same backbone and neck under a head with anchors, which an OpenPCDet configuration describes."""

    parts = PillarNet.parts

    def __init__(
        self, voxels: VoxelSpec, head: Mapping[str, Any], neck: Mapping[str, Any] | None = None, **backbone: Any
    ) -> None:
        super().__init__(voxels, **backbone)
        nest(self, "backbone_3d")
        self.neck = BevNeck("backbone_2d", _bev_channels(self, voxels), **(neck or {}))
        self.head = AnchorHead(voxels, self.neck.out_channels, **head)
        self.unused_entries = tuple(f"{name}.head_label_indices" for name in self.head.names)

    def other_namings(self) -> list[Naming]:
        return []  # other code bases' anchor heads code their boxes differently

    def forward(self, x: SparseTensor) -> dict[str, Any]:
        x = self.encode(x)
        self.end_part()
        return {"out": x, **_after_the_neck(self, self.neck(x.dense().flatten(1, 2)), self.head.decode)}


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
        head: Mapping[str, Any] | None = None,
        decoding: Mapping[str, Any] | None = None,
        **backbone: Any,
    ) -> None:
        super().__init__(voxels, **backbone)
        nest(self, "backbone_3d")
        options, selection = _sections(head, decoding)
        width = self.out_channels

        def hidden(branch: str, number: int) -> Unit:
            norm = Norm(f"{branch}.{number}.1", options.eps)
            return SparseConv(f"{branch}.{number}.0", subm(head_kernel, dims=2), width, width, norm, options.bias)

        def last(branch: str, number: int, channels: int) -> Unit:
            return SparseConv(f"{branch}.{number}", subm(1, dims=2), width, channels, bias=True, relu=False)

        quantities = options.quantities("center", "center_z", velocity)
        self.head = CentreHead("dense_head.heads_list", groups, quantities, options, hidden, last, seed_gain=0.008)
        if pools is None:
            self.decoder = Decoder(voxels, groups, velocity, score_threshold, selection)
        elif decoding:
            raise ValueError("decoding describes selection by NMS, which needs `pools: null`")
        else:
            self.decoder = PoolingDecoder(voxels, groups, velocity, score_threshold, pools)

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
