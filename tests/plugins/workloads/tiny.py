"""A network with one layer of each kind, small enough for a pass to take milliseconds."""

from sparsebench.worker.geometry import dilating, floor, subm, transposed
from sparsebench.worker.layers import Backbone, Norm, SparseConv


class Tiny(Backbone):
    def __init__(self, voxels, width=8):
        super().__init__(len(voxels.features))
        self.stem = SparseConv("stem", subm(3), self.in_channels, width, Norm("stem_norm"))
        self.grow = SparseConv("grow", dilating(), width, width, Norm("grow_norm"))
        self.down = SparseConv("down", floor(), width, width)
        self.up = SparseConv("up", transposed(), width, width)
        self.mix = SparseConv("mix", subm(1), width, width, bias=True, relu=False)

    def forward(self, x):
        x = self.grow(self.stem(x))
        return {"out": self.mix(self.up(self.down(x)), x)}
