"""For benchmarks that ask a worker for single passes, with no scheduler between them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from sparsebench.common.requests import Requests
from sparsebench.config.engine import Engine
from sparsebench.run.frame_job import FrameJob
from sparsebench.targets.workers import open_worker


@contextmanager
def loaded_worker(engine: Engine, *jobs: FrameJob) -> Iterator[Requests]:
    """It holds the jobs' one network, and all their frames in order."""
    prepared = [job.prepared() for job in jobs]
    with open_worker(jobs[0].setup(engine), jobs[0].workload.plugin) as worker:
        worker.load(prepared[0].network)
        frames = [worker.connection.ship(path) for one in prepared for path in one.frames.paths]
        references = [worker.connection.ship(path) for one in prepared for path in one.references.paths]
        worker.ask.open_frames(frames, references, task=None)
        yield worker.ask
