"""This machine: what it is, whether it is the target, and the lock that keeps timing jobs alone on it."""

from __future__ import annotations

import fcntl
import os
import platform
import re
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Callable, Iterator

from sparsebench.common import system, terminal
from sparsebench.common.errors import InputError
from sparsebench.common.records import Hardware, Host
from sparsebench.common.specs import StationSpec
from sparsebench.station.devices import jetson
from sparsebench.station.devices.sensors import Sensors, is_named
from sparsebench.station.resources import cpu_quota

ROOT = Path("/")
GOVERNOR = Path("/sys/devices/system/cpu/cpufreq/policy0/scaling_governor")
# Not under TMPDIR or the cache: every run on the host, whoever starts it, must find the same file.
LOCK = Path(os.environ.get("SPARSEBENCH_LOCK") or "/tmp/sparsebench.lock")


def find_sensors(spec: StationSpec) -> Sensors:
    if jetson.is_jetson(ROOT) and not (spec.device == "cuda" and jetson.has_card(ROOT)):
        return jetson.Jetson(ROOT)
    if spec.device != "cuda":
        return Sensors()
    from sparsebench.station.devices.nvml import Card

    try:
        return Card(spec.card, spec.device_name)
    except InputError as error:
        ways = "use --target cpu, or reach a GPU by `ssh` in the target's file, --profile slurm or `sparsebench pack`"
        raise InputError(f"target {spec.target} needs an NVIDIA GPU, but {error}; {ways}") from None


def describe(spec: StationSpec, sensors: Sensors) -> Host:
    """Refuses a target that this host is not."""
    found, cpu = sensors.device(), _cpu()
    device = found.name if spec.device == "cuda" else None
    if not is_named(device or cpu, spec.device_name):
        raise InputError(
            f"target {spec.target} is for {spec.device_name}, but {platform.node()} has {device or cpu}; "
            f"use --target {spec.device}"
        )
    return Host(
        name=platform.node(),
        hardware=Hardware(cpu, platform.machine(), os.cpu_count() or 1, device, found.power_mode),
        memory_gb=float(round(system.byte_counts(Path("/proc/meminfo"))["MemTotal"] / 1e9)),
        system=platform.platform(),
        driver=found.driver,
        card=found.uuid,
        device_memory_gb=found.memory_gb,
        power_scope=found.power_scope,
        affinity=sorted(os.sched_getaffinity(0)),
        cpu_quota=cpu_quota(),
        governor=GOVERNOR.read_text().strip() if GOVERNOR.exists() else None,
    )


def _cpu() -> str:
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.M))
    # Virtual machines give one name to several generations.
    generation = ", ".join(f"{key} {fields[key]}" for key in ("cpu family", "model", "CPU part") if key in fields)
    return f"{fields.get('model name', platform.machine())} ({generation})"


@contextmanager
def locked(exclusive: bool, say: Callable[[str], None] = terminal.say) -> Iterator[None]:
    """Timing holds the machine exclusively; all other heavy work shares it. A killed holder releases it."""
    with suppress(FileExistsError):
        LOCK.touch(exist_ok=False)
        LOCK.chmod(0o666)
    mode = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
    with LOCK.open("rb") as file:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another sparsebench run on {platform.node()}")
            fcntl.flock(file, mode)
        yield
