"""The conformance suite for layers on points: small clouds on an adapter, against the formulas over all pairs."""

from __future__ import annotations

import zlib
from dataclasses import dataclass

import numpy as np
import torch

from sparsebench.common.frame import Frame, batch
from sparsebench.common.requests import Conformance
from sparsebench.common.voxels import VoxelSpec, voxelise
from sparsebench.worker.adapter import Adapter
from sparsebench.worker.checks.conformance import checked_pass
from sparsebench.worker.layers import Backbone
from sparsebench.worker.model.network import Network
from sparsebench.worker.model.weights import seed_weights
from sparsebench.worker.point_adapter import STEPS, Search
from sparsebench.worker.point_layers import Neighbours, PointConv, split_points, subsample, upsample
from sparsebench.worker.tensor import Outputs, SparseTensor

VOXELS = VoxelSpec((1, 1, 1), ("x", "y", "z", "a", "b", "c"), pooling="first")
CHANNELS, KERNEL_POINTS, EXTENT = 3, 7, 1.2


@dataclass(frozen=True)
class Case:
    points: int = 200  # per sample
    batch: int = 1
    corner: int = -4
    lattice: int = 256  # places that a point can take along a cell; with few, many distances tie or equal the radius
    radius: float = 2.5
    limit: int | None = None
    after_others: bool = False  # other frames come first, of which the engine must keep nothing


CASES = {
    "points": Case(),
    "points, batch": Case(batch=3),
    "points, wide radius": Case(radius=5),
    "points, limited neighbours": Case(limit=6),
    "points on the radius": Case(lattice=2),
    "points with tied neighbours": Case(lattice=1, radius=3, limit=9, batch=2),
    "points far from the origin": Case(corner=-300_001, lattice=4),
    "one point": Case(points=1),
    "points after other frames": Case(after_others=True),
}


class Layers(Backbone):
    """Each layer once, on the input. The shifts of the deformed one are the input's features too."""

    def __init__(self, case: Case, random: np.random.RandomState) -> None:
        super().__init__(len(VOXELS.features))
        self.case = case
        self.kernel = torch.from_numpy(random.uniform(-1.5, 1.5, (KERNEL_POINTS, 3))).float()
        self.conv = PointConv("conv", CHANNELS, 5, self.kernel, 1.0, EXTENT)

    def forward(self, x: SparseTensor) -> Outputs:
        adapter, (fine, feats) = x.within.adapter, split_points(x, VOXELS)
        coarse = subsample(adapter, fine)
        level, strided = (
            Neighbours(adapter, Search(queries, fine, self.case.radius, self.case.limit)) for queries in (fine, coarse)
        )
        return {
            "rigid": self.conv(feats, level),
            "deformed": self.conv(feats, level, feats[:, None].expand(-1, KERNEL_POINTS, -1)),
            "strided": self.conv(feats, strided),
            "max pool": strided.max_pool(feats - 2),
            "nearest": upsample(adapter, (coarse.positions - fine.positions[0]).to(feats.dtype), coarse),
        }


def check(name: str, adapter: Adapter, seed: int = 0) -> Conformance:
    case, random = CASES[name], np.random.RandomState([zlib.crc32(name.encode()), seed])
    layers, frame = Layers(case, random), batch([_generate(case, random) for _ in range(case.batch)])
    seed_weights(layers)
    expected = _direct(case, frame, layers.kernel.double().numpy(), layers.conv.weights.detach().double().numpy())
    return checked_pass(name, Network(layers, adapter), frame, expected, VOXELS if case.after_others else None)


def _generate(case: Case, random: np.random.RandomState) -> Frame:
    xyz = random.randint(0, 9 * case.lattice, (case.points, 3)) / case.lattice + case.corner
    return voxelise(xyz, np.hstack([xyz, random.normal(size=(case.points, CHANNELS))]), VOXELS).frame


def _direct(case: Case, frame: Frame, kernel: np.ndarray, weight: np.ndarray) -> dict[str, np.ndarray]:
    fine, feats = np.hsplit(frame.feats.astype(np.float64), [3])
    samples, parents = frame.coords[:, 0], frame.coords // (1, 2, 2, 2)
    cells = np.unique(parents, axis=0)
    coarse = np.floor([fine[(parents == cell).all(1)].mean(0) * STEPS for cell in cells]) / STEPS

    def distances(queries: np.ndarray, their_samples: np.ndarray) -> np.ndarray:
        return np.where(their_samples[:, None] == samples, np.linalg.norm(queries[:, None] - fine, axis=2), np.inf)

    def neighbours(queries: np.ndarray, their_samples: np.ndarray) -> np.ndarray:
        apart = distances(queries, their_samples)
        return (apart < case.radius) & (apart.argsort(1, kind="stable").argsort(1) < (case.limit or len(fine)))

    def convolve(queries: np.ndarray, near: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        places = (queries + shifts)[:, None] + kernel
        influence = np.maximum(0, 1 - np.linalg.norm(fine - places[:, :, None], axis=3) / EXTENT)
        return np.einsum("qkc,kco->qo", (influence * near[:, None]) @ feats, weight)

    level, strided = neighbours(fine, samples), neighbours(coarse, cells[:, 0])
    padding = np.where(strided.sum(1) < strided.sum(1).max(), 0, -np.inf)
    return {
        "rigid": convolve(fine, level, np.zeros(3)),
        "deformed": convolve(fine, level, feats),
        "strided": convolve(coarse, strided, np.zeros(3)),
        "max pool": np.where(strided[..., None], feats - 2, padding[:, None, None]).max(1),
        "nearest": (coarse - fine[0])[distances(coarse, cells[:, 0]).argmin(0)] * STEPS,
    }
