"""The result format. A record is one job: every engine on one workload, measured together.

What was not measured is None, never zero. docs/results.md describes each field.
"""

from __future__ import annotations

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from sparsebench.common.stored import BUSY_PERCENT, is_contended

# 1: the first release.
# 2: adds optional fields, so a record of format 1 opens as it is.
FORMAT_VERSION = 2

Status = Literal["ok", "mismatch", "unsupported", "unavailable", "out_of_memory", "timeout", "crashed"]


class Part(BaseModel):
    model_config = ConfigDict(protected_namespaces=(), allow_inf_nan=False)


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


class Stack(Part):
    engine_version: str | None = None
    engine_build: str | None = None  # changes when the same version is installed from other files
    python: str
    torch: str | None = None
    cuda: str | None = None
    packages: dict[str, str]
    variables: dict[str, str] = Field(default_factory=dict)  # that steer kernels and allocators in a timing process
    code: dict[str, str] = Field(default_factory=dict)  # a hash of each package, module and library that it loaded


class FrameFacts(Part):
    samples: list[str]
    points: int
    outside: int  # points beyond the range
    voxels: int
    capped: int  # voxels beyond the workload's cap


class StrideFacts(Part):
    stride: int
    voxels: int
    mean_neighbours: float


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


class LayerFacts(Part):
    name: str
    kind: str
    in_channels: int
    out_channels: int
    sites: int
    pairs: int

    @property
    def flops(self) -> int:
        return 2 * self.pairs * self.in_channels * self.out_channels


class Energy(Part):
    """Passes without a pause, all of them checked."""

    seconds: float
    passes: int
    power_w: float

    @property
    def frame_mj(self) -> float:
        return 1e3 * self.power_w * self.seconds / self.passes


class Process(Part):
    """One fresh process of one engine. The i-th processes of a record's cases took turns with each other."""

    first_call_ms: float
    tuning_ms: float | None = None
    warm_up_ms: list[float]
    latency_ms: list[float] = Field(default_factory=list)  # pass j ran frame j modulo the number of frames
    kernel_map_ms: list[float] = Field(default_factory=list)
    map_ms_by_layer: dict[str, float] = Field(default_factory=dict)
    layer_ms: dict[str, float] = Field(default_factory=dict)
    part_ms: dict[str, float] = Field(default_factory=dict)  # of a whole model, in order
    energy: Energy | None = None


class Memory(Part):
    peak_mb: float  # of a pass, above the loaded model
    weights_mb: float
    process_mb: float
    growth_mb_per_frame: float | None = None
    growth_frames: int | None = None
    torch_peak_mb: float | None = None  # the part of peak_mb that torch's allocator saw
    device_mb: float | None = None  # all that the process takes of the card, or of a Jetson's one pool


class Telemetry(Part):
    readings: int
    clock_mhz: float | None = None  # the GPU's median
    lowest_clock_mhz: float | None = None
    temperature_c: float | None = None  # the highest
    throttled: list[str] = Field(default_factory=list)  # the reasons seen
    other_processes: int | None = None  # the most on the card
    other_load_percent: float | None = None  # the GPU's highest load while we were idle

    @property
    def contended(self) -> bool:
        return bool(self.other_processes) or (self.other_load_percent or 0) > BUSY_PERCENT


class ParityFacts(Part):
    passes: int
    rel_l2: float | None  # the largest of any pass
    worst_row: float | None
    rel_l2_limit: float
    worst_row_limit: float
    gradient: float | None = None  # of a training step: the largest relative L2 error of any parameter's
    gradient_limit: float | None = None


class Diagnosis(Part):
    layer: str | None = None  # None: no single layer is past the tolerance
    fault: Literal["sites", "values", "non-finite"] | None = None
    detail: str = ""
    unstable: bool | None = None  # the engine differs from itself between passes
    self_rel_l2: float | None = None


class Sustained(Part):
    rate_hz: float
    samples_ms: list[float]  # from points to outputs

    @property
    def missed_deadlines(self) -> int:
        return sum(sample > 1e3 / self.rate_hz for sample in self.samples_ms)


class Case(Part):
    engine: str
    adapter: str
    own: bool = False  # this project's own engine
    status: Status = "ok"
    reason: str = ""
    stack: Stack | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    composed: list[str] = Field(default_factory=list)
    fused: list[str] = Field(default_factory=list)
    processes: list[Process] = Field(default_factory=list)
    kernel_maps: int | None = None
    memory: Memory | None = None
    parity: ParityFacts | None = None
    self_rel_l2: float | None = None  # between two of its own passes over one frame
    layer_rel_l2: float | None = None  # of a training step: the largest of any sparse convolution alone, either way
    diagnosis: Diagnosis | None = None
    task: dict[str, float] = Field(default_factory=dict)
    sustained: Sustained | None = None
    dense_gflops: float | None = None
    telemetry: Telemetry | None = None
    waiting_share: float | None = None  # of the median timed pass, the part spent waiting for a core
    failed_probes: dict[str, str] = Field(default_factory=dict)  # why each figure is missing

    @property
    def contended(self) -> bool:
        return is_contended(self.model_dump(include={"status", "telemetry", "waiting_share"}))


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


class Sampling(Part):
    looks: list[int]
    error_rate: float
    stopped_by: Literal["settled", "budget", "last look", "no engine left"]
    interleaved: bool  # False: the engines did not fit in memory together, so whole processes took turns
    seconds: float


class PublishedFacts(Part):
    source: str
    speeds: dict[str, dict[str, float]]  # device -> engine -> relative speed


class Record(Part):
    format_version: int = FORMAT_VERSION
    id: str
    identity: str  # a hash of all that determines the result
    request: str | None = None  # a hash of what was asked, whatever the code and the versions; not in format 1
    run: str  # shared by the records of one command
    created: datetime
    sparsebench_version: str
    code: str
    command: str
    suite: str
    target: str
    host: Host
    workload: WorkloadFacts
    input: InputFacts
    precision: str
    threads: int
    batch: int
    sweep: tuple[str, float] | None = None
    published: PublishedFacts | None = None
    voxelise_ms: list[float]
    layers: list[LayerFacts]  # on the typical frame
    sampling: Sampling
    cases: list[Case]
