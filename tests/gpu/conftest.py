"""`make test-gpu`: real workers on the card, with only torch, numpy and pytest installed."""

import importlib
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path

import pytest
import torch

from sparsebench.common.channel import Proxy
from sparsebench.common.errors import EngineFailed
from sparsebench.common.specs import (
    ORACLE,
    OWN_PYTHON,
    PLUGIN_PACKAGE,
    EngineSpec,
    Interpreter,
    StationSpec,
    WorkerSpec,
)
from sparsebench.station import machine
from sparsebench.station.devices import jetson
from sparsebench.station.devices.sensors import Device, Sensors
from sparsebench.station.service import Station
from sparsebench.worker.model.device import check_cuda

ROOT = Path(__file__).resolve().parents[2]
# Our own comes first, in case time is short.
ADAPTERS = sorted((path.stem for path in (ROOT / "adapters").glob("[!._]*")), key=lambda name: (name != "native", name))


def pytest_addoption(parser):
    parser.addoption("--adapter", action="append", choices=ADAPTERS, help="must pass; by default, all that import")
    parser.addoption("--python", default=OWN_PYTHON, help="the interpreter that has the engines")
    parser.addoption("--device", default="cuda", choices=["cuda", "cpu"], help="cpu only tests these tests")
    parser.addoption("--save", type=Path, help="also tune and compare on full-size frames, and save into this folder")
    parser.addoption("--points", type=int, help="with --save, cut those frames to so many points")


def pytest_configure(config):
    if config.getoption("device") == "cuda":
        try:
            check_cuda("fp32")
        except ImportError as error:
            raise pytest.UsageError(f"these tests need a GPU: {error}") from None


def pytest_generate_tests(metafunc):
    if "adapter" in metafunc.fixturenames:
        metafunc.parametrize("adapter", metafunc.config.getoption("adapter") or ADAPTERS)


def has_nvml():
    with suppress(ImportError):
        return bool(importlib.import_module("pynvml"))
    return False


class CardByName(Sensors):
    """Without NVML, torch still knows what the card is."""

    def device(self):
        return Device(name=torch.cuda.get_device_name())


class Bench:
    def __init__(self, config, root):
        self.device, self.named, self.root = config.getoption("device"), config.getoption("adapter"), root
        self.interpreter = Interpreter(config.getoption("python"))
        self.absent = {}
        (root / PLUGIN_PACKAGE).mkdir()
        (root / "sparsebench").symlink_to(ROOT / "harness" / "sparsebench")
        for folder in ("adapters", "workloads"):
            (root / PLUGIN_PACKAGE / folder).symlink_to(ROOT / folder)
        with pytest.MonkeyPatch.context() as patch:
            if not has_nvml() and not jetson.is_jetson(machine.ROOT):
                patch.setattr(machine, "find_sensors", lambda _: CardByName() if self.device == "cuda" else Sensors())
            self.station = Station(StationSpec(str(root), self.device, self.device), print)

    def worker_spec(self, adapter, precision, device=None):
        return WorkerSpec(self.interpreter, str(self.root), EngineSpec(adapter, {}, device or self.device, precision))

    @cached_property
    def present(self):
        """The adapters on voxels whose engines start."""
        found = []
        for adapter in self.named or ADAPTERS:
            with suppress(pytest.skip.Exception), self.worker(adapter) as ask:
                if "subm k3" in ask.conformance_cases():
                    found.append(adapter)
        return found

    @contextmanager
    def worker(self, adapter, precision="fp32", device=None):
        """Skips what is not installed or not offered, unless that would leave the run without its point."""
        try:
            if adapter in self.absent:
                raise self.absent[adapter]
            worker = self.station.open_worker(self.worker_spec(adapter, precision, device), 1800)
        except EngineFailed as failure:
            if failure.status == "unavailable":
                self.absent[adapter] = failure
            needed = precision in ("fp32", "fp64") and (adapter == ORACLE or self.named)
            if needed or failure.status not in ("unavailable", "unsupported"):
                raise
            pytest.skip(f"{adapter}: {failure}")
        try:
            yield Proxy(partial(self.station.ask, worker))
        finally:
            self.station.close_worker(worker)


@pytest.fixture(scope="session")
def bench(pytestconfig, tmp_path_factory):
    found = Bench(pytestconfig, tmp_path_factory.mktemp("station"))
    found.station.lock(exclusive=True)
    yield found
    found.station.unlock()
