"""A Jetson Orin, through sysfs: NVML is absent from JetPack 5 and nearly empty in 6."""

from __future__ import annotations

import re
import time
from pathlib import Path

from sparsebench.common import system
from sparsebench.station.devices.sensors import Device, Reading, Rivals, Sensors, is_named

# The rails that add up to the module: of NX and Nano, then of AGX. Every other rail is a part of one of these.
TOTALS = (("VDD_IN",), ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"))
OFFLINE_C = -256
LOAD_SAMPLES, LOAD_PERIOD_S = 4, 0.05


def _text(path: Path | None) -> str:
    try:
        return path.read_bytes().decode(errors="replace").strip("\0\n ") if path else ""
    except (OSError, AttributeError):  # a sleeping sensor fails, or reads as None
        return ""


def _number(path: Path | None, per: float = 1) -> float | None:
    text = _text(path)
    return int(text) / per if re.fullmatch(r"-?\d+", text) else None


def is_jetson(root: Path) -> bool:
    return (root / "etc/nv_tegra_release").exists() or "nvidia,tegra" in _text(root / "proc/device-tree/compatible")


def _name(root: Path) -> str:
    """The model is the carrier board's, which takes several modules and may be anyone's. So the module is named too."""
    model, parts = (_text(root / "proc/device-tree" / name) for name in ("model", "compatible"))
    module = re.search(r"p(3701|3767)-\d{4}", parts)
    facts = ["Orin"] * ("nvidia,tegra23" in parts and not is_named(model, "Orin")) + ([module[0]] if module else [])
    return (model or "Jetson") + f" ({', '.join(facts)})" * bool(facts)


class Jetson(Sensors):
    def __init__(self, root: Path) -> None:
        self.root = root
        labels = {_text(path): path for path in root.glob("sys/bus/i2c/drivers/ina3221/*/hwmon/hwmon*/in[123]_label")}
        self._rails = {name: labels[name] for name in next((one for one in TOTALS if set(one) <= set(labels)), ())}
        gpus = [path for name in ("gpu", "ga10b") for path in root.glob(f"sys/class/devfreq/*.{name}")]
        self._gpu = gpus[0] if gpus else root / "sys/class/devfreq/gpu"
        self._zones = self._kinds("thermal/thermal_zone*/type", r"(gpu|cpu|tj)-therm", "temp")
        self._caps = self._kinds("thermal/cooling_device*/type", r"cpufreq|devfreq.*(gpu|ga10b)", "cur_state")
        self._alarms = self._kinds("hwmon/hwmon*/name", "soctherm_oc", "oc?_event_cnt")
        self._over_currents = 0.0
        self.read()

    def _kinds(self, names: str, kind: str, wanted: str) -> list[Path]:
        matching = [path for path in self.root.glob(f"sys/class/{names}") if re.search(kind, _text(path), re.I)]
        return [found for path in matching for found in path.parent.glob(wanted)]

    def device(self) -> Device:
        release = re.match(r"# (R\d+) .*?REVISION: ([\d.]+)", _text(self.root / "etc/nv_tegra_release"))
        return Device(
            name=_name(self.root),
            driver=f"L4T {release[1]}.{release[2]}" if release else None,
            power_mode=self._power_mode(),
            power_scope=None if self._power_w() is None else f"the module ({' + '.join(self._rails)})",
        )

    def _power_mode(self) -> str | None:
        """By name, since the numbers differ between modules."""
        status = re.search(r"pmode:(\d+)", _text(self.root / "var/lib/nvpmodel/status"))
        modes = _text(self.root / "etc/nvpmodel.conf")
        names = dict(re.findall(r"^<\s*POWER_MODEL\s+ID=(\d+)\s+NAME=(\S+?)\s*>", modes, re.M))
        facts = [names.get(str(int(status[1])), f"mode {int(status[1])}")] if status else []
        # jetson_clocks raises the floor to the ceiling. They also meet, at the bottom, on a board that is too hot.
        floor, speeds = _number(self._gpu / "min_freq"), _text(self._gpu / "available_frequencies").split()
        if floor and floor == _number(self._gpu / "max_freq") and floor > min(map(int, speeds), default=0):
            facts.append("clocks locked")
        return ", ".join(facts) or None

    def _power_w(self) -> float | None:
        watts = []
        for label in self._rails.values():
            volts, amperes = (_number(label.with_name(f"{kind}{label.name[2]}_input"), 1e3) for kind in ("in", "curr"))
            if volts is None or amperes is None:
                return None
            watts.append(volts * amperes)
        return sum(watts) if watts else None

    def read(self) -> Reading:
        temperatures = [_number(zone, 1e3) for zone in self._zones]
        before, self._over_currents = self._over_currents, sum(_number(path) or 0 for path in self._alarms)
        reasons = {"over-current": self._over_currents > before, "temperature": any(map(_number, self._caps))}
        return Reading(
            power_w=self._power_w(),
            clock_mhz=_number(self._gpu / "cur_freq", 1e6),
            temperature_c=max((one for one in temperatures if one is not None and one > OFFLINE_C), default=None),
            throttled=tuple(reason for reason, applies in reasons.items() if applies),
        )

    def rivals(self) -> Rivals:
        """Only root can list the GPU's processes, but anyone can see that it is busy while we are not."""
        self.read()  # an over-current before now was not ours
        loads = []
        for _ in range(LOAD_SAMPLES):
            time.sleep(LOAD_PERIOD_S)
            loads.append(_number(self._gpu / "device/load", 10))
        known = [load for load in loads[1:] if load is not None]  # the first may still be our own last pass
        return Rivals(load_percent=sum(known) / len(known) if known else None)

    def memory_mb(self) -> tuple[float, float]:
        """CPU and GPU share one pool. CUDA's own figure counts the page cache as used."""
        counts = system.byte_counts(self.root / "proc/meminfo")
        free = counts["MemAvailable"] + counts.get("NvMapMemFree", 0)  # pages that the GPU's allocator keeps for reuse
        return (counts["MemTotal"] - free) / 1e6, free / 1e6
