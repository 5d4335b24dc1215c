"""What a station is told. A path that is not absolute starts at the station's root."""

from __future__ import annotations

from typing import Any, TypedDict

OWN_PYTHON = "{python}"  # stands for the interpreter that runs the station


class Post(TypedDict):
    """Where a station stands, and the hardware that it must find there."""

    root: str
    target: str
    device: str
    device_name: str | None
    card: str | None


class Interpreter(TypedDict):
    python: str
    launcher: list[str]  # words in front of it; {cache} stands for the station's root
    variables: dict[str, str]
    package: str | None  # a pattern for the distribution that carries the engine's version
    version: str | None  # that it must have


class Launch(TypedDict):
    interpreter: Interpreter
    code: str  # the staged worker side
    engine: dict[str, Any]  # an EngineTask


class Entrant(TypedDict):
    case: dict[str, Any]  # the start of its records.Case: engine, adapter, and the stack or why it is unavailable
    launch: Launch | None


class Schedule(TypedDict):
    looks: list[int]
    error_rate: float
    half_width: float
    budget_s: float
    process_s: float
    timeout_s: float


class Gate(TypedDict):
    min_change: float
    same_within: float


class JobTask(TypedDict):
    key: str  # a hash of all that determines the result, but for the stacks and the host
    label: str
    record: dict[str, Any]  # the fields of its records.Record that are known beforehand
    entrants: list[Entrant]
    network: dict[str, Any]  # a NetworkTask
    frames: list[str]
    references: list[str]
    points: list[list[str]]
    typical_frame: int
    largest_frame: int
    task: dict[str, Any] | None
    positions: list[tuple[float, float] | None]
    rate_hz: float
    sustain_s: float | None
    energy_s: float
    schedule: Schedule
    t_quantiles: list[float]  # Student's t at each look, for which a station has no library
    gate: Gate | None  # of two engines: it takes every metric from every process, and one side's failure settles it
