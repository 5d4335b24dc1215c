"""An engine in a worker, on a target's machine."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar, cast

import numpy as np

from sparsebench.cache.staging import stage, stage_sources
from sparsebench.common.channel import Proxy
from sparsebench.common.errors import EngineFailed, InputError, Unavailable
from sparsebench.common.files import load_arrays
from sparsebench.common.frame import Frame
from sparsebench.common.precisions import EXACT, PRECISIONS
from sparsebench.common.requests import Requests, Sizes
from sparsebench.common.specs import ORACLE, EngineSpec, NetworkSpec, WorkerSpec
from sparsebench.config.engine import Engine, load_engine
from sparsebench.config.target import Target, load_target
from sparsebench.targets.builds import ensure_python
from sparsebench.targets.connection import Connection, Ship, connect

Answer = TypeVar("Answer")
Plugin = tuple[str, str]


@dataclass(frozen=True)
class Setup:
    """How an engine is to run."""

    engine: Engine
    target: Target
    precision: str
    threads: int

    def worker_spec(self, backbone: Plugin | None, ship: Ship) -> WorkerSpec:
        engine, plugins = self.engine, [("adapters", ORACLE), self.engine.plugin]
        interpreter = engine.interpreter(ensure_python(engine, self.target))
        code = stage(*plugins, backbone)
        spec = EngineSpec(
            engine.adapter, engine.settings, self.target.device, self.precision, self.threads, engine.as_written
        )
        return WorkerSpec(interpreter, ship(code), spec, engine.extra_timeout_s)


@dataclass(frozen=True)
class OpenWorker:
    connection: Connection
    number: int

    @property
    def ask(self) -> Requests:
        return cast(Requests, Proxy(lambda call: self.connection.station.ask(self.number, call)))

    def load(self, network: NetworkSpec) -> Sizes:
        return self.ask.load(shipped(network, self.connection.ship))

    def loaded_code(self, by_plugins: bool = False) -> dict[str, str]:
        return self.connection.station.loaded_code(self.number, by_plugins)

    def check_layers(self, frame: Frame, precision: str) -> None:
        """Each layer alone, where the whole network's tolerance could hide a fault. Raises EngineFailed on one."""
        if not PRECISIONS[precision].hides_faults:
            return
        with self.connection.scratch() as folder:
            frame.save(folder / "frame.npz")
            self.ask.open_frames([self.connection.ship(folder / "frame.npz")], [], None)
        found = self.ask.check_layers(0)
        if found.layer:
            raise EngineFailed("mismatch", f"layer {found.layer} is the first to diverge. {found.parity.detail}")

    def exchange(self, frame: Frame, request: Callable[[str, str], Answer]) -> tuple[Answer, dict[str, np.ndarray]]:
        """Make a request that reads the frame from one file and writes arrays to another."""
        with self.connection.scratch() as folder:
            sent, received = folder / "frame.npz", folder / "outputs.npz"
            frame.save(sent)
            answer = request(self.connection.ship(sent), self.connection.name(received))
            self.connection.fetch(received)
            return answer, load_arrays(received)


@contextmanager
def open_worker(setup: Setup, backbone: Plugin | None = None, timeout_s: float | None = None) -> Iterator[OpenWorker]:
    """A fresh process, with its engine started."""
    connection = connect(setup.target)
    number = connection.station.open_worker(setup.worker_spec(backbone, connection.ship), timeout_s)
    try:
        yield OpenWorker(connection, number)
    finally:
        connection.tidy(lambda: connection.station.close_worker(number))


def oracle_setup(threads: int | None = None) -> Setup:
    """Always on this machine. Its environment is built if need be."""
    cpu = load_target("cpu").model_copy(update={"ssh": None})
    setup = Setup(load_engine(ORACLE, cpu), cpu, EXACT, threads or len(os.sched_getaffinity(0)))
    try:
        ensure_python(setup.engine, cpu)
    except Unavailable as error:
        raise InputError(f"nothing can be checked without the {ORACLE} engine: {error}") from None
    return setup


def open_oracle(backbone: Plugin | None, threads: int | None = None) -> AbstractContextManager[OpenWorker]:
    return open_worker(oracle_setup(threads), backbone)


def shipped(network: NetworkSpec, ship: Ship) -> NetworkSpec:
    """On this machine a user's model is imported from where it is, so that an error names their own files."""
    if network.weights is None or (weights := ship(Path(network.weights))) == network.weights:
        return network
    model = network.model
    if model is not None:
        copy = ship(stage_sources(model.homes, model.files))
        *folders, directory = (f"{copy}/{number}" for number in range(len(model.homes)))
        model = replace(model, folders=folders, packages=[], directory=directory, files=[])
    return replace(network, weights=weights, model=model)
