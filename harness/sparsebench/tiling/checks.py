"""Whether an engine's scores are right. The scores that are checked are the very ones that become labels."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

import numpy as np

from sparsebench.common.errors import EngineFailed, InputError
from sparsebench.common.files import load_arrays, save_arrays
from sparsebench.common.frame import Frame
from sparsebench.common.parity import TOLERANCES, Parity, compare
from sparsebench.common.specs import ORACLE
from sparsebench.targets.workers import oracle_setup
from sparsebench.tiling.plan import TilePlan
from sparsebench.tiling.segmenter import Segmenter, segmenter

Answer = TypeVar("Answer")


class Checker(ExitStack):
    """Starts the oracle when it is first needed. `close` gives its memory back, and leaves the checker usable."""

    def __init__(self, plan: TilePlan, keep: bool) -> None:
        """With `keep`, the oracle's scores are saved for the next engine."""
        super().__init__()
        self.plan, self.keep, self.oracle_mb = plan, keep, 0.0
        self._oracle: Segmenter | None = None

    def survey(self) -> tuple[int, dict[str, str]]:
        """The stride of the network's coarsest level, and the code that it imports from elsewhere."""
        return self._ask(lambda oracle: (oracle.warm_up().stride, oracle.worker.loaded_code(by_plugins=True)))

    def against_oracle(self, frame: Frame, logits: np.ndarray, precision: str, reference: Path) -> Parity:
        with suppress(InputError):  # it is not there yet, or is damaged
            return _checked(logits, load_arrays(reference)["scores"], precision, "")
        expected = self._ask(lambda oracle: oracle(frame))
        self.oracle_mb = max(self.oracle_mb, expected.worker_mb)
        if self.keep:
            save_arrays(reference, {"scores": expected.logits})
        return _checked(logits, expected.logits, precision, "")

    def _ask(self, request: Callable[[Segmenter], Answer]) -> Answer:
        try:
            if self._oracle is None:
                self._oracle = self.enter_context(segmenter(self.plan, oracle_setup(), timeout_s=None))
                self.callback(setattr, self, "_oracle", None)
            return request(self._oracle)
        except EngineFailed as failure:
            self.close()
            reason = f"{failure}; use smaller tiles" if failure.status == "out_of_memory" else failure.reason
            name = self.plan.workload.name
            raise InputError(f"{name} cannot be checked, as it fails on the {ORACLE} engine: {reason}") from None


def against_itself(frame: Frame, logits: np.ndarray, segment: Segmenter) -> None:
    """A race comes and goes, so it can pass the oracle on a few tiles. It does not give one answer twice."""
    _checked(logits, segment(frame).logits, segment.precision, "two passes over the same tile differ: ")


def _checked(logits: np.ndarray, expected: np.ndarray, precision: str, words: str) -> Parity:
    parity = compare({"scores": logits}, {"scores": expected}, TOLERANCES[precision])
    if parity.fault:
        raise EngineFailed("mismatch", words + parity.detail)
    return parity
