"""Stand-ins for hardware: NVML's C library beneath the real bindings, and a Jetson's files."""

import ctypes
import time
from dataclasses import dataclass, field

import pynvml

A100 = "NVIDIA A100-SXM4-40GB"
NOT_SUPPORTED, NO_PERMISSION = pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_NO_PERMISSION


@dataclass
class Gpu:
    """In NVML's own units."""

    uuid: str
    name: str = A100
    slices: list | None = None  # MIG's places, each a Gpu or None
    refuses: dict = field(default_factory=dict)  # a call, and its error
    power_mw: int = 250_000
    limit_mw: int = 400_000
    reasons: int = 0
    processes: int = 0
    mode: int = pynvml.NVML_COMPUTEMODE_DEFAULT
    total_bytes: int = 40 * 2**30
    used_bytes: int = 600_000_000


class Nvml:
    """It answers only queries, so any call that would change a card fails as a missing function."""

    def __init__(self, cards, lacks=()):
        self.cards, self.lacks = cards, lacks
        self.all = [*cards, *(one for card in cards for one in card.slices or () if one)]

    def install(self, monkeypatch):
        monkeypatch.setattr(pynvml, "nvmlLib", self)
        monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def __getattr__(self, symbol):
        call = symbol.removeprefix("nvml").removeprefix("Device").removeprefix("Get").partition("_v")[0]
        if call in self.lacks or f"_{call}" not in vars(Nvml):
            raise AttributeError(symbol)

        def function(*arguments):
            values = [self._unwrapped(argument) for argument in arguments]
            refusal = isinstance(values[0], Gpu) and values[0].refuses.get(call)
            return refusal or getattr(self, f"_{call}")(*values) or pynvml.NVML_SUCCESS

        return function

    def _unwrapped(self, argument):
        if isinstance(argument, pynvml.c_nvmlDevice_t):
            return self.all[ctypes.cast(argument, ctypes.c_void_p).value - 1]
        return getattr(argument, "_obj", argument)

    def _hand_out(self, gpu, handle):
        if gpu is None:
            return pynvml.NVML_ERROR_NOT_FOUND
        ctypes.c_void_p.from_buffer(handle).value = self.all.index(gpu) + 1
        return gpu.refuses.get("open")

    def _InitWithFlags(self, flags):
        pass

    def _SystemGetDriverVersion(self, text, size):
        text.value = b"550.54.15"

    def _Count(self, count):
        count.value = len(self.cards)

    def _HandleByIndex(self, index, handle):
        return self._hand_out(self.cards[index.value], handle)

    def _HandleByUUID(self, uuid, handle):
        return self._hand_out(next((one for one in self.all if one.uuid == uuid.value.decode()), None), handle)

    def _MigMode(self, gpu, current, pending):
        current.value = pending.value = gpu.slices is not None

    def _MaxMigDeviceCount(self, gpu, count):
        count.value = len(gpu.slices)

    def _MigDeviceHandleByIndex(self, gpu, index, handle):
        return self._hand_out(gpu.slices[index.value], handle)

    def _UUID(self, gpu, text, size):
        text.value = gpu.uuid.encode()

    def _Name(self, gpu, text, size):
        text.value = gpu.name.encode()

    def _EnforcedPowerLimit(self, gpu, limit):
        limit.value = gpu.limit_mw

    def _MemoryInfo(self, gpu, memory):
        memory.total, memory.used, memory.free = gpu.total_bytes, gpu.used_bytes, gpu.total_bytes - gpu.used_bytes

    def _ComputeMode(self, gpu, mode):
        mode.value = gpu.mode

    def _CurrentClocksEventReasons(self, gpu, reasons):
        reasons.value = gpu.reasons

    _CurrentClocksThrottleReasons = _CurrentClocksEventReasons

    def _ClockInfo(self, gpu, kind, clock):
        clock.value = 1410 if kind.value == pynvml.NVML_CLOCK_SM else 1215

    def _TemperatureV(self, gpu, reading):
        reading.temperature = 61

    def _Temperature(self, gpu, sensor, reading):
        reading.value = 61

    def _PowerUsage(self, gpu, power):
        power.value = gpu.power_mw

    def _TotalEnergyConsumption(self, gpu, millijoules):
        millijoules.value = int(time.monotonic() * 10) * gpu.power_mw // 10  # it moves every 100 ms

    def _ComputeRunningProcesses(self, gpu, count, found):
        count.value = gpu.processes
        return pynvml.NVML_ERROR_INSUFFICIENT_SIZE if gpu.processes and found is None else None


