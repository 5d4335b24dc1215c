"""Checking a pass's outputs against the oracle's, after its clock has stopped."""

from __future__ import annotations

import numpy as np

from sparsebench.common import agreement
from sparsebench.common.errors import InputError
from sparsebench.common.files import load_arrays, with_zeros
from sparsebench.common.frame import Frame
from sparsebench.common.parity import Parity, Tolerance, compare
from sparsebench.common.requests import CheckedPass, Repeat
from sparsebench.common.specs import Task
from sparsebench.worker.model.network import Network
from sparsebench.worker.tensor import Outputs


class Judge:
    def __init__(
        self,
        network: Network,
        frames: list[Frame],
        references: list[str],
        task: Task | None,
        tolerance: Tolerance,
    ) -> None:
        self.network = network
        self.frames, self.references, self.task, self.tolerance = frames, references, task, tolerance
        self.decisions: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def check(self, frame: int, outputs: Outputs) -> Parity:
        actual, expected = self.network.arrays(outputs), with_zeros(load_arrays(self.references[frame]))
        parity = compare(actual, expected, self.tolerance)
        if frame == 0:
            self._first_frame = actual
        if self.task and frame not in self.decisions and parity.rel_l2 is not None:
            kind, output = self.task.kind, self.task.output
            if agreement.KEYS[kind].format(output) not in expected:
                raise InputError(f"task.output: the backbone returns no {kind} output named {output}")
            ours, oracle = (agreement.decisions(kind, output, side, self.frames[frame]) for side in (actual, expected))
            self.decisions[frame] = ours, oracle
        return parity

    def check_repeat(self, outputs: Outputs) -> Repeat:
        """Another pass over the first frame: against the oracle's, and against the engine's own last one."""
        earlier, parity = self._first_frame, self.check(0, outputs)
        return Repeat(CheckedPass(0, parity), compare(self._first_frame, earlier, self.tolerance).rel_l2)

    def task_scores(self, positions: list[tuple[float, float]] | None) -> dict[str, float]:
        """Agreement with the oracle over all frames, from the timed passes' own outputs."""
        if not self.task or len(self.decisions) < len(self.frames):
            return {}
        sides = list(zip(*(self.decisions[i] for i in range(len(self.frames)))))
        if self.task.kind == "detection":
            return agreement.detection(*sides)
        ours, oracle = map(np.concatenate, sides)
        if self.task.kind == "retrieval":
            return agreement.retrieval(ours, oracle, None if positions is None else np.array(positions))
        labels = [frame.labels for frame in self.frames if frame.labels is not None]
        return agreement.segmentation(ours, oracle, np.concatenate(labels) if len(labels) == len(self.frames) else None)
