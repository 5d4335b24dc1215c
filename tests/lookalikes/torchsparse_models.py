"""Networks in TorchSparse's API. Nothing in this file shows which release they are for."""

import random

import torch
import torchsparse
from torch import nn
from torchsparse import SparseTensor
from torchsparse import nn as spnn
from torchsparse.nn import functional
from varied_norms import vary_norms


def unit(entering, width, kernel, stride=1, **options):
    conv = spnn.Conv3d(entering, width, kernel, stride, **options)
    return nn.Sequential(conv, spnn.BatchNorm(width), spnn.ReLU(True))


class UNet(nn.Module):
    """The layers that mean the same in both releases."""

    def __init__(self):
        super().__init__()
        self.stem, self.down, self.up = unit(4, 8, 3), unit(8, 8, 2, 2), unit(8, 4, 2, 2, transposed=True)
        self.middle = spnn.Conv3d(8, 8, (3, 1, 5), bias=True)
        self.last = spnn.Conv3d(12, 5, 1)
        vary_norms(self)

    def forward(self, x):
        fine = self.stem(x)
        coarse = self.down(fine)
        coarse = functional.relu(self.middle(coarse) + coarse)
        halved = SparseTensor(coarse.F / 2, coarse.C, coarse.s)
        vars(halved).update({name: value for name, value in vars(coarse).items() if name.endswith("maps")})
        return {"coarse": coarse, "rows": self.last(torchsparse.cat([self.up(halved), fine])).F}


class OneLayer(nn.Module):
    """A strided layer and its transpose. It also returns the coordinates that the model sees."""

    def __init__(self, kernel, stride, grid=None, **options):
        super().__init__()
        self.down = spnn.Conv3d(4, 3, kernel, stride, **options)
        self.up = spnn.Conv3d(3, 2, kernel, stride, transposed=True)
        self.grid = grid

    def forward(self, x):
        if self.grid:
            x = SparseTensor(x.feats, x.coords, 1, self.grid)
        y = self.down(x)
        return {"down": y, "seen": y.C.float(), "up": self.up(y).F}


class Generated(nn.Module):
    """For 1.4: one U-Net for each seed, with any kernel and stride."""

    def __init__(self, seeds):
        super().__init__()
        self.networks = nn.ModuleDict({f"seed{seed}": Level(random.Random(seed), 4, 1) for seed in seeds})
        self.pools = nn.ModuleList([spnn.GlobalAvgPool(), spnn.GlobalMaxPool()])
        vary_norms(self)

    def forward(self, x):
        outputs = {}
        for name, network in self.networks.items():
            fresh = SparseTensor(x.F, x.C)  # the engine files kernel maps by stride, which these networks share
            fresh = network.before(fresh)
            outputs[name], coarse = network(fresh)
            outputs[f"{name}_coarse"], outputs[f"{name}_seen"] = coarse, torch.cat([coarse.C, coarse.F], 1)
            outputs[f"{name}_pooled"] = torch.cat([pool(coarse) for pool in self.pools])
        return outputs


class Level(nn.Module):
    def __init__(self, draw, entering, depth):
        super().__init__()
        kernel, stride = draw.choice([(2, 2), (3, 2), (3, 3), (4, 2), (4, 4), ((3, 2, 1), (1, 2, 1)), (5, (2, 2, 1))])
        self.before = unit(entering, 8, draw.choice([2, 3, 4, (1, 3, 2)]), dilation=draw.choice([1, 2]))
        self.down, self.up = unit(8, 8, kernel, stride, bias=True), unit(8, 8, kernel, stride, transposed=True)
        self.below = Level(draw, 8, depth - 1) if depth else None
        self.after = nn.Sequential(spnn.GroupNorm(2, 8), spnn.LeakyReLU(0.2))

    def forward(self, x):
        y = coarse = self.down(x)
        if self.below is not None:
            y, coarse = self.below(self.below.before(y))
        return self.after(self.up(y) + x), coarse
