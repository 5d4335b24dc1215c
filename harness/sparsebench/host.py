"""This machine: what it is, whether it is the target, and the lock that keeps timing jobs alone on it."""

from __future__ import annotations

import fcntl
import functools
import os
import platform
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from sparsebench import terminal
from sparsebench.common.errors import InputError
from sparsebench.config.target import Target
from sparsebench.records import Hardware, Host

# Not under TMPDIR or the cache: every run on the host, whoever starts it, must find the same file.
LOCK = Path(os.environ.get("SPARSEBENCH_LOCK") or "/tmp/sparsebench.lock")


def describe(target: Target) -> Host:
    """Refuses a target that this host is not."""
    device, driver = _gpu() if target.device == "cuda" else (None, None)
    if target.device == "cuda" and device is None:
        raise InputError(f"target {target.name} needs an NVIDIA GPU, and this host shows none; use --target cpu")
    hardware = Hardware(cpu=_cpu(), architecture=platform.machine(), cores=os.cpu_count() or 1, device=device)
    if target.device_name and target.device_name.lower() not in (device or hardware.cpu).lower():
        raise InputError(
            f"target {target.name} is for {target.device_name}, but this host has {device or hardware.cpu}; "
            f"use --target {target.device}"
        )
    memory_gb = round(psutil.virtual_memory().total / 1e9)
    return Host(
        name=platform.node(),
        hardware=hardware,
        memory_gb=memory_gb,
        system=platform.platform(),
        driver=driver,
    )


@functools.cache
def _cpu() -> str:
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.M))
    # Virtual machines give one name to several generations.
    generation = ", ".join(f"{key} {fields[key]}" for key in ("cpu family", "model", "CPU part") if key in fields)
    return f"{fields.get('model name', platform.machine())} ({generation})"


@functools.cache
def _gpu() -> tuple[str | None, str | None]:
    """The name of the device that CUDA will call 0, and the driver's version."""
    jetson = Path("/etc/nv_tegra_release")
    if jetson.exists():
        return Path("/proc/device-tree/model").read_text().rstrip("\0"), jetson.read_text().split(", GCID")[0].lstrip(
            "# "
        )
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    query = ["nvidia-smi", f"--id={first}", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError, ValueError):
        name, driver = subprocess.run(query, capture_output=True, text=True, check=True, timeout=30).stdout.split(",")
        return name.strip(), driver.strip()
    return None, None


@contextmanager
def machine(exclusive: bool) -> Iterator[None]:
    """Timing holds the machine exclusively; all other heavy work shares it. A killed holder releases it."""
    with suppress(FileExistsError):
        LOCK.touch(exist_ok=False)
        LOCK.chmod(0o666)
    mode = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
    with LOCK.open("rb") as file:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            terminal.say("waiting for another sparsebench run on this machine")
            fcntl.flock(file, mode)
        yield
