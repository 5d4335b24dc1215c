"""Real spconv with one planted regression."""

from __future__ import annotations

import time
from typing import Any, ClassVar

import numpy as np
import torch

from sparsebench.worker.adapter import Compute
from sparsebench.worker.geometry import Layer, Level

from .spconv import Spconv


def spin(seconds: float) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


class Planted(Spconv):
    defaults: ClassVar = {**Spconv.defaults, "slowdown": 0.0, "map_delay_ms": 0.0, "hold_mb": 0.0, "leak_mb": 0.0}

    def __init__(self, device: torch.device, precision: str, settings: dict[str, Any]) -> None:
        super().__init__(device, precision, settings)
        self.leaked: list[np.ndarray] = []
        if delay_ms := self.settings["map_delay_ms"]:
            build = self.engine.ops.get_indice_pairs

            def delayed(*arguments: Any) -> Any:
                spin(delay_ms / 1e3)
                return build(*arguments)

            self.engine.ops.get_indice_pairs = delayed

    def tensor(self, coords: torch.Tensor, feats: torch.Tensor, level: Level) -> Any:
        self.since = time.perf_counter()
        # numpy allocates outside torch. The level, and so the held block, lives as long as the pass.
        level.state["held"] = np.ones(int(self.settings["hold_mb"] * 1e6), np.uint8)
        if self.settings["leak_mb"]:
            self.leaked.append(np.ones(int(self.settings["leak_mb"] * 1e6), np.uint8))
        return super().tensor(coords, feats, level)

    def unit(self, layer: Layer) -> Compute:
        """Stretches all time up to the end of the last layer. The pooling after it keeps its speed."""
        compute = super().unit(layer)

        def slower(*arguments: Any) -> Any:
            y = compute(*arguments)
            spin((time.perf_counter() - self.since) * self.settings["slowdown"])
            self.since = time.perf_counter()
            return y

        return slower
