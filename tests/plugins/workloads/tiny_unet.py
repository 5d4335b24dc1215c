"""A segmentation network that sees no farther than 12 cells."""

from sparsebench.worker.geometry import floor, subm, transposed
from sparsebench.worker.layers import Backbone, SparseConv


class TinyUNet(Backbone):
    def __init__(self, voxels):
        super().__init__(len(voxels.features))
        self.stem = SparseConv("stem", subm(3), self.in_channels, 8)
        self.down1, self.down2 = (SparseConv(f"down{i}", floor(), 8, 8) for i in (1, 2))
        self.middle = SparseConv("middle", subm(3), 8, 8)
        self.up2, self.up1 = (SparseConv(f"up{i}", transposed(), 8, 8) for i in (2, 1))
        self.final = SparseConv("final", subm(1), 8, 6, relu=False)

    def forward(self, x):
        x = self.middle(self.down2(self.down1(self.stem(x))))
        return {"logits": self.final(self.up1(self.up2(x)))}
