"""The conformance suite for layers on points: small clouds on an adapter, against the formulas over all pairs."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from fractions import Fraction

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
from sparsebench.worker.nearest_layers import AssignedNeighbours, NearestConv, cell_max, partition
from sparsebench.worker.point_adapter import STEPS, Search
from sparsebench.worker.point_layers import Neighbours, PointConv, split_points, subsample, upsample
from sparsebench.worker.tensor import Outputs, SparseTensor

VOXELS = VoxelSpec((1, 1, 1), ("x", "y", "z", "a", "b", "c"), pooling="first")
CHANNELS, KERNEL_POINTS, EXTENT = 3, 7, 1.2
RATIO = Fraction(11, 5)


@dataclass(frozen=True)
class Case:
    points: int = 200  # per sample
    batch: int = 1
    corner: int = -4
    lattice: int = 256  # places that a point can take along a cell; with few, many distances tie or equal the radius
    radius: float = 2.5
    limit: int | None = None
    after_others: bool = False  # other frames come first, of which the engine must keep nothing
    nearest: bool = False  # the optional layers, in place of the others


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
    "nearest kernel points": Case(nearest=True, radius=3.75, limit=12, batch=2),
    "nearest kernel points with ties": Case(nearest=True, lattice=2, radius=3, limit=9),
    "nearest kernel points far from the origin": Case(nearest=True, corner=-300_001, lattice=4),
    "nearest kernel points, one point": Case(nearest=True, points=1, limit=12),
    "nearest kernel points after other frames": Case(nearest=True, limit=12, after_others=True),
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


class NearestLayers(Backbone):
    """Each optional layer once. The kernel points lie on a lattice of half cells, so that some are equally near."""

    def __init__(self, case: Case, random: np.random.RandomState) -> None:
        super().__init__(len(VOXELS.features))
        self.case = case
        self.kernel = torch.from_numpy(random.randint(-3, 4, (KERNEL_POINTS, 3)) / 2).float()
        self.full = NearestConv("full", CHANNELS, 5, self.kernel, 1.0, 2 * EXTENT)
        self.depthwise = NearestConv("depthwise", None, 2 * CHANNELS, self.kernel, 1.0, 2 * EXTENT)

    def forward(self, x: SparseTensor) -> Outputs:
        adapter, (fine, feats) = x.within.adapter, split_points(x, VOXELS)
        coarse, rows = partition(adapter, fine, RATIO)
        level, above = (
            AssignedNeighbours(adapter, Search(points, points, self.case.radius, self.case.limit))
            for points in (fine, coarse)
        )
        pooled, wide = cell_max(feats, coarse, rows), torch.cat([feats, feats + 1], dim=1)
        gates = feats[:, None] + torch.arange(KERNEL_POINTS, device=feats.device)[:, None]
        return {
            "full": self.full(feats, level),
            "depthwise": self.depthwise(wide, level),
            "gated": self.depthwise(wide, level, gates),
            "barycentres": (coarse.positions[rows] - fine.positions).to(feats.dtype),
            "coarse": self.full(pooled, above),
        }


def check(name: str, adapter: Adapter, seed: int = 0) -> Conformance:
    case, random = CASES[name], np.random.RandomState([zlib.crc32(name.encode()), seed])
    layers = NearestLayers(case, random) if case.nearest else Layers(case, random)
    frame = batch([_generate(case, random) for _ in range(case.batch)])
    seed_weights(layers)
    arrays = [values.detach().double().numpy() for values in (layers.kernel, *layers.parameters())]
    expected = (_direct_nearest if case.nearest else _direct)(case, frame, *arrays)
    return checked_pass(name, Network(layers, adapter), frame, expected, VOXELS if case.after_others else None)


def _generate(case: Case, random: np.random.RandomState) -> Frame:
    xyz = random.randint(0, 9 * case.lattice, (case.points, 3)) / case.lattice + case.corner
    return voxelise(xyz, np.hstack([xyz, random.normal(size=(case.points, CHANNELS))]), VOXELS).frame


def _within(case: Case, apart: np.ndarray) -> np.ndarray:
    """Which supports are each query's neighbours, from their distances in cells."""
    return (apart < case.radius) & (apart.argsort(1, kind="stable").argsort(1) < (case.limit or apart.shape[1]))


