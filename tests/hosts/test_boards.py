"""What differs between JetPack releases, inside a container, and on the Orin's relatives."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from sparsebench.common.errors import InputError
from sparsebench.station import machine
from sparsebench.station.devices.sensors import PERIOD_S, Reading, mean_power_w
from support.made_up_devices import Gpu, Nvml, jetson
from support.stations import station


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "ROOT", tmp_path / "root")
    return tmp_path / "root"


def averaged(update_s, phase):
    """Three seconds of readings after a step from 5 to 30 W. Each is the mean of the monitor's last whole period."""
    for time_s in (i * PERIOD_S for i in range(60)):
        ended_s = ((time_s + phase * update_s) // update_s - phase) * update_s
        yield Reading(power_w=5 + 25 * min(max(ended_s / update_s, 0), 1), time_s=time_s)


@pytest.mark.parametrize(("update_s", "told"), [(0.43, False), (0.43, True), (1.1, True)])
def test_energy_leaves_out_every_mean_that_holds_samples_from_before_the_load(root, update_s, told):
    jetson(root, "agx", 6)
    for monitor in root.glob("sys/bus/i2c/drivers/ina3221/*/hwmon/*") if told else ():
        (monitor / "update_interval").write_text(f"{update_s * 1e3:.0f}\n")
    lag_s = station("orin").sensors.lag_s

    for phase in (0.01, 0.5, 0.99):
        assert mean_power_w(list(averaged(update_s, phase)), lag_s) == 30
    assert mean_power_w(list(averaged(update_s, 0.01)), lag_s=0.25) < 29


def test_rails_that_only_root_may_read_are_named_with_the_command_that_opens_them(root, monkeypatch):
    jetson(root, "agx", 5)
    for path in root.glob("sys/bus/i2c/drivers/ina3221/*/hwmon/*/*"):
        path.chmod(0o400)
    read_bytes = Path.read_bytes

    def as_another_user(path):
        if not path.stat().st_mode & 0o004:
            raise PermissionError(13, "Permission denied")
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", as_another_user)
    said = station("orin").read_sensors()
    assert "only root may read the power rails" in said and "612 MHz" in said
    assert station("orin").describe().power_scope is None

    subprocess.run(["bash", "-c", re.search("sudo (.*)", said)[1].replace("/sys/", "sys/")], cwd=root, check=True)
    assert "20.5 W for the module" in station("orin").read_sensors()


@pytest.mark.parametrize("jetpack", [5, 6])
def test_a_thermal_cap_on_the_gpu_is_seen_under_either_kernels_name(root, jetpack):
    jetson(root, "agx", jetpack)
    (root / "sys/class/thermal/cooling_device1/cur_state").write_text("1\n")
    assert station("orin").sensors.read().throttled == ("temperature",)


@pytest.mark.parametrize("jetpack", [5, 6])
def test_an_orin_is_known_inside_a_container(root, jetpack):
    jetson(root, "nx", jetpack)
    for hidden in ("proc/device-tree", "etc", "var"):
        shutil.rmtree(root / hidden)
    host = station("orin").describe()
    assert (host.hardware.device, host.hardware.power_mode) == ("Jetson (Orin)", None)
    assert host.power_scope == "the module (VDD_IN)"


def test_another_makers_gpu_is_no_jetson(root):
    (root / "sys/class/devfreq/fb000000.gpu/device").mkdir(parents=True)
    (root / "sys/class/devfreq/fb000000.gpu/device/uevent").write_text("OF_COMPATIBLE_0=arm,mali-valhall-csf\n")
    assert station("cpu").read_sensors() is None


def test_a_thor_is_read_like_an_orin_but_is_not_one(root):
    jetson(root, "thor", 7)
    assert station("cuda").sensors.read() == Reading(power_w=40, clock_mhz=612, temperature_c=52.25)
    with pytest.raises(InputError, match=r"is for Orin, but .* AGX Thor Developer Kit \(p3834-0008\)"):
        station("orin").describe()


@pytest.mark.parametrize(("module", "jetpack"), [("agx", 6), ("thor", 7)])
def test_on_an_igx_with_a_card_cuda_is_the_card(root, monkeypatch, module, jetpack):
    jetson(root, module, jetpack)
    (root / "sys/bus/pci/drivers/nvidia/0005:09:00.0").mkdir(parents=True)
    Nvml([Gpu("GPU-aaaa", "NVIDIA RTX A6000")]).install(monkeypatch)

    host = station("cuda").describe()
    assert (host.hardware.device, host.card, host.power_scope) == ("NVIDIA RTX A6000", "GPU-aaaa", "the card")
    assert station("cpu").describe().power_scope.startswith("the module")
    with pytest.raises(InputError, match=r"is for Orin, but .* has NVIDIA RTX A6000; use --target cuda"):
        station("orin").describe()


def test_a_cards_number_is_taken_only_where_cuda_and_nvml_agree_on_it(monkeypatch):
    alike = [Gpu("GPU-aaaa"), Gpu("GPU-bbbb")]
    Nvml(alike).install(monkeypatch)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert station("a100").describe().card == "GPU-bbbb"

    Nvml([Gpu("GPU-1000", "NVIDIA DGX Display"), *alike]).install(monkeypatch)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    with pytest.raises(InputError, match=r"CUDA_VISIBLE_DEVICES=1 is ambiguous .* CUDA_DEVICE_ORDER=PCI_BUS_ID"):
        station("a100")
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert station("a100").describe().card == "GPU-aaaa"