# Each monitor's channels, as (label, mV, mA).
RAILS = {
    "agx": {
        "1-0040": [("VDD_GPU_SOC", 20000, 600), ("VDD_CPU_CV", 20000, 150), ("VIN_SYS_5V0", 5000, 1100)],
        "1-0041": [("NC", 0, 0), ("VDDQ_VDD2_1V8AO", 5000, 300), ("NC", 0, 0)],
    },
    "nx": {"1-0040": [("VDD_IN", 5000, 2500), ("VDD_CPU_GPU_CV", 5000, 1000), ("VDD_SOC", 5000, 600)]},
    "thor": {"2-0040": [("VDD_GPU", 20000, 1000), ("VDD_CPU_SOC_MSS", 20000, 750), ("VIN_SYS_5V0", 5000, 1000)]},
}
BOARDS = {
    ("agx", 5): ("Jetson AGX Orin", "p3737-0000+p3701-0000"),
    ("agx", 6): ("NVIDIA Jetson AGX Orin Developer Kit", "p3737-0000+p3701-0005"),
    ("nx", 5): ("NVIDIA Orin NX Developer Kit", "p3509-0000+p3767-0000"),
    ("nx", 6): ("NVIDIA Jetson Orin NX Engineering Reference Developer Kit", "p3768-0000+p3767-0001"),
    ("thor", 7): ("NVIDIA Jetson AGX Thor Developer Kit", "p4071-0000+p3834-0008"),
}
MODES = {"agx": ["MAXN", "MODE_15W", "MODE_30W"], "nx": ["MAXN", "10W", "15W"], "thor": ["MAXN", "120W", "90W"]}
JETPACKS = {5: ("R35", "4.1", "17000000.ga10b"), 6: ("R36", "4.3", "17000000.gpu"), 7: ("R38", "2.0", "gpu-gpc-0")}


def jetson(root, module, jetpack):
    """Lays out the files, and returns the GPU's devfreq folder."""
    model, parts = BOARDS[module, jetpack]
    release, revision, gpu = JETPACKS[jetpack]
    files = {
        "etc/nv_tegra_release": f"# {release} (release), REVISION: {revision}, GCID: 1, BOARD: generic, EABI: aarch64",
        "etc/nvpmodel.conf": "# < POWER_MODEL ID=id_num NAME=mode_name >\n"
        + "".join(f"< POWER_MODEL ID={i} NAME={name} >\nCPU_ONLINE CORE_0 1\n" for i, name in enumerate(MODES[module])),
        "var/lib/nvpmodel/status": "pmode:0002",
        "proc/device-tree/model": f"{model}\0",
        "proc/device-tree/compatible": f"nvidia,{parts}\0nvidia,tegra{264 if module == 'thor' else 234}\0",
        "proc/meminfo": "MemTotal: 16000000 kB\nMemFree: 1000000 kB\nMemAvailable: 12000000 kB\nHugePages_Total: 0",
        "sys/class/hwmon/hwmon0/name": "soctherm_oc",
        **{f"sys/class/hwmon/hwmon0/oc{i}_event_cnt": 7 for i in (1, 2, 3)},
        "sys/class/devfreq/15340000.vic/cur_freq": 115_200_000,
    }
    clocks = {"cur_freq": 612_000_000, "min_freq": 306_000_000, "max_freq": 612_000_000}
    clocks["available_frequencies"] = "306000000 408000000 510000000 612000000"
    if module == "thor":
        files["sys/bus/pci/drivers/nvidia/0000:01:00.0/vendor"] = "0x10de"
    else:
        clocks |= {"device/load": 0, "device/uevent": "DRIVER=gk20a\nOF_COMPATIBLE_0=nvidia,ga10b"}
    files |= {f"sys/class/devfreq/{gpu}/{name}": value for name, value in clocks.items()}
    for number, (address, channels) in enumerate(RAILS[module].items(), jetpack - 3):
        monitor = f"sys/bus/i2c/drivers/ina3221/{address}/hwmon/hwmon{number}"
        for i, values in [*enumerate(channels, 1), (7, ("sum of shunt voltages", 9000, 9000))]:
            names = f"{monitor}/in{i}_label", f"{monitor}/in{i}_input", f"{monitor}/curr{i}_input"
            files |= dict(zip(names, values, strict=True))
    for i, (zone, temperature) in enumerate({"CPU": 51000, "GPU": 49500, "CV0": -256000, "tj": 52250}.items()):
        kind = f"{zone}-therm" if jetpack == 5 else f"{zone.lower()}-thermal"
        files |= {f"sys/class/thermal/thermal_zone{i}/{k}": v for k, v in (("type", kind), ("temp", temperature))}
    cpu_cap, gpu_cap = (
        ("thermal-cpufreq-0", "thermal-devfreq-0") if jetpack == 5 else ("cpufreq-cpu0", f"devfreq-{gpu}")
    )
    for i, (kind, state) in enumerate({cpu_cap: 0, gpu_cap: 0, "pwm-fan": 2}.items()):
        files |= {f"sys/class/thermal/cooling_device{i}/{k}": v for k, v in (("type", kind), ("cur_state", state))}
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")
    return root / "sys/class/devfreq" / gpu
