"""A Jetson Orin or Thor, through sysfs: NVML is absent from JetPack 5 and nearly empty in 6."""

from __future__ import annotations

import re
import time
from pathlib import Path

from sparsebench.common import system
from sparsebench.station.devices.sensors import PERIOD_S, Device, Reading, Rivals, Sensors, is_named

# The rails that add up to the module: of Orin NX and Nano, of AGX Orin, and of Thor.
TOTALS = (
    ("VDD_IN",),
    ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"),
    ("VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0"),
)
MONITORS = "sys/bus/i2c/drivers/ina3221/*/hwmon/hwmon*"
USUAL_UPDATE_S = 0.43  # as JetPack sets them up: a mean of 512 samples
ROOT_ONLY = (
    "only root may read the power rails, so there is no energy; until the next boot, this allows it: "
    f"sudo chmod a+r /{MONITORS}/*_{{input,label}}"
)
THOR_GPU = "sys/class/devfreq/gpu-gpc-0"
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


def _is_forbidden(path: Path) -> bool:
    try:
        path.read_bytes()
    except (OSError, AttributeError) as error:
        return isinstance(error, PermissionError)
    return False


def _gpu(root: Path) -> Path:
    """Its devfreq folder."""
    orin = [path for name in ("gpu", "ga10b") for path in root.glob(f"sys/class/devfreq/*.{name}")]
    return orin[0] if orin else root / THOR_GPU


def _family(root: Path) -> str | None:
    """A container hides the device tree, but not the GPU's own entry in sysfs."""
    gpu, parts = _gpu(root), _text(root / "proc/device-tree/compatible")
    if "nvidia,tegra23" in parts or gpu.suffix == ".ga10b" or "nvidia,ga10b" in _text(gpu / "device/uevent"):
        return "Orin"
    return "Thor" if (root / THOR_GPU).exists() else None


def is_jetson(root: Path) -> bool:
    tegra = (root / "etc/nv_tegra_release").exists() or "nvidia,tegra" in _text(root / "proc/device-tree/compatible")
    return tegra or _family(root) is not None


def has_card(root: Path) -> bool:
    """As an IGX may, whose CUDA then runs on the card. Thor's own GPU is on the PCI bus too."""
    own = 1 if _family(root) == "Thor" else 0
    return len(list(root.glob("sys/bus/pci/drivers/nvidia/*:*:*.*"))) > own


def _name(root: Path) -> str:
    """The model is the carrier board's, which takes several modules and may be anyone's. So the module is named too."""
    model, parts = (_text(root / "proc/device-tree" / name) for name in ("model", "compatible"))
    name, family = model or "Jetson", _family(root)
    facts = [family] if family and not is_named(name, family) else []
    if module := re.search(r"p(3701|3767|3834)-\d{4}", parts):
        facts.append(module[0])
    return f"{name} ({', '.join(facts)})" if facts else name


class Jetson(Sensors):
    def __init__(self, root: Path) -> None:
        self.root = root
        labels = {_text(path): path for path in root.glob(f"{MONITORS}/in[123]_label")}
        self._rails = {name: labels[name] for name in next((one for one in TOTALS if set(one) <= set(labels)), ())}
        # The first mean after a change of load still holds samples from before it.
        updates_s = [_number(label.with_name("update_interval"), 1e3) for label in self._rails.values()]
        self.lag_s = 2 * max(filter(None, updates_s), default=USUAL_UPDATE_S) + PERIOD_S
        self._gpu = _gpu(root)
        self._zones = self._kinds("thermal/thermal_zone*/type", r"(gpu|cpu|tj)-therm", "temp")
        capped = r"cpufreq|devfreq.*(gpu|ga10b)|thermal-devfreq-\d"  # the last is the GPU in JetPack 5's kernel
        self._caps = self._kinds("thermal/cooling_device*/type", capped, "cur_state")
        self._alarms = self._kinds("hwmon/hwmon*/name", "soctherm_oc", "oc?_event_cnt")
        self._over_currents = 0.0
        self.read()

    def _kinds(self, names: str, kind: str, wanted: str) -> list[Path]:
        matching = [path for path in self.root.glob(f"sys/class/{names}") if re.search(kind, _text(path), re.I)]
        return [found for path in matching for found in path.parent.glob(wanted)]

    def device(self) -> Device:
        release = re.match(r"# (R\d+) .*?REVISION: ([\d.]+)", _text(self.root / "etc/nv_tegra_release"))
        has_power = self._power_w() is not None
        forbidden = not has_power and any(map(_is_forbidden, self.root.glob(f"{MONITORS}/*[123]_input")))
        return Device(
            name=_name(self.root),
            driver=f"L4T {release[1]}.{release[2]}" if release else None,
            power_mode=self._power_mode(),
            power_scope=f"the module ({' + '.join(self._rails)})" if has_power else None,
            power_problem=ROOT_ONLY if forbidden else None,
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
