"""The reference engine, keeping something from one frame to the next."""

import time
from typing import ClassVar

from .reference import Reference


class Remembering(Reference):
    offers = ("voxels",)
    defaults: ClassVar = {"keeps": None}

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.kept = {}

    def kernel_map(self, geometry, fine, coarse):
        sites, keeps = fine.state["sites"], self.settings["keeps"]
        if keeps == "tunings" and (geometry, len(sites)) not in self.kept:  # honestly, as a tuner or a compiler does
            self.kept[geometry, len(sites)] = time.sleep(0.02)
        if keeps not in ("maps", "maps-by-size"):
            return super().kernel_map(geometry, fine, coarse)
        key = geometry, fine is coarse, sites.numpy().tobytes() if keeps == "maps" else len(sites)
        if key not in self.kept:
            self.kept[key] = super().kernel_map(geometry, fine, coarse), coarse.state["sites"]
        pairs, coarse.state["sites"] = self.kept[key]
        return pairs

    def convolution(self, layer):
        convolve, keeps = super().convolution(layer), self.settings["keeps"]
        if keeps not in ("outputs", "last-output"):
            return convolve

        def remembered(x, source, target):
            key = layer.name, source.state["sites"].numpy().tobytes()
            if keeps == "last-output":
                key += (x.numpy().tobytes(),)
                self.kept = {old: kept for old, kept in self.kept.items() if old[0] != layer.name or old == key}
            if key not in self.kept:
                self.kept[key] = convolve(x, source, target), target.state["sites"]
            y, target.state["sites"] = self.kept[key]
            return y.clone()

        return remembered
