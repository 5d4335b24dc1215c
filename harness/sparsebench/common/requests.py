"""What can be asked of a worker, and what it answers. worker/process/session.py implements it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, Protocol

from sparsebench.common.calibration import Calibration
from sparsebench.common.graph import Graph
from sparsebench.common.parity import Parity, Tolerance
from sparsebench.common.profiles import HostLimits, Span
from sparsebench.common.records import Diagnosis, Int8Cost, LayerFacts, Memory, Process
from sparsebench.common.specs import EngineSpec, NetworkSpec, Task


@dataclass(frozen=True)
class Versions:
    torch: str
    cuda: str | None


@dataclass(frozen=True)
class Sizes:
    parameters: int
    encoder_parameters: int


@dataclass(frozen=True)
class WarmedUp:
    process: Process  # without passes yet
    settings: dict[str, Any]
    composed: list[str]
    fused: list[str]
    dense_layers: list[str]


@dataclass(frozen=True)
class CheckedPass:
    frame: int
    parity: Parity
    ms: float = 0.0
    waited_ms: float | None = None  # for a core


@dataclass(frozen=True)
class MemoryProbe:
    memory: Memory
    tuning_ms: float | None  # its process is an engine's first, so it is the one that pays for tuning


@dataclass(frozen=True)
class Window:
    seconds: float
    passes: int


@dataclass(frozen=True)
class KernelMaps:
    count: int
    ms_by_layer: dict[str, float]


@dataclass(frozen=True)
class Repeat:
    checked: CheckedPass
    self_rel_l2: float | None  # against the engine's own last pass over that frame


@dataclass(frozen=True)
class LayerCheck:
    layer: str | None  # the first that is wrong
    parity: Parity  # its fault, or else the largest errors
    gain: float | None = None  # how far that layer's is from 1, or else the farthest


@dataclass(frozen=True)
class Verified:
    """In int8, of the passes whose layers were all checked: one over each frame."""

    layers: LayerCheck
    cost: Int8Cost
    limits: Tolerance  # that the other passes are held to


@dataclass(frozen=True)
class TilePass:
    ms: float
    stride: int  # of the network's coarsest level
    worker_mb: float  # the process's peak so far
    device_mb: float | None


@dataclass(frozen=True)
class Conformance:
    case: str
    verdict: Literal["exact", "refused", "wrong", "remembers", "crashed"]
    detail: str = ""
    rel_l2: float | None = None  # of an exact case


class Requests(Protocol):
    """A `frame` that is a number is one of those that `open_frames` took. Other names are paths of .npz files."""

    def start(self, engine: EngineSpec, network: NetworkSpec | None) -> Versions: ...
    def load(self, network: NetworkSpec) -> Sizes: ...
    def imports(self, by_plugins: bool = False) -> list[str]: ...
    def pin(self, core: int) -> None: ...

    # Timed passes, each checked against its reference.
    def open_frames(
        self, frames: list[str], references: list[str], task: Task | None, verified_folder: str | None = None
    ) -> None: ...
    def warm_up(self, tuning_folder: str) -> WarmedUp: ...
    def visit_frames(self) -> list[CheckedPass]: ...
    def timed_pass(self, frame: int) -> CheckedPass: ...
    def sustain(self, points: list[list[str]], rate_hz: float, seconds: float) -> list[CheckedPass]: ...
    def prepare_burst(self, seconds: float) -> None: ...
    def burst(self) -> Window: ...
    def check_burst(self) -> list[CheckedPass]: ...

    # Probes.
    def measure_memory(self, frame: int, budget_s: float, insist: bool, tuning_folder: str) -> MemoryProbe: ...
    def kernel_maps(self, frame: int) -> KernelMaps | None: ...
    def layer_times(self, frame: int) -> dict[str, float]: ...
    def part_times(self, frame: int) -> dict[str, float]: ...
    def dense_gflops(self) -> float: ...
    def host_limits(self) -> HostLimits: ...
    def profiled_pass(self, frame: int) -> tuple[CheckedPass, list[Span]]: ...
    def traced_pass(self, frame: int, output: str) -> CheckedPass: ...
    def task_scores(self, positions: list[tuple[float, float]] | None) -> dict[str, float]: ...

    # Checks.
    def repeat(self) -> Repeat: ...
    def run_decoys(self, frame: int) -> None: ...
    def find_remembering(self, frame: int, latency_ms: float, maps: bool) -> str | None: ...
    def check_layers(self, frame: int) -> LayerCheck: ...
    def verify(self, frame: int) -> CheckedPass: ...
    def verified(self) -> Verified: ...
    def explain(self, frame: int) -> Diagnosis: ...
    def conformance_cases(self) -> list[str]: ...
    def conform(self, case: str, seed: int) -> Conformance: ...

    # From files to files.
    def infer(self, frame: str, output: str) -> None: ...
    def answer(self, frame: str, output: str, task: Task, twice: bool) -> tuple[float, str | None]: ...
    def segment(self, frame: str, name: str, output: str) -> TilePass: ...
    def reference_outputs(self, frame: str, output: str) -> list[LayerFacts]: ...
    def trace_graph(self, network: NetworkSpec, frame: str, output: str) -> Graph: ...
    def calibrate(
        self, network: NetworkSpec, frames: list[str], keep_wide: list[str], wide_ends: bool
    ) -> Calibration: ...
    def convert_checkpoint(
        self, network: NetworkSpec, source: str | None, output: str, prefix: str | None, layout: str | None
    ) -> str | None:
        """For a user's own model there need be no `source`, and it returns the engine that the model imports."""
