"""What a machine's sensors say. We only read them, and a missing sensor is a missing value."""

from __future__ import annotations

import re
import statistics
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Iterator

from sparsebench.common.records import Telemetry

PERIOD_S = 0.05


@dataclass(frozen=True)
class Device:
    name: str | None = None
    uuid: str | None = None
    driver: str | None = None
    power_mode: str | None = None
    memory_gb: float | None = None
    power_scope: str | None = None  # what its power sensor covers; None without one
    power_problem: str | None = None  # why a sensor that it has cannot be read, and what to do
    exclusive: bool = False  # it admits one process at a time


@dataclass(frozen=True)
class Reading:
    power_w: float | None = None
    energy_j: float | None = None  # a counter
    clock_mhz: float | None = None
    temperature_c: float | None = None
    throttled: tuple[str, ...] = ()
    time_s: float = field(default_factory=time.monotonic, compare=False)


@dataclass(frozen=True)
class Rivals:
    """Other users of the device."""

    processes: int | None = None
    load_percent: float | None = None


def is_named(device: str, wanted: str | None) -> bool:
    """By whole words: an RTX A1000 is no A100."""
    return not wanted or re.search(rf"(?<![a-z0-9]){re.escape(wanted)}(?![a-z0-9])", device, re.I) is not None


class Sensors:
    """A machine that has none."""

    lag_s = 0.25  # until the power sensor shows a new load alone

    def device(self) -> Device:
        return Device()

    def read(self) -> Reading | None:
        return None

    def rivals(self) -> Rivals:
        """Call it while no worker of ours is alive."""
        return Rivals()

    def memory_mb(self) -> tuple[float, float] | None:
        """Of the memory that the GPU draws on, what is used and what is free."""
        return None


class SensorLog:
    """The readings taken while one engine had the machine."""

    def __init__(self, sensors: Sensors) -> None:
        self.sensors = sensors
        self.readings: list[Reading] = []
        self.rivals: list[Rivals] = []

    def glance(self) -> None:
        """Between passes, since a query can stall a running one."""
        if not self.readings or time.monotonic() - self.readings[-1].time_s > PERIOD_S:
            self.readings += filter(None, [self.sensors.read()])

    @contextmanager
    def watching(self) -> Iterator[list[Reading]]:
        seen: list[Reading] = []
        done = threading.Event()

        def watch() -> None:
            while reading := not done.wait(PERIOD_S) and self.sensors.read():
                seen.append(reading)

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield seen
        finally:
            done.set()
            watcher.join()
            self.readings += seen

    def summary(self) -> Telemetry | None:
        if not self.readings:
            return None
        clocks = _known(self.readings, "clock_mhz")
        return Telemetry(
            readings=len(self.readings),
            clock_mhz=statistics.median(clocks) if clocks else None,
            lowest_clock_mhz=min(clocks, default=None),
            temperature_c=max(_known(self.readings, "temperature_c"), default=None),
            throttled=sorted({reason for reading in self.readings for reason in reading.throttled}),
            other_processes=max(_known(self.rivals, "processes"), default=None),
            other_load_percent=max(_known(self.rivals, "load_percent"), default=None),
        )


def _known(items: list[Any], name: str) -> list[Any]:
    return [getattr(item, name) for item in items if getattr(item, name) is not None]


def mean_power_w(readings: list[Reading], lag_s: float) -> float | None:
    """Under a steady load. An energy counter moves in steps, so it is read from its first step to its last."""
    settled = [reading for reading in readings if reading.time_s - readings[0].time_s >= lag_s]
    counts = [(reading.time_s, reading.energy_j) for reading in settled if reading.energy_j is not None]
    steps = [after for before, after in zip(counts, counts[1:]) if after[1] > before[1]]
    if len(steps) > 1:
        return (steps[-1][1] - steps[0][1]) / (steps[-1][0] - steps[0][0])
    powers = _known(settled, "power_w")
    return statistics.fmean(powers) if len(powers) > 1 and any(powers) else None


def describe_readings(sensors: Sensors) -> str | None:
    """For a person; None on a machine without sensors."""
    reading, device = sensors.read(), sensors.device()
    if reading is None:
        return None
    rivals = sensors.rivals()
    values = {
        f"W for {device.power_scope}": reading.power_w,
        "MHz": reading.clock_mhz,
        "degrees C": reading.temperature_c,
        "other processes": rivals.processes,
        "% load": rivals.load_percent,
    }
    facts = [f"{value:.4g} {unit}" for unit, value in values.items() if value is not None]
    facts += [f"throttled by {reason}" for reason in reading.throttled]
    if not device.power_scope:
        facts.append(device.power_problem or "no power sensor, so no energy")
    return ", ".join(facts)
