"""A job: one workload in one configuration, on every engine. Each kind of job goes through the same steps."""

from __future__ import annotations

from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar

from sparsebench.cache.digests import digest
from sparsebench.cache.staging import backbone_digest, code_digest, plugin_digest
from sparsebench.common import identity
from sparsebench.common.errors import Unavailable
from sparsebench.common.records import EngineResult, Host, Record, Stack, Stamp
from sparsebench.common.schedule import Schedule, Thresholds
from sparsebench.common.specs import ORACLE
from sparsebench.config.engine import Engine
from sparsebench.config.schema import Strict
from sparsebench.config.target import Target
from sparsebench.config.workload import Workload
from sparsebench.results import store
from sparsebench.results.tiled_records import TiledRecord
from sparsebench.targets.workers import Setup

AnyRecord = Record | TiledRecord
Stacks = list[Stack | Unavailable]
"""In the order of a job's engines."""


class Job(Strict):
    record_type: ClassVar[type[Record] | type[TiledRecord]]

    suite: str
    command: str
    target: Target
    workload: Workload
    weights_digest: str | None
    engines: list[Engine]
    precision: str
    threads: int
    schedule: Schedule = Schedule()
    sweep: tuple[str, float] | None = None
    gate: Thresholds | None = None  # where `compare` judges its two engines

    @abstractmethod
    def subject(self) -> object:
        """What this kind of job asks, beyond the fields above. Where its files lie is no part of it."""

    @abstractmethod
    def outline(self) -> tuple[str, int, int]:
        """Its first input's name, its frames, and the samples in each."""

    def prepare_inputs(self) -> None:
        """Whatever can be made without an engine."""

    def prepare_references(self, threads: int | None = None) -> None:
        """Whatever the oracle can make beforehand."""

    @abstractmethod
    def still_fails(self, record: AnyRecord, stacks: Stacks) -> bool:
        """Whether the record's failures that may have been the machine's doing, if any, would come again."""

    @abstractmethod
    def measure(self, stacks: Stacks, run: str) -> AnyRecord:
        """With the target's machine held."""

    @property
    def label(self) -> str:
        words = [self.workload.name]
        if self.sweep:
            words.append(f"{self.sweep[0]}={self.sweep[1]:g}")
        if self.precision != "fp32":
            words.append(self.precision)
        return " ".join(words)

    @property
    def weights_name(self) -> str | None:
        return Path(self.workload.checkpoint.path).name if self.workload.checkpoint.path else None

    def setup(self, engine: Engine) -> Setup:
        return Setup(engine, self.target, self.precision, self.threads)

    def request(self) -> str:
        """A hash of what was asked, whatever the code and the engines' versions and settings."""
        files: dict[str, Any] = {"input": {"scans", "poses", "positions"}, "checkpoint": {"path"}, "int8": True}
        asked = self.weights_digest, self.precision, self.threads, self.sweep, [one.name for one in self.engines]
        workload = self.workload.model_dump(exclude={**files, "model": True, "sources": True})
        return digest(workload, self.workload.definition, asked, self.subject())

    def key(self) -> str:
        """A hash of all that determines the result, but for the stacks and the host."""
        plugins = [("adapters", ORACLE), *(engine.plugin for engine in self.engines)]
        code = code_digest(), backbone_digest(self.workload.plugin), [plugin_digest(*plugin) for plugin in plugins]
        target = self.target.model_dump(exclude={"ssh", "card"})  # how the machine is reached changes nothing
        model = self.workload.model_spec()  # its code is in the stacks, under the names of these folders
        return digest(self.request(), code, model, target, self.engines, self.schedule, self.gate)

    def folder(self) -> Path:
        return store.folder(self.target.name, self.workload.name)

    def records(self) -> list[AnyRecord]:
        """Of this kind, target and workload, oldest first."""
        return store.load_kind(self.record_type, self.folder())

    def stamp(self, cases: list[EngineResult], host: Host) -> Stamp:
        return identity.stamp(self.request(), self.key(), cases, host, (record.created for record in self.records()))
