"""One pass over the whole map, to see what tiling changes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sparsebench.common import terminal
from sparsebench.common.errors import EngineFailed, InputError
from sparsebench.targets.workers import Setup
from sparsebench.tiling.bins import Bins, frame_of
from sparsebench.tiling.checks import Checker
from sparsebench.tiling.segmenter import segmenter


@dataclass(frozen=True)
class Untiled:
    labels: np.ndarray
    worker_mb: float


def one_pass(bins: Bins, setup: Setup, checker: Checker) -> Untiled | None:
    """Checked like a tile. Its failure, most often for want of memory, says nothing about the tiles."""
    points = bins.everything()
    frame = frame_of(points, bins.voxels)
    try:
        with segmenter(checker.plan, setup, checker.plan.timeout_s) as segment:
            scored = segment(frame)
        with checker:
            checker.against_oracle(frame, scored.logits, setup.precision, bins.directory / "untiled.npz")
    except (EngineFailed, InputError) as failure:
        terminal.warn(f"{setup.engine.name} has no untiled pass to compare with: {failure}")
        return None
    decided = np.empty(len(points), np.int32)
    decided[points["number"]] = scored.logits.argmax(1)[frame.point_rows]
    return Untiled(decided, scored.worker_mb)
