"""The blocks of MinkowskiEngine.modules. Models subclass them, and checkpoints hold their parts by these names."""

from __future__ import annotations

from typing import Any, ClassVar

from torch import nn

from sparsebench.worker.dropin.minkowski.rowwise import NONLINEARITIES, MinkowskiBatchNorm, MinkowskiLinear
from sparsebench.worker.dropin.minkowski.samples import MinkowskiBroadcastMultiplication, MinkowskiGlobalPooling
from sparsebench.worker.dropin.minkowski.tensors import SparseTensor
from sparsebench.worker.dropin.minkowski.windows import MinkowskiConvolution

ReLU, Sigmoid = NONLINEARITIES["MinkowskiReLU"], NONLINEARITIES["MinkowskiSigmoid"]


class _Residual(nn.Module):
    """conv1, norm1, conv2 and so on, then the shortcut. The first 3-wide layer has the stride."""

    kernels: ClassVar[tuple[int, ...]]
    expansion: ClassVar[int]

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: Any = 1,
        dilation: Any = 1,
        downsample: nn.Module | None = None,
        bn_momentum: float = 0.1,
        dimension: int = -1,
    ) -> None:
        super().__init__()
        widths = [inplanes, *[planes] * (len(self.kernels) - 1), planes * self._widening()]
        for i, kernel in enumerate(self.kernels):
            own_stride = stride if i == self.kernels.index(3) else 1
            conv = MinkowskiConvolution(widths[i], widths[i + 1], kernel, own_stride, dilation, dimension=dimension)
            self.add_module(f"conv{i + 1}", conv)
            self.add_module(f"norm{i + 1}", MinkowskiBatchNorm(widths[i + 1], momentum=bn_momentum))
        self.relu, self.downsample = ReLU(inplace=True), downsample

    def _widening(self) -> int:
        return 1

    def forward(self, x: SparseTensor) -> SparseTensor:
        y: Any = x
        for number in range(1, len(self.kernels) + 1):
            y = getattr(self, f"conv{number}")(y if number == 1 else self.relu(y))
            y = getattr(self, f"norm{number}")(y)
        y += x if self.downsample is None else self.downsample(x)
        result: SparseTensor = self.relu(y)
        return result


class BasicBlock(_Residual):
    kernels, expansion = (3, 3), 1


class Bottleneck(_Residual):
    kernels, expansion = (1, 3, 1), 4

    def _widening(self) -> int:
        return self.expansion


class SELayer(nn.Module):
    def __init__(self, channel: int, reduction: int = 16, D: int = -1) -> None:
        super().__init__()
        narrow = channel // reduction
        self.fc = nn.Sequential(
            MinkowskiLinear(channel, narrow), ReLU(inplace=True), MinkowskiLinear(narrow, channel), Sigmoid()
        )
        self.pooling, self.broadcast_mul = MinkowskiGlobalPooling(), MinkowskiBroadcastMultiplication()

    def forward(self, x: SparseTensor) -> SparseTensor:
        result: SparseTensor = self.broadcast_mul(x, self.fc(self.pooling(x)))
        return result
