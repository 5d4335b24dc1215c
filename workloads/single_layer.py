"""One layer on its own, to see how an engine handles a kind, a kernel and a width."""

from __future__ import annotations

from typing import Any

from torch import nn

from sparsebench.common.voxels import VoxelSpec
from sparsebench.worker.geometry import dilating, floor, subm, transposed
from sparsebench.worker.layers import Backbone, Norm, SparseConv
from sparsebench.worker.tensor import SparseTensor


class SingleLayer(Backbone):
    def __init__(self, voxels: VoxelSpec, kind: str = "subm", kernel: int = 3, out_channels: int | None = None) -> None:
        super().__init__(len(voxels.features))
        dims, width = len(voxels.axes), out_channels or self.in_channels
        kinds = {
            "subm": lambda: [subm(kernel, dims)],
            "dilating": lambda: [dilating(kernel, 2, (kernel - 1) // 2, dims)],
            "floor": lambda: [floor(dims)],
            "transposed": lambda: [floor(dims), transposed(dims)],  # it exists only as the way back
        }
        if kind not in kinds:
            raise ValueError(f"kind must be one of {', '.join(kinds)}")
        self.layers = nn.Sequential(
            *(
                SparseConv(geometry.kind, geometry, channels, width, Norm(f"{geometry.kind}_norm"))
                for geometry, channels in zip(kinds[kind](), (self.in_channels, width))
            )
        )

    def forward(self, x: SparseTensor) -> dict[str, Any]:
        return {"out": self.layers(x)}
