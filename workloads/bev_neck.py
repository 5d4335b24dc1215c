"""SECOND's dense neck: stages of 3x3 convolutions, whose outputs are brought to one resolution and joined."""

from __future__ import annotations

from typing import Sequence

import torch
from torch import nn

from sparsebench.worker.layers import DenseConv, DenseUp, Norm, Unit

EPS = 1e-3


def dense_stage(name: str, in_channels: int, width: int, layers: int = 5, stride: int = 1) -> nn.Sequential:
    """An entry layer, then `layers` more. The authors' lists begin with padding, and have a norm and a ReLU each."""
    entry = DenseConv(f"{name}.1", in_channels, width, Norm(f"{name}.2", EPS), stride=stride)
    places = range(4, 4 + 3 * layers, 3)
    return nn.Sequential(entry, *(DenseConv(f"{name}.{i}", width, width, Norm(f"{name}.{i + 1}", EPS)) for i in places))


def joined(fine: torch.Tensor, *upsampled: torch.Tensor) -> torch.Tensor:
    """An odd grid comes back up one cell too long. The authors' code fails there; a sweep of ranges must not."""
    return torch.cat([fine, *(one[:, :, : fine.shape[2], : fine.shape[3]] for one in upsampled)], dim=1)


class BevNeck(nn.Module):
    """`plain_1x1` makes a stage that needs no upsampling use a convolution, not a transposed one."""

    def __init__(
        self,
        name: str,
        in_channels: int,
        layers: Sequence[int] = (5, 5),
        strides: Sequence[int] = (1, 2),
        widths: Sequence[int] = (128, 256),
        up_strides: Sequence[int] = (1, 2),
        up_widths: Sequence[int] = (256, 256),
        plain_1x1: bool = False,
    ) -> None:
        super().__init__()
        if not layers or any(len(values) != len(layers) for values in (strides, widths, up_strides, up_widths)):
            raise ValueError("neck: layers, strides, widths, up_strides and up_widths need a number for each stage")
        self.stages, self.ups = nn.ModuleList(), nn.ModuleList()
        self.transposed_1x1 = []  # the names of such layers
        stride = 1
        for i, before in enumerate((in_channels, *widths[:-1])):
            stride *= strides[i]
            if stride * up_strides[0] != strides[0] * up_strides[i]:
                raise ValueError("neck: up_strides must bring every stage to the same resolution")
            self.stages.append(dense_stage(f"{name}.blocks.{i}", before, widths[i], layers[i], strides[i]))
            conv, norm = f"{name}.deblocks.{i}.0", Norm(f"{name}.deblocks.{i}.1", EPS)
            up: Unit = DenseUp(conv, widths[i], up_widths[i], norm, up_strides[i])
            if up_strides[i] == 1 and plain_1x1:
                up = DenseConv(conv, widths[i], up_widths[i], norm, kernel=1)
            elif up_strides[i] == 1:
                self.transposed_1x1.append(conv)
            self.ups.append(up)
        self.out_channels = sum(up_widths)

    def forward(self, bev: torch.Tensor) -> torch.Tensor:
        outputs = []
        for stage, up in zip(self.stages, self.ups):
            bev = stage(bev)
            outputs.append(up(bev))
        return joined(*outputs)
