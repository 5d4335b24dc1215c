"""Networks in MinkowskiEngine's API, drawn from seeds."""

import random

import MinkowskiEngine as ME
import MinkowskiEngine.MinkowskiFunctional as MF
from MinkowskiEngine.modules.resnet_block import BasicBlock, Bottleneck
from torch import nn
from varied_norms import vary_norms

ACTIVATIONS = [ME.MinkowskiReLU, ME.MinkowskiReLU, ME.MinkowskiELU, ME.MinkowskiLeakyReLU, ME.MinkowskiGELU]
STRIDED = [(2, 2), (2, 2), (3, 2), (1, 2), (3, 3), (4, 2)]  # kernel, stride


def finished(draw, layer, width):
    """The layer, then perhaps a norm and perhaps an activation."""
    norms = [[], [ME.MinkowskiBatchNorm(width, eps=draw.choice([1e-5, 1e-2]))], [ME.MinkowskiBatchNorm(width)]]
    activations = [[], [ME.MinkowskiReLU(inplace=True)], [draw.choice(ACTIVATIONS)()]]
    return nn.Sequential(layer, *draw.choice(norms), *draw.choice(activations))


def same_sites(draw, entering, width, dims):
    kind = draw.choice(["convolution", "convolution", "basic", "bottleneck", "pool", "gate"])
    widen = finished(draw, ME.MinkowskiConvolution(entering, width, kernel_size=1, dimension=dims), width)
    if kind == "basic":
        shortcut = None if entering == width else widen
        return BasicBlock(entering, width, dilation=draw.choice([1, 2]), downsample=shortcut, dimension=dims)
    if kind == "bottleneck":
        return Bottleneck(entering, width // 4, downsample=widen, dimension=dims)
    if kind == "pool":
        pool = draw.choice([ME.MinkowskiAvgPooling, ME.MinkowskiMaxPooling, ME.MinkowskiSumPooling])
        return nn.Sequential(widen, pool(kernel_size=draw.choice([2, 3]), dimension=dims))
    if kind == "gate":
        return nn.Sequential(widen, Gate(width))
    kernel = draw.choice([3, 3, 2, [draw.choice([1, 2, 3, 5]) for _ in range(dims)]])
    options = {"dilation": draw.choice([1, 1, 2]), "bias": draw.random() < 0.5, "dimension": dims}
    return finished(draw, ME.MinkowskiConvolution(entering, width, kernel_size=kernel, **options), width)


class Gate(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gate = nn.Sequential(
            ME.MinkowskiGlobalAvgPooling(), ME.MinkowskiLinear(width, width), ME.MinkowskiSigmoid()
        )
        self.times = ME.MinkowskiBroadcastMultiplication()

    def forward(self, x):
        return self.times(x, self.gate(x))


class Stage(nn.Module):
    """Down, through the stages below, up again, and joined with what came in."""

    def __init__(self, draw, width, depth, dims):
        super().__init__()
        kernel, stride = draw.choice(STRIDED)
        strides = [stride] * dims if draw.random() < 0.8 else [stride] * (dims - 1) + [1]
        inner = draw.choice([4, 8, 12])
        if draw.random() < 0.3:
            pool = draw.choice([ME.MinkowskiAvgPooling, ME.MinkowskiMaxPooling, ME.MinkowskiSumPooling])
            down, lower = pool(kernel_size=2 if stride == 2 else 3, stride=stride, dimension=dims), width
            strides = [stride] * dims
        else:
            down = ME.MinkowskiConvolution(width, inner, kernel_size=kernel, stride=strides, dimension=dims)
            down, lower = finished(draw, down, inner), inner
        self.down = nn.Sequential(down, same_sites(draw, lower, inner, dims))
        self.below = Stage(draw, inner, depth - 1, dims) if depth else None
        up = ME.MinkowskiConvolutionTranspose(
            inner, width, kernel_size=draw.choice([kernel, 2, 3]), stride=strides, bias=True, dimension=dims
        )
        self.up = finished(draw, up, width)
        self.join = draw.choice(["cat", "+", "+=", "*"])
        self.after = same_sites(draw, 2 * width if self.join == "cat" else width, width, dims)

    def forward(self, x, seen):
        y = self.down(x)
        seen.append(y)
        y = self.up(y if self.below is None else self.below(y, seen))
        if self.join == "+=":
            y += x
        elif self.join == "cat":
            y = ME.cat(y, x)
        else:
            y = MF.relu(x + y) if self.join == "+" else x * MF.tanh(y)
        return self.after(y)


class Generated(nn.Module):
    """One U-Net for each seed, all on the same input. The outputs are each one's result and its coarsest tensor."""

    def __init__(self, seeds, dims=3):
        super().__init__()
        self.stems, self.stages = nn.ModuleDict(), nn.ModuleDict()
        for seed in seeds:
            draw = random.Random(seed)
            self.stems[f"seed{seed}"] = same_sites(draw, 4, 8, dims)
            self.stages[f"seed{seed}"] = Stage(draw, 8, draw.choice([0, 1, 2]), dims)
        vary_norms(self)

    def forward(self, x):
        outputs = {}
        for name, stage in self.stages.items():
            seen = []
            outputs[name] = stage(self.stems[name](x), seen)
            outputs[f"{name}_coarsest"] = seen[-1]
        return outputs
