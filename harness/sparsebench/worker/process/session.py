"""What the driver can ask of a worker. Each public method is a request; arguments and results are JSON."""

from __future__ import annotations

import gc
import os
import platform
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sparsebench.common import system
from sparsebench.common.errors import InputError
from sparsebench.common.files import load_arrays, save_arrays, without_zeros
from sparsebench.common.frame import Frame, batch, thinned
from sparsebench.common.parity import tolerance_of
from sparsebench.common.task import EngineTask, NetworkTask
from sparsebench.common.voxels import VoxelSpec, voxelise
from sparsebench.worker.checks import conformance, diagnosis, point_conformance, remembering
from sparsebench.worker.checks.backward import check_layers
from sparsebench.worker.checks.judge import Judge
from sparsebench.worker.clocks import now_ms
from sparsebench.worker.model import checkpoint
from sparsebench.worker.model.device import check_cuda
from sparsebench.worker.model.network import DeviceFrame, start_engine, to_arrays
from sparsebench.worker.model.plugins import build_backbone
from sparsebench.worker.model.training import TrainingNetwork, bound
from sparsebench.worker.point_adapter import PointAdapter
from sparsebench.worker.probes import memory, parts, profile, tiles
from sparsebench.worker.probes.burst import Burst
from sparsebench.worker.process.imports import Imports

SETTLED = 0.95  # warm-up ends when a pass is no longer this much faster than all before it
MOST_WARM_UPS, WARM_UP_BUDGET_MS = 20, 1500
PIECE_MS, FEWEST_PIECE_SITES = 30, 1000  # the size of the frames that show whether an engine remembers


