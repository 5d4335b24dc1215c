"""Checking a pass's outputs against the oracle's, after its clock has stopped.

On a card the check runs there. On the host it would leave the card idle for as long as a pass takes, and a governor
would then lower the clock most for the fastest engine.
"""

from __future__ import annotations

import numpy as np
import torch

from sparsebench.common import agreement
from sparsebench.common.errors import InputError
from sparsebench.common.files import load_arrays, with_zeros
from sparsebench.common.frame import Frame
from sparsebench.common.parity import NUMPY, Arrays, Library, Parity, Tolerance, compare
from sparsebench.common.requests import CheckedPass, LayerCheck, Repeat
from sparsebench.common.specs import Task
from sparsebench.worker.model.network import Network, to_tensors
from sparsebench.worker.tensor import Outputs

KEPT_BYTES = 500_000_000  # of references on a card; any beyond are sent again for each pass


def _row_order(coords: torch.Tensor) -> torch.Tensor:
    order = torch.arange(len(coords), device=coords.device)
    for column in reversed(coords.unbind(1)):
        order = order[column[order].sort(stable=True).indices]
    return order


TORCH = Library(torch, _row_order)


class Judge:
    traced: LayerCheck | None = None  # a layer that was seen to be wrong, which it may not be again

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
        self._device = network.adapter.device
        self._library = TORCH if self._device.type == "cuda" else NUMPY
        self._kept: dict[int, Arrays] = {}
        self._kept_bytes = 0

    def _reference(self, frame: int) -> dict[str, np.ndarray]:
        return with_zeros(load_arrays(self.references[frame]))

    def _expected(self, frame: int) -> dict[str, np.ndarray]:
        """What a pass must match."""
        return self._reference(frame)

    def _actual(self, outputs: Outputs) -> Arrays:
        return self.network.arrays(outputs) if self._library is NUMPY else to_tensors(self.network.compared(outputs))

    def _parity(self, frame: int, actual: Arrays) -> Parity:
        expected = self._expected(frame) if self._library is NUMPY else self._expected_on_the_card(frame)
        return compare(actual, expected, self.tolerance, self._library)

    def _expected_on_the_card(self, frame: int) -> Arrays:
        expected = self._kept.get(frame)
        if expected is None:
            arrays = self._expected(frame)
            expected = {name: torch.tensor(array, device=self._device) for name, array in arrays.items()}
            if self._kept_bytes < KEPT_BYTES:
                self._kept[frame] = expected
                self._kept_bytes += sum(array.nbytes for array in arrays.values())
        return expected

    def check(self, frame: int, outputs: Outputs) -> Parity:
        actual = self._actual(outputs)
        parity = self._parity(frame, actual)
        if frame == 0:  # copied, since an engine may reuse its buffers
            self._first_frame = {name: values + 0 for name, values in actual.items()}
        if self.task and frame not in self.decisions and parity.rel_l2 is not None:
            on_host = actual if self._library is NUMPY else {name: one.cpu().numpy() for name, one in actual.items()}
            sides = on_host, self._reference(frame)
            kind, output = self.task.kind, self.task.among(sides[1]).output
            if agreement.KEYS[kind].format(output) not in sides[1]:
                raise InputError(f"task.output: the backbone returns no {kind} output named {output}")
            ours, oracle = (agreement.decisions(kind, output, side, self.frames[frame]) for side in sides)
            self.decisions[frame] = ours, oracle
        return parity

    def check_repeat(self, outputs: Outputs) -> Repeat:
        """Another pass over the first frame: against the oracle's, and against the engine's own last one."""
        earlier, parity = self._first_frame, self.check(0, outputs)
        noise = compare(self._first_frame, earlier, self.tolerance, self._library)
        return Repeat(CheckedPass(0, parity), noise.rel_l2)

    def task_scores(self, positions: list[tuple[float, float]] | None) -> dict[str, float]:
        """Agreement with the oracle over all frames, from the checked passes' own outputs."""
        if not self.task or len(self.decisions) < len(self.frames):
            return {}
        sides = list(zip(*(self.decisions[i] for i in range(len(self.frames)))))
        if self.task.kind == "detection":
            return agreement.detection(*sides)
        ours, oracle = map(np.concatenate, sides)
        if self.task.kind == "classification":
            return agreement.classification(ours, oracle)
        if self.task.kind == "retrieval":
            return agreement.retrieval(ours, oracle, None if positions is None else np.array(positions))
        labels = [frame.labels for frame in self.frames if frame.labels is not None]
        return agreement.segmentation(ours, oracle, np.concatenate(labels) if len(labels) == len(self.frames) else None)
