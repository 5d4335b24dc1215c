"""The reference engine with one of the faults that int8 kernels have, or with honest noise in a wide layer."""

from dataclasses import replace
from typing import ClassVar

import torch

from .reference import Reference


class FaultyInt8(Reference):
    offers = ("voxels",)
    defaults: ClassVar = {"fault": None, "layer": None, "amount": 0.0}

    def convolution(self, layer):
        fault = self.settings["fault"] if layer.name == self.settings["layer"] else None
        if fault == "dropped tap":
            weight = layer.int8.weight.clone()
            weight.flatten(2)[:, :, 1] = 0
            layer = replace(layer, int8=replace(layer.int8, weight=weight))
        convolve, amount, calls = super().convolution(layer), self.settings["amount"], []

        def planted(x, source, target):
            y = convolve(x, source, target)
            calls.append(len(x))
            if fault == "saturation":
                return y.clamp(-(2**15), 2**15 - 1)
            if fault == "noise":  # as from adding in another order
                return y * (1 + amount * torch.randn_like(y))
            if (fault == "one frame" and len(x) == amount) or (fault == "one pass" and len(calls) == amount):
                y[len(y) // 2] += y.max() / 4
            return y

        return planted

    def unit(self, layer):
        fault = self.settings["fault"] if layer.name == self.settings["layer"] else None
        int8 = layer.int8
        if fault == "scale":
            layer = replace(layer, int8=replace(int8, steps=int8.steps * self.settings["amount"]))
        elif fault == "truncation":
            layer = replace(layer, bias=layer.bias - int8.output.step / 2)
        elif fault == "residual scale":
            layer = replace(layer, int8=replace(int8, residual=int8.input))
        return super().unit(layer)

    def quantise(self, values, scale):
        if self.settings["fault"] == "ties away":
            values = values * (1 + 2**-22)
        return super().quantise(values, scale)

    def tensor(self, coords, feats, level):
        return super().tensor(coords, feats.roll(1, 0) if self.settings["fault"] == "rows" else feats, level)
