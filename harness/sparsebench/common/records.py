"""The result format. A record is one job: every engine on one workload, measured together.

What was not measured is None, never zero. docs/reference.md describes the format.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any, ClassVar, Literal

from sparsebench.common.parity import Fault, Parity, Tolerance, worst

FORMAT_VERSION = 2
BUSY_PERCENT = 10  # a GPU that is busier than this without us has another user
MOST_WAITING = 0.25  # of the median pass, spent waiting for a core

Status = Literal["ok", "mismatch", "unsupported", "unavailable", "out_of_memory", "timeout", "crashed"]
StoppedBy = Literal["settled", "budget", "last look", "no engine left"]


@dataclass
class Part:
    """A station builds these without pydantic, and the driver reads them with it."""

    __pydantic_config__: ClassVar = {"allow_inf_nan": False}

    def to_json(self) -> bytes:
        """One line. A file's name need not be UTF-8, but this must be."""
        text = json.dumps(
            asdict(self), ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=datetime.isoformat
        )
        return text.encode(errors="replace") + b"\n"


@dataclass
class Hardware(Part):
    """What must be equal for two hosts' timings to be comparable."""

    cpu: str
    architecture: str
    cores: int
    device: str | None = None  # the GPU, on a CUDA target
    power_mode: str | None = None  # a Jetson's, or a card's power limit

    @property
    def name(self) -> str:
        return self.device or self.cpu


@dataclass
class Host(Part):
    name: str
    hardware: Hardware
    memory_gb: float
    system: str
    driver: str | None = None
    card: str | None = None  # its UUID
    device_memory_gb: float | None = None  # None where the GPU shares the host's
    power_scope: str | None = None  # what the power sensor covers
    affinity: list[int] | None = None  # the cores that it may use
    cpu_quota: float | None = None  # a container's, in cores
    governor: str | None = None  # of the CPU's frequency


@dataclass
class Stack(Part):
    python: str
    packages: dict[str, str]
    engine_version: str | None = None
    engine_build: str | None = None  # changes when the same version is installed from other files
    torch: str | None = None
    cuda: str | None = None
    variables: dict[str, str] = field(default_factory=dict)  # that steer kernels and allocators in a timing process
    code: dict[str, str] = field(default_factory=dict)  # a hash of each package, module and library that it loaded


@dataclass
class FrameFacts(Part):
    samples: list[str]
    points: int
    outside: int  # points beyond the range
    voxels: int
    capped: int  # voxels beyond the workload's cap


@dataclass
class StrideFacts(Part):
    stride: int
    voxels: int
    mean_neighbours: float


