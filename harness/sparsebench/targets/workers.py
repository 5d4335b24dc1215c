"""How a worker is started, and one on this machine for the driver's own use."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from sparsebench.cache.locations import cache_dir
from sparsebench.cache.staging import stage
from sparsebench.common.task import ORACLE, EngineTask, NetworkTask
from sparsebench.config.engine import Engine
from sparsebench.station import workers
from sparsebench.station.child import WorkerFailed
from sparsebench.station.tasks import Launch
from sparsebench.targets.connection import Ship

__all__ = ["Worker", "WorkerFailed", "launch", "shipped"]


def launch(python: Path, engine: Engine, task: EngineTask, backbone: tuple[str, str] | None, ship: Ship) -> Launch:
    code = stage(("adapters", ORACLE), engine.plugin, *([backbone] if backbone else []))
    return {"interpreter": engine.interpreter(python), "code": ship(code), "engine": asdict(task)}


def shipped(network: NetworkTask, ship: Ship) -> dict[str, Any]:
    return asdict(replace(network, weights=network.weights and ship(Path(network.weights))))


class Worker(workers.Worker):
    def __init__(
        self,
        python: Path,
        engine: Engine,
        task: EngineTask,
        backbone: tuple[str, str] | None = None,
        timeout_s: float | None = None,
    ) -> None:
        super().__init__(launch(python, engine, task, backbone, str), cache_dir(), timeout_s)
