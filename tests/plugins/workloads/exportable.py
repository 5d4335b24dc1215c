"""Small networks that libspconv's ONNX can hold, and others that it cannot."""

import torch
from torch import nn

from sparsebench.worker.geometry import dilating, floor, inverse, subm, transposed
from sparsebench.worker.layers import Backbone, BlockStyle, DenseConv, Norm, Residual, SparseConv
from sparsebench.worker.pooling import SparsePool

WIDTH = 16
BLOCK = BlockStyle(("conv1", "bn1", "conv2", "bn2"), eps=1e-3, bias=True)


def conv(name, geometry, relu=True):
    return SparseConv(name, geometry, WIDTH, WIDTH, Norm(f"{name}_norm"), relu=relu)


class Stem(Backbone):
    def __init__(self, voxels):
        super().__init__(len(voxels.features))
        self.dims = len(voxels.axes)
        self.stem = SparseConv("stem", subm(3, self.dims), self.in_channels, WIDTH, Norm("stem_norm"))


class Detector(Stem):
    """No two axes of its kernels are alike, so that a swap of axes shows."""

    def __init__(self, voxels, order=(0, 1, 2, 3, 4)):
        super().__init__(voxels)
        self.order = order
        self.block = Residual("block", WIDTH, WIDTH, BLOCK)
        self.spread = conv("spread", subm((1, 3, 5), dilation=(1, 2, 1)))
        self.down = conv("down", dilating((3, 2, 3), (4, 2, 1), (0, 1, 1)))
        self.last = conv("last", dilating((3, 1, 1), (5, 1, 1), 0))

    def forward(self, x):
        fine = self.block(self.stem(x))
        dense = self.last(self.down(self.spread(fine))).dense().permute(*self.order)
        return {"bev": dense.flatten(1, 2)}


class WithNeck(Stem):
    def __init__(self, voxels):
        super().__init__(voxels)
        self.down = conv("down", dilating(dims=2))
        self.neck = DenseConv("neck", WIDTH, 4, None)

    def forward(self, x):
        grid = self.down(self.stem(x)).dense()
        return {"heatmap": self.neck(grid.mul_(2))}


class Pyramid(Stem):
    def __init__(self, voxels, kind="floor"):
        super().__init__(voxels)
        down = floor() if kind == "floor" else dilating()
        self.down1, self.down2 = conv("down1", down), conv("down2", down)
        self.up2, self.up1 = conv("up2", inverse(down)), conv("up1", inverse(down))

    def forward(self, x):
        fine = self.stem(x)
        middle = self.down1(fine)
        middle = self.up2(self.down2(middle), middle)
        return {"middle": middle, "fine": self.up1(middle, fine)}


class Between(Stem):
    """Two layers, with one of several kinds of code between them."""

    def __init__(self, voxels, code):
        super().__init__(voxels)
        self.code = code
        self.bare, self.last = conv("bare", subm(), relu=False), conv("last", subm())
        self.joined = SparseConv("joined", subm(), 2 * WIDTH, WIDTH)
        self.pool = SparsePool("pool", floor(), "max")
        self.norm = nn.BatchNorm1d(WIDTH)

    def forward(self, x):
        first = self.stem(x)
        x = self.bare(first)
        if self.code == "cat":
            return {"out": self.joined(x.cat(first))}
        if self.code == "pool":
            return {"out": self.last(self.pool(x))}
        return {"out": self.last(x.with_feats(getattr(self, self.code)(x.feats, first.feats)))}

    def usual(self, x, skip):
        x = self.norm(x)
        x += skip
        return x.relu_()

    def preactivation(self, x, skip):
        return torch.relu(self.norm(x + skip) * 0.5 - 0.1) + torch.relu(x.clone())

    def gelu(self, x, skip):
        return nn.functional.gelu(x)

    def edited(self, x, skip):
        x[:, 0].zero_()
        return x

    def gated(self, x, skip):
        return x * skip.mean(0)

    def counted(self, x, skip):
        return x * (1000 / len(x))

    def branching(self, x, skip):
        return x.relu() if x.max() > 0 else x

    def through_numpy(self, x, skip):
        return torch.from_numpy(x.numpy() * 2)

    def huge(self, x, skip):
        return x * 1e7


class Strided(Stem):
    def __init__(self, voxels, layers):
        super().__init__(voxels)
        geometries = {
            "floor": floor(),
            "dilating": dilating(),
            "wide_floor": floor(kernel=3),
            "wide_transposed": transposed(kernel=3),
            "even": subm(2),
        }
        self.layers = nn.Sequential(*(conv(name, geometries[name]) for name in layers))

    def forward(self, x):
        return {"out": self.layers(self.stem(x))}
