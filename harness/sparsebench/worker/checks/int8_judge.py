"""Checking every pass in int8.

Two correct int8 engines need not agree closely. A wide layer's last bit tips a rounding, which tips more in the next
layer, and so on through the network. So no stored reference can be tight. Instead, one pass over each frame is
*verified*, layer by layer, and every other pass of that engine must repeat it as closely as fp32 must match float64.
The distance from float64 is then what int8 costs, and no fault.

Where verified passes differ among themselves, as when a card adds wide values in any order, the engine is not
`repeatable`. Its passes are then held to a multiple of that cost.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sparsebench.common import channel
from sparsebench.common.files import load_arrays, save_arrays, with_zeros, without_zeros
from sparsebench.common.frame import Frame
from sparsebench.common.parity import ANY_ERROR, TOLERANCES, Arrays, Parity, Tolerance, compare, worst
from sparsebench.common.precisions import INT8
from sparsebench.common.records import Int8Cost
from sparsebench.common.requests import LayerCheck, Verified
from sparsebench.common.specs import NetworkSpec, Task
from sparsebench.worker.checks import diagnosis
from sparsebench.worker.checks.judge import Judge
from sparsebench.worker.checks.layer_errors import verdict
from sparsebench.worker.model.network import Network
from sparsebench.worker.tensor import Outputs

REPLAYS = 2  # verified passes that are made to explain one that differs
# Two independent roundings are 1.4 times as far from each other as from float64. A worst row varies more.
SPREAD, ROW_SPREAD = 2, 4


@dataclass(frozen=True)
class _VerifiedPass:
    check: LayerCheck
    cost: Parity  # against float64; its fault is the check's, if that has one
    outputs: dict[str, np.ndarray]
    fingerprint: int


class Int8Judge(Judge):
    """The verified passes are kept in `folder`, which the engine's processes of one job share."""

    def __init__(
        self,
        network: Network,
        spec: NetworkSpec,
        frames: list[Frame],
        references: list[str],
        task: Task | None,
        folder: Path,
    ) -> None:
        super().__init__(network, frames, references, task, TOLERANCES[INT8])
        self.spec, self.folder = spec, folder

    def verify(self, frame: int) -> Parity:
        """Makes the frame's verified pass, unless there is one. Returns its fault, or else its cost."""
        if not self._facts_file(frame).exists():
            found = self._verified_pass(frame)
            if found.cost.fault:
                return found.cost
            self._keep(frame, found)
        return self._facts(frame)[1]

    def summary(self) -> Verified:
        checks, costs = zip(*(self._facts(frame) for frame in range(len(self.frames))))
        cost, limits = worst(list(costs)), [self._limits(frame) for frame in range(len(self.frames))]
        return Verified(
            LayerCheck(None, worst([one.parity for one in checks]), max(one.gain or 0 for one in checks)),
            Int8Cost(cost.rel_l2 or 0.0, cost.worst_row or 0.0, self._repeatable),
            Tolerance(max(one.rel_l2 for one in limits), max(one.worst_row for one in limits)),
        )

    def _expected(self, frame: int) -> dict[str, np.ndarray]:
        return with_zeros(load_arrays(self.folder / f"{frame}.npz"))

    def _actual(self, outputs: Outputs) -> Arrays:
        """Copies, since more passes may follow, and an engine may reuse its buffers."""
        return {name: values + 0 for name, values in super()._actual(outputs).items()}

    def _against_verified(self, frame: int, actual: Arrays) -> Parity:
        self.tolerance = self._limits(frame)
        return super()._parity(frame, actual)

    def _parity(self, frame: int, actual: Arrays) -> Parity:
        if (cost := self.verify(frame)).fault:
            return cost
        if not (parity := self._against_verified(frame, actual)).fault:
            return parity
        # Another process may round its wide layers otherwise, and so may another pass.
        fingerprints = set()
        for _ in range(REPLAYS):
            found = self._verified_pass(frame)
            if found.cost.fault:
                return found.cost
            self._keep(frame, found)
            fingerprints.add(found.fingerprint)
            if len(fingerprints) > 1:
                (self.folder / "varies").touch()
            parity = self._against_verified(frame, actual)
            if not parity.fault:
                return parity
        return replace(parity, detail=f"Against its own pass in which every layer was right, {parity.detail}")

    def _verified_pass(self, frame: int) -> _VerifiedPass:
        done = diagnosis.checked_pass(self.network, self.spec, self.network.upload(self.frames[frame]))
        check = verdict(done.findings)
        if check.layer is not None:
            self.traced = check
            return _VerifiedPass(check, check.parity, {}, 0)
        outputs = done.outputs
        return _VerifiedPass(check, compare(outputs, self._reference(frame), ANY_ERROR), outputs, done.fingerprint)

    def _keep(self, frame: int, found: _VerifiedPass) -> None:
        save_arrays(self.folder / f"{frame}.npz", without_zeros(found.outputs))
        self._facts_file(frame).write_bytes(channel.encode([found.check, found.cost]))
        self._kept.pop(frame, None)

    def _facts_file(self, frame: int) -> Path:
        return self.folder / f"{frame}.facts"

    def _facts(self, frame: int) -> Any:
        """Its LayerCheck, and its cost."""
        return channel.decode(self._facts_file(frame).read_bytes())

    @property
    def _repeatable(self) -> bool:
        return not (self.folder / "varies").exists()

    def _limits(self, frame: int) -> Tolerance:
        tight, cost = TOLERANCES[INT8], self._facts(frame)[1]
        if self._repeatable:
            return tight
        return Tolerance(tight.rel_l2 + SPREAD * cost.rel_l2, tight.worst_row + ROW_SPREAD * cost.worst_row)
