"""Whether an engine's scores are right. The scores that are checked are the very ones that become labels."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from sparsebench.common.errors import InputError
from sparsebench.common.files import load_arrays, save_arrays
from sparsebench.common.frame import Frame
from sparsebench.common.parity import TOLERANCES, Parity, compare
from sparsebench.common.task import ORACLE, NetworkTask
from sparsebench.targets.workers import WorkerFailed
from sparsebench.tiling.job import MapJob
from sparsebench.tiling.segmenter import Scored, Segmenter, segmenter


class Checker(ExitStack):
    """Starts the oracle when it is first needed. `close` gives its memory back, and leaves the checker usable."""

    def __init__(self, job: MapJob, network: NetworkTask) -> None:
        super().__init__()
        self.job, self.network, self.oracle_mb = job, network, 0.0
        self._oracle: Segmenter | None = None

    def stride(self) -> int:
        """Of the network's coarsest level."""
        return self._ask(Segmenter.warm_up).stride

    def against_oracle(self, frame: Frame, logits: np.ndarray, reference: Path) -> Parity:
        """The oracle's scores are kept at `reference` where other engines will need them."""
        if reference.exists():
            expected = load_arrays(reference)["scores"]
        else:
            expected = self._ask(lambda oracle: oracle(frame)).logits
            if len(self.job.engines) > 1:
                save_arrays(reference, {"scores": expected})
        return self._compare(logits, expected, "")

    def against_itself(self, frame: Frame, logits: np.ndarray, segment: Segmenter) -> None:
        """A race comes and goes, so it can pass the oracle on a few tiles. It does not give one answer twice."""
        self._compare(logits, segment(frame).logits, "two passes over the same tile differ: ")

    def _compare(self, logits: np.ndarray, expected: np.ndarray, words: str) -> Parity:
        parity = compare({"scores": logits}, {"scores": expected}, TOLERANCES[self.job.precision])
        if parity.fault:
            raise WorkerFailed("mismatch", words + parity.detail)
        return parity

    def _ask(self, request: Callable[[Segmenter], Scored]) -> Scored:
        try:
            if self._oracle is None:
                self._oracle = self.enter_context(segmenter(self.job, None, self.network))
                self.callback(setattr, self, "_oracle", None)
            scored = request(self._oracle)
        except WorkerFailed as failure:
            self.close()
            advice = "; use smaller tiles" * (failure.status == "out_of_memory")
            name = self.job.workload.name
            raise InputError(
                f"{name} cannot be checked, as it fails on the {ORACLE} engine: {failure}{advice}"
            ) from None
        self.oracle_mb = max(self.oracle_mb, scored.worker_mb)
        return scored
