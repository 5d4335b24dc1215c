"""Seeded networks in spconv's API, made of what published models do. Nothing here knows of sparsebench."""

import random
from collections import OrderedDict

import spconv.pytorch as spconv
import torch
from torch import nn
from torch.nn import functional

WIDTH = 6


class Draws(random.Random):
    def __init__(self, seed, dims):
        super().__init__(seed)
        self.dims, self.keys, self.values = dims, 0, torch.Generator().manual_seed(seed)

    def layer(self, family, *args, **options):
        return getattr(spconv, f"{family}{self.dims}d")(*args, **options)

    def key(self):
        self.keys += 1
        return f"key{self.keys}"

    def norm(self):
        norm = nn.BatchNorm1d(WIDTH, eps=self.choice([1e-5, 0.1]), affine=self.random() < 0.8)
        for values in [*norm.parameters(), norm.running_mean, norm.running_var]:
            low, high = (0.5, 1.5) if values.sum() else (-0.3, 0.3)
            values.data.uniform_(low, high, generator=self.values)
        return norm

    def subm(self, entering=WIDTH):
        kernel = self.choice([1, 3, 3, 5, [3, 1, 3][: self.dims]])
        options = {"padding": self.randrange(3), "dilation": self.choice([1, 1, 2]), "bias": self.random() < 0.5}
        return self.layer("SubMConv", entering, WIDTH, kernel, indice_key=self.choice([None, self.key()]), **options)

    def window(self):
        by_axis = ([3, 1, 3][: self.dims], [2, 1, 2][: self.dims], [0, 0, 1][: self.dims], 1)
        return self.choice([(2, 2, 0, 1), (3, 2, 1, 1), (3, 1, 1, 1), (3, 3, 0, 1), (3, 2, 2, 2), by_axis])

    def steps(self, count, depth):
        """Each keeps the sites, their order and the width."""
        kinds = [Plain, Residual, PreActivation, UsedTwice, Overwritten, Shared, OwnProduct, Gated, Hooked]
        return spconv.SparseSequential(*(self.choice(kinds + [U] * 3 * depth)(self, depth) for _ in range(count)))


class Plain(spconv.SparseSequential):
    def __init__(self, draw, depth):
        activation = draw.choice([nn.ReLU(), nn.ReLU(inplace=True), nn.LeakyReLU(inplace=True), nn.GELU()])
        super().__init__(OrderedDict(conv=draw.subm(), norm=draw.norm(), activation=activation))


class Residual(spconv.SparseModule):
    def __init__(self, draw, depth):
        super().__init__()
        key, self.in_place = draw.key(), draw.random() < 0.5
        self.first, self.second = (draw.layer("SubMConv", WIDTH, WIDTH, 3, indice_key=key) for _ in range(2))
        self.norm1, self.norm2 = draw.norm(), draw.norm()
        self.shortcut = draw.choice([spconv.Identity(), spconv.SparseSequential(draw.subm(), draw.norm())])

    def forward(self, x):
        y = self.first(x)
        y = y.replace_feature(functional.relu(self.norm1(y.features)))
        y = self.second(y)
        y = y.replace_feature(self.norm2(y.features))
        if not self.in_place:
            return y.replace_feature(torch.relu(self.shortcut(x).features + y.features))
        y.features.add_(self.shortcut(x).features).relu_()
        return y


class PreActivation(spconv.SparseModule):
    def __init__(self, draw, depth):
        super().__init__()
        self.branch = spconv.SparseSequential(draw.norm(), nn.ReLU(inplace=True), draw.subm())

    def forward(self, x):
        identity = spconv.SparseConvTensor(x.features, x.indices, x.spatial_shape, x.batch_size)
        return self.branch(x) + identity


class UsedTwice(spconv.SparseModule):
    def __init__(self, draw, depth):
        super().__init__()
        self.conv, self.norm, self.join = draw.subm(), draw.norm(), draw.subm(3 * WIDTH)

    def forward(self, x):
        raw = self.conv(x).features
        normed = self.norm(raw)
        return self.join(x.replace_feature(torch.cat([normed.relu(), raw + raw, normed], dim=1)))


