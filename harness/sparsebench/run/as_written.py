"""The case in which a user's model runs on its real engine, with nothing of ours in between."""

from __future__ import annotations

from sparsebench.common.errors import InputError
from sparsebench.config.engine import AS_WRITTEN, Engine, load_engine
from sparsebench.config.target import Target
from sparsebench.config.workload import Workload
from sparsebench.run.oracle import engine_of_model
from sparsebench.station import machine


def own_engine(workload: Workload, weights_digest: str | None, target: Target) -> Engine:
    """The one that the model imports. Unless the workload names it, only building the model can tell."""
    if workload.written_for:
        return load_engine(workload.written_for.partition("@")[0], target)
    with machine.locked(exclusive=False):
        return load_engine(engine_of_model(workload, weights_digest), target)


def written(engine: Engine) -> Engine:
    """In the same environment. The model's own code decides what an adapter's settings would."""
    if engine.as_written:
        return engine
    return engine.model_copy(update={"name": engine.name + AS_WRITTEN, "as_written": True, "settings": {}})


def with_baseline(engines: list[Engine], own: Engine) -> list[Engine]:
    """The model as written comes first: on the user's own choice of its engine, if they have named one."""
    if any(engine.as_written for engine in engines):
        return engines
    return [written(next((engine for engine in engines if engine.adapter == own.adapter), own)), *engines]


def for_gate(engines: list[Engine], own: Engine) -> list[Engine]:
    """Each side that is the model's own engine runs it as written, unless the question is about the adapter."""
    if any(engine.settings or engine.as_written for engine in engines):
        return engines
    return [written(engine) if engine.adapter == own.adapter else engine for engine in engines]


def check_has_model(workload: Workload, engines: list[Engine]) -> None:
    for engine in engines:
        if engine.as_written and workload.model is None:
            raise InputError(f"{engine.name} runs a `model` of your own, and {workload.name} is written in our layers")
