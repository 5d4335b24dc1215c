"""A worker with the network loaded, which turns frames into scores."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparsebench.common.files import load_arrays
from sparsebench.common.frame import Frame
from sparsebench.common.parity import row_order
from sparsebench.common.task import ORACLE, EngineTask, NetworkTask
from sparsebench.config.engine import Engine, load_engine
from sparsebench.config.target import load_target
from sparsebench.run.oracle import oracle_python
from sparsebench.targets.connection import Place, place_of
from sparsebench.targets.environments.build import ensure_python
from sparsebench.targets.workers import WorkerFailed, launch, shipped
from sparsebench.tiling.bins import frame_of, point_layout
from sparsebench.tiling.job import MapJob


@dataclass(frozen=True)
class Scored:
    logits: np.ndarray  # a row for each of the frame's sites, in its order
    ms: float
    stride: int  # of the network's coarsest level
    worker_mb: float
    device_mb: float | None


@dataclass(frozen=True)
class Segmenter:
    job: MapJob
    place: Place
    ask: Callable[..., Any]

    def __call__(self, frame: Frame) -> Scored:
        assert self.job.workload.task is not None
        place, name = self.place, self.job.workload.task.output
        with place.scratch() as folder:
            sent, received = folder / "frame.npz", folder / "scores.npz"
            frame.save(sent)
            found = self.ask("segment", frame=place.ship(sent), name=name, output=place.name(received))
            place.fetch(received)
            arrays = load_arrays(received)
        coords, logits = arrays["scores.coords"], arrays["scores.feats"]
        if len(logits) != len(coords):
            raise WorkerFailed("mismatch", f"there are {len(logits):,} rows of scores for {len(coords):,} sites")
        if not np.array_equal(coords, frame.coords):
            theirs, ours = row_order(coords), row_order(frame.coords)
            if not np.array_equal(coords[theirs], frame.coords[ours]):
                raise WorkerFailed("mismatch", "the scores are not on the sites of the input")
            logits[ours] = logits[theirs]
        if not np.isfinite(logits).all():
            raise WorkerFailed("mismatch", "the scores hold NaN or infinity")
        return Scored(logits, **found)

    def warm_up(self) -> Scored:
        """On a small floor, so that no tile pays for compiling."""
        voxels = self.job.workload.voxels
        points = np.zeros(40 * 40, point_layout(voxels))
        points["cell"][:, 0], points["cell"][:, 1] = np.divmod(np.arange(len(points)), 40)
        points["xyz"] = (points["cell"] + 0.25) * voxels.size
        return self(frame_of(points, voxels))


@contextmanager
def segmenter(job: MapJob, engine: Engine | None, network: NetworkTask) -> Iterator[Segmenter]:
    """On the job's target. Without an engine it is the oracle, on this machine."""
    if engine is None:
        target, python, timeout_s = load_target("cpu"), oracle_python(), None
        engine = load_engine(ORACLE, target)
        task = EngineTask(ORACLE, precision="fp64", threads=len(os.sched_getaffinity(0)))
    else:
        target, python, timeout_s = job.target, ensure_python(engine, job.target), job.timeout_s
        task = engine.task(target, job.precision, job.threads)
    place = place_of(target)
    with place.worker(launch(python, engine, task, job.workload.plugin, place.ship), timeout_s) as ask:
        ask("load", network=shipped(network, place.ship))
        yield Segmenter(job, place, ask)