class Overwritten(spconv.SparseModule):
    """A layer's input changes before anything has looked at its output."""

    def __init__(self, draw, depth):
        super().__init__()
        self.first, self.second = draw.subm(), draw.subm()

    def forward(self, x):
        y = self.first(x)
        x.features[x.indices[:, 1] % 2 == 0] *= -1
        z = self.second(x)
        x.features.numpy()[:, 1] = 0.5
        return y + z + x


class Shared(spconv.SparseModule):
    """One convolution, before two norms."""

    def __init__(self, draw, depth):
        super().__init__()
        conv = draw.subm()
        self.body = spconv.SparseSequential(conv, draw.norm(), nn.ReLU(), conv, draw.norm())

    def forward(self, x):
        return self.body(x)


class OwnProduct(spconv.conv.SparseConvolution):
    """It reads its 1x1 weight the other way round from spconv."""

    def __init__(self, draw, depth):
        super().__init__(draw.dims, WIDTH, WIDTH, 1)

    def forward(self, x):
        own = torch.mm(x.features, self.weight.view(WIDTH, WIDTH).T) + super().forward(x).features
        y = spconv.SparseConvTensor(own, x.indices, x.spatial_shape, x.batch_size)
        y.indice_dict, y.grid = x.indice_dict, x.grid
        return y


class Gated(spconv.SparseModule):
    """Float32 constants, and rows that are matched with their sites."""

    def __init__(self, draw, depth):
        super().__init__()
        self.gate, self.place = nn.Sequential(nn.Linear(WIDTH, 1), nn.Sigmoid()), nn.Linear(draw.dims, WIDTH)

    def forward(self, x):
        placed = torch.zeros(x.features.shape).index_add_(0, torch.arange(len(x.indices)), x.features.float())
        return x.replace_feature(x.features * self.gate(x.features) + placed * self.place(x.indices[:, 1:] / 40.0))


class Hooked(Plain):
    def __init__(self, draw, depth):
        super().__init__(draw, depth)
        self.conv.register_forward_hook(lambda module, given, y: y.replace_feature(y.features * 0.5))


class U(spconv.SparseModule):
    def __init__(self, draw, depth):
        super().__init__()
        key, window = draw.key(), draw.window()
        if draw.random() < 0.3:  # after a ReLU, since spconv's maxima start from 0 on a CPU
            down = [nn.ReLU(), draw.layer("SparseMaxPool", *window, indice_key=key)]
        else:
            down = [draw.layer("SparseConv", WIDTH, WIDTH, *window, indice_key=key), draw.norm(), nn.ReLU()]
        up = draw.layer("SparseInverseConv", WIDTH, WIDTH, window[0], key)
        self.body = spconv.SparseSequential(*down, draw.steps(2, depth - 1), up, draw.norm())
        self.join = draw.subm(2 * WIDTH)

    def forward(self, x):
        y = self.body(x)
        return self.join(y.replace_feature(torch.cat((x.features, y.features), 1)))


class Generated(nn.Module):
    def __init__(self, seed, dims):
        super().__init__()
        draw = Draws(seed, dims)
        self.stem, self.body = draw.subm(4), draw.steps(5, depth=2)
        self.down = draw.layer("SparseConv", WIDTH, WIDTH, 3, 2, 1)
        self.skip = draw.layer("SparseConv", WIDTH, WIDTH, 1, 2)
        self.chosen, self.spread, self.rows = draw.steps(1, depth=0), draw.subm(), draw.subm()

    def train(self, mode=True):
        """spconv's CPU kernels take a bias only in training mode, which changes nothing else."""
        super().train(mode)
        for module in self.modules():
            module.training |= isinstance(module, spconv.conv.SparseConvolution)
        return self

    def forward(self, x):
        y = self.body(self.stem(x))
        kept = y.features.sum(1).sigmoid() + x.features[:, 0] > 0.5
        chosen = spconv.SparseConvTensor(y.features[kept], y.indices[kept], y.spatial_shape, y.batch_size)
        coarse = self.down(self.down(y))
        outputs = {"dense": coarse.dense(), "chosen": self.chosen(chosen), "skipped": self.skip(y)}
        coarse.indices[:, 1:] *= 2
        coarse.spatial_shape = [2 * cells for cells in coarse.spatial_shape]
        by_rows = self.rows(y).features[:, :4] + x.features
        return {**outputs, "spread": self.spread(coarse), "more": (by_rows, [by_rows.square().mean(), "text"])}