@dataclass
class InputFacts(Part):
    digest: str  # of the voxels themselves
    simulated: bool
    frames: list[FrameFacts]
    notes: list[str]
    sparsity: list[StrideFacts]  # of the first sample
    top_down: list[tuple[int, int]]  # x and y cells of some of its sites; of a user's scan only with --keep-sites

    @property
    def typical_frame(self) -> int:
        """The frame of median size, on which kernel maps and layers are timed."""
        return sorted(range(len(self.frames)), key=lambda i: self.frames[i].voxels)[len(self.frames) // 2]

    @property
    def largest_frame(self) -> int:
        return max(range(len(self.frames)), key=lambda i: self.frames[i].voxels)


@dataclass
class LayerFacts(Part):
    name: str
    kind: str
    in_channels: int
    out_channels: int
    sites: int
    pairs: int
    values: int | None = field(default=None, compare=False)  # in its input, its weights and its output

    @property
    def flops(self) -> int:
        return 2 * self.pairs * self.in_channels * self.out_channels


@dataclass
class Energy(Part):
    """Passes without a pause, all of them checked."""

    seconds: float
    passes: int
    power_w: float

    @property
    def frame_mj(self) -> float:
        return 1e3 * self.power_w * self.seconds / self.passes


@dataclass
class Process(Part):
    """One fresh process of one engine. The i-th processes of a record's cases took turns with each other."""

    first_call_ms: float
    warm_up_ms: list[float]
    tuning_ms: float | None = None
    latency_ms: list[float] = field(default_factory=list)  # pass j ran frame j modulo the number of frames
    kernel_map_ms: list[float] = field(default_factory=list)
    map_ms_by_layer: dict[str, float] = field(default_factory=dict)
    layer_ms: dict[str, float] = field(default_factory=dict)
    part_ms: dict[str, float] = field(default_factory=dict)  # of a whole model, in order
    energy: Energy | None = None


@dataclass
class Memory(Part):
    peak_mb: float  # of a pass, above the loaded model
    weights_mb: float
    process_mb: float
    growth_mb_per_frame: float | None = None
    growth_frames: int | None = None
    torch_peak_mb: float | None = None  # the part of peak_mb that torch's allocator saw
    device_mb: float | None = None  # all that the process takes of the card, or of a Jetson's one pool


@dataclass
class Telemetry(Part):
    readings: int
    clock_mhz: float | None = None  # the GPU's median
    lowest_clock_mhz: float | None = None
    temperature_c: float | None = None  # the highest
    throttled: list[str] = field(default_factory=list)  # the reasons seen
    other_processes: int | None = None  # the most on the card
    other_load_percent: float | None = None  # the GPU's highest load while we were idle

    @property
    def contended(self) -> bool:
        return bool(self.other_processes) or (self.other_load_percent or 0) > BUSY_PERCENT


@dataclass
class ParityFacts(Part):
    passes: int
    rel_l2: float | None  # the largest of any pass
    worst_row: float | None
    rel_l2_limit: float
    worst_row_limit: float
    gradient: float | None = None  # of a training step: the largest relative L2 error of any parameter's
    gradient_limit: float | None = None

    @classmethod
    def of(cls, checks: list[Parity], limits: Tolerance) -> ParityFacts:
        found = worst(checks)
        errors = found.rel_l2, found.worst_row
        return cls(len(checks), *errors, limits.rel_l2, limits.worst_row, found.gradient, limits.gradient)


@dataclass
class Int8Cost(Part):
    """How far a correct int8 engine's outputs are from float64's, on the worst frame."""

    rel_l2: float
    worst_row: float
    repeatable: bool  # False: its wide arithmetic varies, so passes were held only to a multiple of these errors


@dataclass
class Int8Facts(Part):
    calibration: str  # the frames that it was calibrated on, in words
    digest: str  # of the scales
    layers: list[str]  # the convolutions in int8
    wide: dict[str, str]  # the others, and why


@dataclass
class Diagnosis(Part):
    layer: str | None = None  # None: no single layer is past the tolerance
    fault: Fault | None = None
    detail: str = ""
    unstable: bool | None = None  # the engine differs from itself between passes
    self_rel_l2: float | None = None


@dataclass
class Sustained(Part):
    rate_hz: float
    samples_ms: list[float]  # from points to outputs

    @property
    def missed_deadlines(self) -> int:
        return sum(sample > 1e3 / self.rate_hz for sample in self.samples_ms)


@dataclass
class EngineResult(Part):
    """What every kind of job says of an engine."""

    engine: str
    adapter: str = ""  # missing in a tiled record of format 1, as are the settings
    own: bool = False  # this project's own engine
    as_written: bool = False  # a user's model on its real engine, with nothing of ours in between
    status: Status = "ok"
    reason: str = ""
    stack: Stack | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    parity: ParityFacts | None = None

    @property
    def contended(self) -> bool:
        """Whether it passed, but a neighbour may have slowed it."""
        return False


@dataclass
class Case(EngineResult):
    composed: list[str] = field(default_factory=list)
    fused: list[str] = field(default_factory=list)
    dense_layers: list[str] = field(default_factory=list)  # that the engine computed, in place of torch
    processes: list[Process] = field(default_factory=list)
    tuning_ms: float | None = None  # in its first process; later ones may only load the choices
    kernel_maps: int | None = None
    memory: Memory | None = None
    self_rel_l2: float | None = None  # between two of its own passes over one frame
    layer_rel_l2: float | None = None  # the largest of any layer alone; in a training step, either way
    layer_gain: float | None = None  # the farthest that any layer's fitted gain is from 1
    diagnosis: Diagnosis | None = None
    int8: Int8Cost | None = None
    task: dict[str, float] = field(default_factory=dict)
    sustained: Sustained | None = None
    dense_gflops: float | None = None
    telemetry: Telemetry | None = None
    waiting_share: float | None = None  # of the median timed pass, the part spent waiting for a core
    failed_probes: dict[str, str] = field(default_factory=dict)  # why each figure is missing

    @property
    def contended(self) -> bool:
        on_gpu = self.telemetry is not None and self.telemetry.contended
        return self.status == "ok" and (on_gpu or (self.waiting_share or 0) > MOST_WAITING)


@dataclass
class WorkloadFacts(Part):
    name: str
    title: str
    backbone: str
    network: dict[str, Any]
    voxels: dict[str, Any]
    parameters: int
    encoder_parameters: int
    weights: str | None  # the checkpoint's file name; None for seeded, untrained weights
    weights_digest: str | None
    reduced: bool  # the suite shrank the simulated frames
    training: bool = False  # a pass is a training step; the name then ends in -training
    code: str | None = None  # a hash of the network's code; None in format 1
    int8: Int8Facts | None = None


@dataclass
class Sampling(Part):
    looks: list[int]
    error_rate: float
    stopped_by: StoppedBy
    interleaved: bool  # False: the engines did not fit in memory together, so whole processes took turns
    seconds: float


@dataclass
class Published(Part):
    """Speeds that someone else measured, on other data and another machine."""

    source: str
    speeds: dict[str, dict[str, float]]  # device -> engine -> relative speed


@dataclass
class JobFacts(Part):
    """What the driver knows beforehand."""

    run: str  # shared by the records of one command
    sparsebench_version: str
    code: str
    command: str
    suite: str
    target: str
    workload: WorkloadFacts
    input: InputFacts
    precision: str
    threads: int
    batch: int
    sweep: tuple[str, float] | None
    published: Published | None
    layers: list[LayerFacts]  # on the typical frame


@dataclass
class Measured(Part):
    """What a station finds."""

    host: Host
    voxelise_ms: list[float]
    sampling: Sampling
    cases: list[Case]


@dataclass
class Stamp(Part):
    """What a record of any kind gets when it is stored."""

    id: str
    created: datetime
    identity: str  # a hash of all that determines the result
    request: str | None = None  # a hash of what was asked, whatever the code and the versions; not in format 1
    format_version: int = FORMAT_VERSION


@dataclass
class Record(Stamp, Measured, JobFacts):
    pass
