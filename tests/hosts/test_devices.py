"""Finding the target's device, and reading its sensors."""

import ctypes.util
import os
from dataclasses import asdict, replace

import pynvml
import pytest

from sparsebench.common.errors import InputError
from sparsebench.config.request import Request
from sparsebench.run.plan import make_plan
from sparsebench.station import machine
from sparsebench.station.devices.sensors import Reading, mean_power_w
from sparsebench.targets.environments import ensure_stack
from support.made_up_devices import A100, NO_PERMISSION, NOT_SUPPORTED, Gpu, Nvml, jetson
from support.stations import station


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "ROOT", tmp_path / "root")
    return tmp_path / "root"


def host(target, **changes):
    return station(target, **changes).describe()


@pytest.mark.parametrize(
    ("module", "jetpack", "name", "mode", "watts"),
    [
        ("agx", 5, "Jetson AGX Orin (p3701-0000)", "MODE_30W", 12 + 3 + 5.5),
        ("agx", 6, "NVIDIA Jetson AGX Orin Developer Kit (p3701-0005)", "MODE_30W", 12 + 3 + 5.5),
        ("nx", 5, "NVIDIA Orin NX Developer Kit (p3767-0000)", "15W", 12.5),
        ("nx", 6, "NVIDIA Jetson Orin NX Engineering Reference Developer Kit (p3767-0001)", "15W", 12.5),
    ],
)
def test_an_orin_is_read_from_sysfs_and_no_rail_counts_twice(root, module, jetpack, name, mode, watts):
    jetson(root, module, jetpack)
    before = {path: path.stat().st_mtime_ns for path in root.rglob("*")}
    found, sensors = host("orin"), station("orin").sensors

    assert (found.hardware.device, found.hardware.power_mode, found.device_memory_gb) == (name, mode, None)
    assert found.driver == {5: "L4T R35.4.1", 6: "L4T R36.4.3"}[jetpack]
    assert sensors.read() == Reading(power_w=watts, clock_mhz=612, temperature_c=52.25)
    assert sensors.memory_mb() == (4096, 12288)  # the page cache counts as free
    assert {path: path.stat().st_mtime_ns for path in root.rglob("*")} == before


def test_an_orins_throttling_other_users_and_locked_clocks_are_seen(root):
    gpu = jetson(root, "agx", 6)
    sensors = station("orin").sensors
    (root / "sys/class/hwmon/hwmon0/oc3_event_cnt").write_text("8\n")
    assert [sensors.read().throttled for _ in range(2)] == [("over-current",), ()]
    (root / "sys/class/thermal/cooling_device1/cur_state").write_text("1\n")
    assert sensors.read().throttled == ("temperature",)
    (gpu / "device/load").write_text("455\n")
    assert sensors.rivals().load_percent == 45.5
    (gpu / "min_freq").write_text("612000000\n")
    assert host("orin").hardware.power_mode == "MODE_30W, clocks locked"


def test_an_orins_missing_sensor_is_a_missing_value_and_never_a_partial_sum(root):
    gpu = jetson(root, "agx", 5)
    for path in [*root.rglob("curr2_input"), *root.rglob("temp"), gpu / "cur_freq", root / "var/lib/nvpmodel/status"]:
        path.unlink()
        path.mkdir()  # it is there, but reading fails
    assert station("orin").sensors.read() == Reading()
    assert (host("orin").power_scope, host("orin").hardware.power_mode) == (None, None)


def test_an_orin_is_known_on_any_carrier_and_a_xavier_is_none(root):
    gpu = jetson(root, "nx", 6)
    (root / "proc/device-tree/model").write_text("Rover mainboard\0")
    assert host("orin").hardware.device == "Rover mainboard (Orin, p3767-0001)"
    (root / "proc/device-tree/compatible").write_text("nvidia,p2972-0000\0nvidia,tegra194\0")
    (gpu / "device/uevent").write_text("OF_COMPATIBLE_0=nvidia,gv11b\n")
    with pytest.raises(InputError, match=r"target orin is for Orin, but .* has Rover mainboard"):
        host("orin")