def _direct(case: Case, frame: Frame, kernel: np.ndarray, weight: np.ndarray) -> dict[str, np.ndarray]:
    fine, feats = np.hsplit(frame.feats.astype(np.float64), [3])
    samples, parents = frame.coords[:, 0], frame.coords // (1, 2, 2, 2)
    cells = np.unique(parents, axis=0)
    coarse = np.floor([fine[(parents == cell).all(1)].mean(0) * STEPS for cell in cells]) / STEPS

    def distances(queries: np.ndarray, their_samples: np.ndarray) -> np.ndarray:
        return np.where(their_samples[:, None] == samples, np.linalg.norm(queries[:, None] - fine, axis=2), np.inf)

    def convolve(queries: np.ndarray, near: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        places = (queries + shifts)[:, None] + kernel
        influence = np.maximum(0, 1 - np.linalg.norm(fine - places[:, :, None], axis=3) / EXTENT)
        return np.einsum("qkc,kco->qo", (influence * near[:, None]) @ feats, weight)

    level, strided = _within(case, distances(fine, samples)), _within(case, distances(coarse, cells[:, 0]))
    padding = np.where(strided.sum(1) < strided.sum(1).max(), 0, -np.inf)
    return {
        "rigid": convolve(fine, level, np.zeros(3)),
        "deformed": convolve(fine, level, feats),
        "strided": convolve(coarse, strided, np.zeros(3)),
        "max pool": np.where(strided[..., None], feats - 2, padding[:, None, None]).max(1),
        "nearest": (coarse - fine[0])[distances(coarse, cells[:, 0]).argmin(0)] * STEPS,
    }


def _direct_nearest(
    case: Case, frame: Frame, kernel: np.ndarray, full: np.ndarray, depthwise: np.ndarray
) -> dict[str, np.ndarray]:
    fine, feats = np.hsplit(frame.feats.astype(np.float64), [3])
    parents = np.column_stack([frame.coords[:, 0], fine * RATIO.denominator // RATIO.numerator])
    cells, rows = np.unique(parents, axis=0, return_inverse=True)
    members = rows.ravel() == np.arange(len(cells))[:, None]
    coarse = np.floor([fine[inside].mean(0) * STEPS for inside in members]) / STEPS
    pooled = np.array([feats[inside].max(0) for inside in members])

    def gathered(points: np.ndarray, samples: np.ndarray, side: float, x: np.ndarray) -> np.ndarray:
        """The sum of influence * features, by query and kernel point."""
        offsets = points - points[:, None]
        near = _within(case, np.where(samples[:, None] == samples, np.linalg.norm(offsets, axis=2) / side, np.inf))
        apart = np.linalg.norm(offsets[:, None] - kernel[:, None], axis=3)
        own = apart.argmin(1)[:, None] == np.arange(KERNEL_POINTS)[:, None]
        return (np.maximum(0, 1 - apart / (2 * EXTENT)) * own * near[:, None]) @ x

    level = gathered(fine, parents[:, 0], 1, np.hstack([feats, feats + 1]))
    gates = feats[:, None] + np.arange(KERNEL_POINTS)[:, None]
    return {
        "full": np.einsum("qkc,kco->qo", level[..., :CHANNELS], full[:, 0]),
        "depthwise": (level * depthwise).sum(1),
        "gated": (level * depthwise * gates.repeat(2, axis=2)).sum(1),
        "barycentres": (coarse[rows.ravel()] - fine) * STEPS,
        "coarse": np.einsum("qkc,kco->qo", gathered(coarse, cells[:, 0], float(RATIO), pooled), full[:, 0]),
    }
