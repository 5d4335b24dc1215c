"""MinkLoc3D and MinkUNet34C written straight in an engine's own modules, timed in turns with our adapter.

benchmarks/overhead.py runs this in the engine's environment. The direct networks get what an expert would
give them: norms folded away, maps shared and everything in place. They take the adapter's weights, and
must give its outputs.
"""

import collections.abc
import importlib
import itertools
import json
import random
import sys
import time

import torch

from sparsebench.common import channel
from sparsebench.common.frame import Frame
from sparsebench.common.parity import TOLERANCES, compare
from sparsebench.common.specs import EngineSpec
from sparsebench.worker.layers import units
from sparsebench.worker.model.network import Network, start_engine, to_arrays
from sparsebench.worker.model.plugins import build_backbone
from sparsebench.worker.model.weights import seed_weights


class DirectSpconv:
    def __init__(self):
        self.spconv = importlib.import_module("spconv.pytorch")

    def conv(self, layer, level):
        out, channels, kernel = layer.weight.shape[:3]
        if layer.geometry.kind == "subm":
            module = self.spconv.SubMConv3d(channels, out, kernel, bias=False, indice_key=f"subm{level}k{kernel}")
        elif layer.geometry.kind == "floor":
            module = self.spconv.SparseConv3d(channels, out, 2, 2, bias=False, indice_key=f"down{level}")
        else:
            module = self.spconv.SparseInverseConv3d(channels, out, 2, bias=False, indice_key=f"down{level}")
        weight = layer.weight.flatten(1).T if kernel == 1 else layer.weight.movedim(1, -1)
        module.weight.data = weight.contiguous().view_as(module.weight)
        return module.eval()

    def tensor(self, coords, feats):
        self.origin = torch.div(coords.amin(0), 16, rounding_mode="floor") * 16
        coords = coords - self.origin
        return self.spconv.SparseConvTensor(feats, coords, [(n // 16 + 1) * 16 for n in coords.amax(0)[1:].tolist()], 1)

    def feats(self, x):
        return x.features

    def cat(self, x, skip):
        return x.replace_feature(torch.cat([x.features, skip.features], 1))

    def sites(self, x):
        return x.indices + self.origin


class DirectMinkowski:
    def __init__(self):
        collections.Sequence = collections.abc.Sequence
        self.me = importlib.import_module("MinkowskiEngine")
        self.cat = self.me.cat

    def conv(self, layer, level):
        out, channels, kernel = layer.weight.shape[:3]
        kind = (
            self.me.MinkowskiConvolutionTranspose
            if layer.geometry.kind == "transposed"
            else self.me.MinkowskiConvolution
        )
        module = kind(channels, out, kernel, layer.geometry.stride[0], dimension=3)
        module.kernel.data = layer.weight.permute(4, 3, 2, 1, 0).contiguous().view_as(module.kernel)
        return module

    def tensor(self, coords, feats):
        return self.me.SparseTensor(feats, coords)

    def feats(self, x):
        return x.F

    def sites(self, x):
        return x.C


class Direct:
    def __init__(self, engine, layers):
        self.engine, self.layers = engine, layers

    def conv(self, name, level):
        layer = self.layers[name]
        module, bias, relu, feats = self.engine.conv(layer, level), layer.bias, layer.relu, self.engine.feats

        def run(x, residual=None):
            y = module(x)
            values = feats(y)
            if bias is not None:
                values += bias
            if residual is not None:
                values += feats(residual)
            if relu:
                values.relu_()
            return y

        return run

    def blocks(self, name, level, count):
        parts = [
            [self.conv(f"{name}.{i}.{part}", level) if f"{name}.{i}.{part}" in self.layers else None for part in PARTS]
            for i in range(count)
        ]

        def run(x):
            for first, second, shortcut in parts:
                x = second(first(x), shortcut(x) if shortcut else x)
            return x

        return run

    def minkloc3d(self):
        stem = self.conv("backbone.conv0", 0)
        down = [self.conv(f"backbone.convs.{i}", i + 1) for i in range(3)]
        blocks = [self.blocks(f"backbone.blocks.{i}", i + 1, 1) for i in range(3)]
        top, up, lateral = (self.conv(f"backbone.{name}", 3) for name in ("conv1x1.0", "tconvs.0", "conv1x1.1"))
        p = torch.tensor([3.0])

        def run(x):
            middle = blocks[1](down[1](blocks[0](down[0](stem(x)))))
            local = lateral(middle, up(top(blocks[2](down[2](middle)))))
            return self.engine.feats(local).clamp(min=1e-6).pow(p).mean(0, keepdim=True).pow(1 / p)

        return run, lambda descriptor: {"descriptor": descriptor.numpy()}

    def minkunet34(self):
        stem, final = self.conv("conv0p1s1", 0), self.conv("final", 0)
        encoder = [
            (self.conv(f"conv{i}p{2 ** (i - 1)}s2", i), self.blocks(f"block{i}", i, count))
            for i, count in enumerate((2, 3, 4, 6), start=1)
        ]
        decoder = [
            (self.conv(f"convtr{i}p{2 ** (8 - i)}s2", 8 - i), self.blocks(f"block{i + 1}", 7 - i, 2))
            for i in range(4, 8)
        ]

        def run(x):
            x, skips = stem(x), []
            for down, blocks in encoder:
                skips.append(x)
                x = blocks(down(x))
            for up, blocks in decoder:
                x = blocks(self.engine.cat(up(x), skips.pop()))
            return final(x)

        return run, lambda y: {
            "logits.coords": self.engine.sites(y).numpy(),
            "logits.feats": self.engine.feats(y).numpy(),
        }


PARTS = ("conv1", "conv2", "downsample.0")


@torch.no_grad()
def main(case):
    adapter, layers = start_engine(EngineSpec(case["adapter"])), {}
    bind = adapter.unit
    adapter.unit = lambda layer: bind(layers.setdefault(layer.name, layer))
    backbone = build_backbone(case["network"])
    seed_weights(backbone)
    network = Network(backbone, adapter)
    assert len(layers) == len(units(backbone))
    engine = {"spconv": DirectSpconv, "minkowski": DirectMinkowski}[case["adapter"]]()
    direct, arrays = getattr(Direct(engine, layers), case["workload"])()
    sides = {"adapter": network.run, "direct": lambda frame: direct(engine.tensor(frame.coords, frame.feats))}

    frames = itertools.cycle([network.upload(Frame.load(path)) for path in case["frames"]])
    times, end = {name: [] for name in sides}, None
    while end is None or time.monotonic() < end:
        frame, outputs = next(frames), {}
        for name in random.sample(list(sides), 2):
            start = time.perf_counter()
            outputs[name] = sides[name](frame)
            times[name].append(time.perf_counter() - start)
        parity = compare(to_arrays(outputs["adapter"]), arrays(outputs["direct"]), TOLERANCES["fp32"])
        assert parity.fault is None, parity
        end = end or time.monotonic() + case["seconds"]
    print(json.dumps({name: passes[1:] for name, passes in times.items()}))


main(channel.decode(sys.argv[1].encode()))