@pytest.mark.parametrize("lacks", [(), ("CurrentClocksEventReasons", "TemperatureV")], ids=["new driver", "old driver"])
def test_a_card_is_read_in_our_units(monkeypatch, lacks):
    Nvml([Gpu("GPU-aaaa", reasons=0x1 | 0x2 | 0x4 | 0x40, processes=2)], lacks).install(monkeypatch)
    found, sensors = host("a100"), station("a100").sensors
    reading = sensors.read()

    assert (found.hardware.device, found.hardware.power_mode, found.card) == (A100, "400 W limit", "GPU-aaaa")
    assert (found.driver, found.device_memory_gb, found.power_scope) == ("550.54.15", 42.9, "the card")
    assert (reading.power_w, reading.clock_mhz, reading.temperature_c) == (250, 1410, 61)
    assert reading.throttled == ("power cap", "temperature")
    assert (sensors.rivals().processes, sensors.memory_mb()[0]) == (2, 600)


@pytest.mark.parametrize("error", [NOT_SUPPORTED, NO_PERMISSION])
def test_what_a_card_will_not_tell_is_missing(monkeypatch, error):
    calls = [name[1:] for name in vars(Nvml) if name not in ("_UUID", "_Name")]
    Nvml([Gpu("GPU-aaaa", refuses=dict.fromkeys(calls, error))]).install(monkeypatch)
    found, sensors = host("a100"), station("a100").sensors

    assert (found.hardware.power_mode, found.device_memory_gb, found.power_scope) == (None, None, None)
    assert sensors.read() == Reading() and sensors.memory_mb() is None
    assert set(asdict(sensors.rivals()).values()) == {None}


def test_a_mig_slice_is_its_own_hardware_and_has_no_energy(monkeypatch):
    slices = [None, *(Gpu(f"MIG-{i}{i}", f"{A100} MIG 1g.5gb", total_bytes=5 * 10**9, processes=i) for i in (1, 2))]
    private = dict.fromkeys(["MemoryInfo", "ComputeRunningProcesses"], NO_PERMISSION)
    Nvml([Gpu("GPU-aaaa", slices=slices, refuses=private)]).install(monkeypatch)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-22")
    found, sensors = host("a100"), station("a100").sensors

    assert (found.card, found.hardware.device, found.device_memory_gb) == ("MIG-22", f"{A100} MIG 1g.5gb", 5)
    assert found.power_scope is None and sensors.read() == Reading(clock_mhz=1410, temperature_c=61)
    assert sensors.rivals().processes == 2


@pytest.mark.parametrize(
    ("target", "card", "visible", "outcome"),
    [
        ("cuda", None, None, "GPU-1000"),
        ("a100", None, None, "GPU-aaaa"),
        ("a100", "GPU-bb", None, "GPU-bbbb"),
        ("a100", "3", None, "GPU-bbbb"),
        ("a100", None, "3,2", "GPU-bbbb"),
        ("a100", None, "GPU-bbbb", "GPU-bbbb"),
        ("a100", "0", None, "target a100 is for A100, but .* has NVIDIA RTX A1000; use --target cuda"),
        ("a100", "GPU-aaaa", "3", "no card GPU-aaaa within CUDA_VISIBLE_DEVICES=3"),
        ("cuda", None, "", "no card within CUDA_VISIBLE_DEVICES="),
        ("cuda", "1", None, "no card 1 .*2: NVIDIA A100-SXM4-40GB, GPU-aaaa"),
        ("a100", "GPU-", None, "no card GPU-"),
    ],
)
def test_one_of_several_cards_is_chosen_or_the_target_is_refused(monkeypatch, target, card, visible, outcome):
    others = Gpu("GPU-1000", "NVIDIA RTX A1000"), Gpu("GPU-shut", refuses={"open": NO_PERMISSION})
    Nvml([*others, Gpu("GPU-aaaa"), Gpu("GPU-bbbb")]).install(monkeypatch)
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    if outcome.startswith("GPU-"):
        assert host(target, card=card).card == outcome
    else:
        with pytest.raises(InputError, match=outcome):
            host(target, card=card)


@pytest.mark.skipif(ctypes.util.find_library("nvidia-ml") is not None, reason="this host has a driver")
@pytest.mark.parametrize("command", [["run"], ["doctor"], ["compare", "spconv@2.3.6", "spconv"]], ids=lambda c: c[0])
def test_without_a_driver_a100_stops_before_any_work(project, tmp_path, command):
    said = project.cli(*command, "--target", "a100", code=2, env={"SPARSEBENCH_CACHE": str(tmp_path / "cache")}).stderr
    assert said.startswith("error: target a100 needs an NVIDIA GPU, but this host has no working NVIDIA driver (")
    assert said.count("\n") == 1 and not (tmp_path / "cache").exists()


