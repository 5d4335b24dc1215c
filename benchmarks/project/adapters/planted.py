"""Real spconv with one planted regression."""

from __future__ import annotations

import time
from typing import Any, ClassVar

import numpy as np
import torch

from sparsebench.worker.geometry import Level
from sparsebench.worker.model.network import Network

from .spconv import Spconv


def spin(seconds: float) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def stretch_passes(share: float) -> None:
    """Around the very call that is timed, since an adapter sees neither the start of a pass nor its plain torch."""
    run = Network.run

    def stretched(*arguments: Any, **options: Any) -> Any:
        start = time.perf_counter()
        outputs = run(*arguments, **options)
        spin((time.perf_counter() - start) * share)
        return outputs

    Network.run = stretched  # type: ignore[method-assign]


class Planted(Spconv):
    defaults: ClassVar = {**Spconv.defaults, "slowdown": 0.0, "map_delay_ms": 0.0, "hold_mb": 0.0, "leak_mb": 0.0}

    def __init__(self, device: torch.device, precision: str, settings: dict[str, Any]) -> None:
        super().__init__(device, precision, settings)
        self.leaked: list[np.ndarray] = []
        if self.settings["slowdown"]:
            stretch_passes(self.settings["slowdown"])
        if delay_ms := self.settings["map_delay_ms"]:
            build = self.engine.ops.get_indice_pairs

            def delayed(*arguments: Any) -> Any:
                spin(delay_ms / 1e3)
                return build(*arguments)

            self.engine.ops.get_indice_pairs = delayed

    def tensor(self, coords: torch.Tensor, feats: torch.Tensor, level: Level) -> Any:
        # numpy allocates outside torch. The level, and so the held block, lives as long as the pass.
        level.state["held"] = np.ones(int(self.settings["hold_mb"] * 1e6), np.uint8)
        if self.settings["leak_mb"]:
            self.leaked.append(np.ones(int(self.settings["leak_mb"] * 1e6), np.uint8))
        return super().tensor(coords, feats, level)
