"""What a station and its workers are told. A path that is not absolute starts at the station's root."""

from __future__ import annotations

import os
import shutil
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Iterable, Literal

from sparsebench.common.calibration import Calibration
from sparsebench.common.records import Case, JobFacts
from sparsebench.common.schedule import Schedule, Thresholds
from sparsebench.common.voxels import VoxelSpec

ORACLE = "reference"
PLUGIN_PACKAGE = "_sparsebench_plugins"
OWN_PYTHON = "{python}"  # stands for the interpreter that runs the station


@dataclass(frozen=True)
class EngineSpec:
    adapter: str
    settings: dict[str, Any] = field(default_factory=dict)
    device: str = "cpu"
    precision: str = "fp32"
    threads: int = 1
    as_written: bool = False  # a user's model runs on its real engine, and the adapter only starts that


@dataclass(frozen=True)
class ModelSpec:
    """A user's own network: `name` in `module`, which is imported from `folders`."""

    module: str
    name: str
    folders: list[str]
    written_for: str | None = None  # NAME@VERSION of its engine, where the user has said
    packages: list[str] = field(default_factory=list)  # its requirements' folder, which comes last on the path
    directory: str | None = None  # the user's working directory, in which it is built
    files: list[str] = field(default_factory=list)  # the packages, modules and data in its `homes` that it has read

    @property
    def homes(self) -> list[str]:
        return [*self.folders, self.directory or os.curdir]


@dataclass(frozen=True)
class NetworkSpec:
    backbone: str  # FILE:CLASS in workloads/, or what `model` is called
    options: dict[str, Any]
    voxels: VoxelSpec
    weights: str | None = None  # arrays in our own layout; None for seeded weights
    from_points: bool = True  # False skips the backbone's point encoder
    training: bool = False  # a pass is a training step
    model: ModelSpec | None = None
    int8: Calibration | None = None  # needed in int8, and ignored in any other precision


@dataclass(frozen=True)
class Task:
    """What a network is for, and which of its outputs decides that."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    kind: Literal["segmentation", "retrieval", "detection", "classification"]
    output: str

    def among(self, names: Iterable[str]) -> Task:
        """For a network with these outputs or arrays. One that returns a bare tensor can only mean that one."""
        return replace(self, output="out") if {name.partition(".")[0] for name in names} == {"out"} else self


@dataclass(frozen=True)
class StationSpec:
    """Where a station keeps its files, and the hardware that it must find."""

    root: str
    target: str
    device: str
    device_name: str | None = None
    card: str | None = None


@dataclass(frozen=True)
class Interpreter:
    python: str
    launcher: list[str] = field(default_factory=list)  # words in front of it; {cache} stands for the station's root
    variables: dict[str, str] = field(default_factory=dict)
    package: str | None = None  # a pattern for the distribution that carries the engine's version
    version: str | None = None  # that it must have; without a `package`, simply the engine's


@dataclass(frozen=True)
class WorkerSpec:
    interpreter: Interpreter
    code: str  # the staged worker side
    engine: EngineSpec
    extra_timeout_s: float = 0


@dataclass(frozen=True)
class EngineEntry:
    """One engine of a job."""

    case: Case  # so far, its names, and its stack or why it is unavailable
    worker: WorkerSpec | None


@dataclass(frozen=True)
class JobSpec:
    label: str
    facts: JobFacts
    engines: list[EngineEntry]
    network: NetworkSpec
    frames: list[str]
    references: list[str]
    points: list[list[str]]  # of each frame's samples
    task: Task | None
    positions: list[tuple[float, float]] | None
    rate_hz: float
    sustain_s: float | None
    energy_s: float
    schedule: Schedule
    t_quantiles: list[float]  # Student's t at each look, for which a station has no library
    gate: Thresholds | None  # of two engines: every process gives every metric, and one side's failure settles it


@dataclass(frozen=True)
class PackedJob:
    spec: JobSpec
    request: str
    key: str
    folder: str  # of its records


def locate(typed: str) -> str:
    """An interpreter of this machine, from its name, its path or its environment's folder."""
    path = Path(os.path.expandvars(sys.executable if typed == OWN_PYTHON else typed)).expanduser()
    if path.is_dir():
        path = path / "bin" / "python"
    # Not resolved: following a virtual environment's link would leave that environment.
    return str(Path(shutil.which(str(path)) or path).absolute())