def test_an_energy_counter_is_read_between_its_steps_and_too_short_a_window_is_missing():
    times = [i * 0.03 for i in range(100)]
    readings = [Reading(power_w=1, energy_j=5000 + int(t * 10) * 20, time_s=t) for t in times]
    assert mean_power_w(readings, 0.25) == pytest.approx(200, rel=0.015)
    assert mean_power_w(readings[:8], 0.25) is None
    assert mean_power_w([Reading(power_w=5 if t < 0.2 else 30, time_s=t) for t in times], 0.25) == 30


def measured(here, target, engines):
    """A real job on the CPU, at a station that believes in the made-up device."""
    (job,) = make_plan(Request(suite="brief", engine=engines, frames=1)).jobs
    stacks = [ensure_stack(engine, job.target) for engine in job.engines]
    return station(target).measure(replace(job.spec(stacks, "run", str), energy_s=1.5))


@pytest.mark.slow
def test_a_record_from_a_card_has_energy_and_says_who_else_used_it(here, monkeypatch):
    card = Gpu("GPU-bbbb", reasons=0x4, processes=1, mode=pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS)
    Nvml([Gpu("GPU-1000", "NVIDIA T4"), card]).install(monkeypatch)
    monkeypatch.setenv("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "1")
    names = ["CUDA_VISIBLE_DEVICES", "NVIDIA_TF32_OVERRIDE", "TRITON_F32_DEFAULT", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"]
    here.write(
        "adapters/telling.py",
        "import os\nfrom .reference import Reference\n\nclass Telling(Reference):\n"
        f"    def effective_settings(self):\n        return {{name: os.environ.get(name) for name in {names}}}\n",
    )
    here.write("envs/telling.yaml", {"adapter": "telling"})
    record = measured(here, "a100", ["telling", "spconv"])

    assert [record.cases[0].settings[name] for name in names] == ["GPU-bbbb", "0", "ieee", None]
    assert not record.sampling.interleaved  # the card admits one process
    for case in record.cases:
        windows = [process.energy for process in case.processes]
        assert all(window.seconds >= 1.5 and window.power_w == pytest.approx(250, rel=0.3) for window in windows)
        timed = sum(len(process.latency_ms) for process in case.processes)
        assert case.parity.passes == timed + sum(window.passes for window in windows)
        assert case.telemetry.contended and case.telemetry.throttled == ["power cap"]
        assert case.memory.device_mb is not None


@pytest.mark.slow
def test_a_pass_that_is_wrong_only_in_the_energy_window_costs_the_result(here, root):
    jetson(root, "nx", 6)
    here.write(
        "adapters/tiring.py",
        "import traceback\nfrom .reference import Reference\n\nclass Tiring(Reference):\n    passes = 0\n"
        "    def tensor(self, coords, feats, level):\n"
        "        self.passes += any(frame.filename.endswith('burst.py') for frame in traceback.extract_stack())\n"
        "        return super().tensor(coords, feats * (2 if self.passes == 4 else 1), level)\n",
    )
    here.write("envs/tiring.yaml", {"adapter": "tiring"})
    sound, tiring = measured(here, "orin", ["reference", "tiring"]).cases

    assert [process.energy.power_w for process in sound.processes] == [12.5, 12.5]
    assert not sound.telemetry.contended and not sound.telemetry.throttled
    assert tiring.status == "mismatch" and tiring.processes[0].energy is None


@pytest.mark.slow
def test_a_change_of_power_mode_during_a_job_files_nothing(here, root):
    jetson(root, "nx", 6)
    here.write(
        "adapters/switching.py",
        f"import pathlib\nfrom .reference import Reference\n\nclass Switching(Reference):\n"
        f"    pathlib.Path({os.fspath(root)!r}, 'var/lib/nvpmodel/status').write_text('pmode:0000')\n",
    )
    here.write("envs/switching.yaml", {"adapter": "switching"})
    with pytest.raises(InputError, match=r"power mode of .* changed during tiny"):
        measured(here, "orin", ["switching"])
