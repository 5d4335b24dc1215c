"""A worker with the network loaded, which turns frames into scores."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from sparsebench.common.errors import EngineFailed
from sparsebench.common.frame import Frame
from sparsebench.common.identity import RETRIED
from sparsebench.common.parity import row_order
from sparsebench.common.records import Stack
from sparsebench.common.requests import TilePass
from sparsebench.targets.workers import OpenWorker, Setup, open_worker
from sparsebench.tiling.bins import frame_of, point_layout
from sparsebench.tiling.plan import TilePlan


@dataclass(frozen=True)
class Scored(TilePass):
    logits: np.ndarray  # a row for each of the frame's sites, in its order


@dataclass(frozen=True)
class Segmenter:
    plan: TilePlan
    worker: OpenWorker
    precision: str

    def __call__(self, frame: Frame) -> Scored:
        task = self.plan.workload.task
        assert task is not None
        found, arrays = self.worker.exchange(frame, lambda sent, to: self.worker.ask.segment(sent, task.output, to))
        coords, logits = arrays["scores.coords"], arrays["scores.feats"]
        if len(logits) != len(coords):
            raise EngineFailed("mismatch", f"there are {len(logits):,} rows of scores for {len(coords):,} sites")
        if not np.array_equal(coords, frame.coords):
            theirs, ours = row_order(coords), row_order(frame.coords)
            if not np.array_equal(coords[theirs], frame.coords[ours]):
                raise EngineFailed("mismatch", "the scores are not on the sites of the input")
            logits[ours] = logits[theirs]
        if not np.isfinite(logits).all():
            raise EngineFailed("mismatch", "the scores hold NaN or infinity")
        return Scored(**vars(found), logits=logits)

    def warm_up(self) -> Scored:
        """On a small floor, so that no tile pays for compiling."""
        voxels = self.plan.workload.voxels
        points = np.zeros(40 * 40, point_layout(voxels))
        points["cell"][:, 0], points["cell"][:, 1] = np.divmod(np.arange(len(points)), 40)
        points["xyz"] = (points["cell"] + 0.25) * voxels.size
        return self(frame_of(points, voxels))


@contextmanager
def segmenter(plan: TilePlan, setup: Setup, timeout_s: float | None, stack: Stack | None = None) -> Iterator[Segmenter]:
    """With `stack`, the engine is warmed up, and the code that it loaded is noted there, even if it refuses a layer."""
    with open_worker(setup, plan.workload.plugin, timeout_s) as worker:
        segment = Segmenter(plan, worker, setup.precision)
        try:
            worker.load(plan.network)
            if stack:
                segment.warm_up()
                stack.code = worker.loaded_code()
        except EngineFailed as failure:
            if stack and failure.status not in RETRIED:
                stack.code = worker.loaded_code()
            raise
        yield segment