class Session:
    def __init__(self) -> None:
        self._imports = Imports()

    def imports(self, by_plugins: bool = False) -> list[str]:
        return self._imports.by_plugins() if by_plugins else self._imports.everything()

    def start(self, engine: dict[str, Any]) -> dict[str, Any]:
        self.engine = EngineTask(**engine)
        on_cuda = self.engine.device == "cuda"
        if on_cuda:
            check_cuda(self.engine.precision)
        self.adapter = start_engine(self.engine)
        return {
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "cuda": torch.version.cuda if on_cuda else None,
            "device": torch.cuda.get_device_name() if on_cuda else None,
        }

    def pin(self, core: int) -> None:
        os.sched_setaffinity(0, {core})

    def load(self, network: dict[str, Any]) -> dict[str, Any]:
        self.task = NetworkTask(**network)
        self.network = bound(self.task, self.adapter)
        self.tolerance = tolerance_of(self.engine.precision, self.task.training)
        gc.collect()
        gc.freeze()  # or a collection during a pass would walk all of torch's objects
        count = self.network.parameters + self.network.encoder_parameters
        return {
            "parameters": self.network.parameters,
            "encoder_parameters": self.network.encoder_parameters,
            "weights_mb": count * torch.finfo(self.adapter.dtype).bits / 8 / memory.MB,
        }

    def open_frames(self, frames: list[str], references: list[str], task: dict[str, Any] | None) -> None:
        self.frames = [Frame.load(path) for path in frames]
        self.uploaded = [self.network.upload(frame) for frame in self.frames]
        self.judge = Judge(self.network, self.frames, references, task, self.tolerance)

    def warm_up(self) -> dict[str, Any]:
        """The first call, the engine's tuner and the warm-up, on a frame that is never timed."""
        spare = self.network.upload(thinned(max(self.frames, key=lambda frame: len(frame.coords)), seed=0))
        first_ms, _ = self._clocked(spare)
        start = now_ms(self.adapter.device)
        tuned = self.adapter.tune(lambda: self.network.run(spare))
        tuning_ms = now_ms(self.adapter.device) - start if tuned else None
        # A long first call has warmed a CPU up. On a GPU it is mostly compiling and tuning.
        budget_ms = WARM_UP_BUDGET_MS - (first_ms if self.adapter.device.type == "cpu" and not tuned else 0)
        times: list[float] = []
        while len(times) < MOST_WARM_UPS and sum(times) < budget_ms:
            times.append(self._clocked(spare)[0])
            if len(times) > 1 and times[-1] > SETTLED * min(times[:-1]):
                break
        if self.adapter.device.type == "cuda":  # a frame's own size can still compile a kernel, or grow torch's cache
            times += [self._clocked(frame)[0] for frame in self.uploaded]
        return {
            "first_call_ms": first_ms,
            "tuning_ms": tuning_ms,
            "warm_up_ms": times,
            "settings": {**self.adapter.effective_settings(), "threads": torch.get_num_threads()},
            "composed": sorted(self.adapter.composed),
            "fused": sorted(self.adapter.fused),
        }

    def _clocked(self, frame: DeviceFrame) -> tuple[float, dict[str, Any]]:
        start = now_ms(self.adapter.device)
        outputs = self.network.run(frame)
        return now_ms(self.adapter.device) - start, outputs

    def timed_pass(self, frame: int) -> dict[str, Any]:
        before = system.waited_ms()
        ms, outputs = self._clocked(self.uploaded[frame])
        after = system.waited_ms()
        waited_ms = None if before is None or after is None else after - before
        return {"ms": ms, "waited_ms": waited_ms, "parity": self.judge.check(frame, outputs)}

    def run_decoys(self, frame: int) -> None:
        remembering.run_decoys(self.network, self.frames[frame], VoxelSpec(**self.task.voxels))

    def find_remembering(self, frame: int, latency_ms: float) -> str | None:
        whole = self.frames[frame]
        sites = max(FEWEST_PIECE_SITES, int(len(whole.coords) * PIECE_MS / latency_ms))
        try:
            return remembering.find(self.network, whole, VoxelSpec(**self.task.voxels), sites)
        except InputError as error:  # about frames of our making, so it is no error of the user's
            raise RuntimeError(error) from None

    def prepare_burst(self, seconds: float) -> None:
        self._burst = Burst(self.network, self.uploaded, seconds)

    def burst(self) -> dict[str, Any]:
        return self._burst.run()

    def check_burst(self) -> list[dict[str, Any]]:
        return self._burst.check(self.judge.check)

    def repeat(self) -> dict[str, Any]:
        return self.judge.check_repeat(self.network.run(self.uploaded[0]))

    def task_scores(self, positions: list[list[float]] | None) -> dict[str, float]:
        return self.judge.task_scores(positions)

    def kernel_maps(self, frame: int) -> dict[str, Any] | None:
        return profile.kernel_maps(self.network, self.uploaded[frame])

    def layer_times(self, frame: int) -> dict[str, float]:
        return profile.layer_times(self.network, self.uploaded[frame])

    def part_times(self, frame: int) -> dict[str, float]:
        return parts.part_times(self.network, self.uploaded[frame])

    def dense_gflops(self) -> float:
        return profile.dense_gflops(self.adapter)

    def measure_memory(self, frame: int, budget_s: float, insist: bool) -> dict[str, float | None]:
        return memory.measure(self.network, self.frames[frame], budget_s, insist)

    def explain(self, frame: int) -> dict[str, Any]:
        return diagnosis.explain(self.network, self.task, self.uploaded[frame], self.tolerance)

    def check_layers(self, frame: int) -> dict[str, Any]:
        assert isinstance(self.network, TrainingNetwork)
        layer, parity = check_layers(self.network, self.uploaded[frame])
        return {"layer": layer, **asdict(parity)}

    def sustain(self, points: list[list[str]], rate_hz: float, seconds: float) -> dict[str, Any]:
        """From points on the host to outputs on the device, one frame per tick of the sensor."""
        spec = VoxelSpec(**self.task.voxels)
        clouds = [[load_arrays(path) for path in samples] for samples in points]
        times: list[float] = []
        checks = []
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            frame = len(times) % len(clouds)
            start = now_ms(self.adapter.device)
            voxels = batch([voxelise(cloud["xyz"], cloud["feats"], spec).frame for cloud in clouds[frame]])
            outputs = self.network.run(self.network.upload(voxels))
            times.append(now_ms(self.adapter.device) - start)
            checks.append({"frame": frame, "parity": self.judge.check(frame, outputs)})
            time.sleep(max(0.0, 1 / rate_hz - (now_ms(self.adapter.device) - start) / 1e3))
        return {"samples_ms": times, "checks": checks}

    def infer(self, frame: str, output: str) -> None:
        outputs = self.network.run(self.network.upload(Frame.load(frame)), everything=True)
        save_arrays(Path(output), to_arrays(outputs))

    def segment(self, frame: str, name: str, output: str) -> dict[str, Any]:
        return tiles.segment(self.network, Frame.load(frame), name, Path(output))

    def reference_outputs(self, frame: str, output: str) -> list[dict[str, Any]]:
        outputs, layers = profile.run_and_count(self.network, self.network.upload(Frame.load(frame)))
        arrays = self.network.arrays(outputs)
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise InputError("the network's float64 outputs are not finite: check the weights and the input features")
        save_arrays(Path(output), without_zeros(arrays))
        return layers

    def convert_checkpoint(
        self, network: dict[str, Any], source: str, output: str, prefix: str | None, layout: str | None
    ) -> None:
        backbone = build_backbone(NetworkTask(**network))
        try:
            save_arrays(Path(output), checkpoint.convert(backbone, Path(source), prefix, layout))
        except InputError as error:
            raise InputError(f"{source}: {error}") from None

    def conformance_cases(self) -> list[str]:
        only_points = type(self.adapter).convolution is PointAdapter.convolution
        return list((point_conformance if only_points else conformance).CASES)

    def conform(self, case: str, seed: int) -> dict[str, Any]:
        cases = point_conformance if case in point_conformance.CASES else conformance
        return asdict(cases.check(case, start_engine(self.engine), seed))
