"""A worker's answers to the requests in common/requests.py."""

from __future__ import annotations

import gc
import os
import time
from pathlib import Path

import numpy as np
import torch

from sparsebench.common import system
from sparsebench.common.calibration import Calibration
from sparsebench.common.errors import InputError
from sparsebench.common.files import load_arrays, save_arrays, without_zeros
from sparsebench.common.frame import Frame, thinned
from sparsebench.common.graph import Graph
from sparsebench.common.parity import tolerance_of
from sparsebench.common.precisions import INT8
from sparsebench.common.profiles import HostLimits, Span
from sparsebench.common.records import Diagnosis, LayerFacts, Process
from sparsebench.common.requests import (
    CheckedPass,
    Conformance,
    KernelMaps,
    LayerCheck,
    MemoryProbe,
    Repeat,
    Sizes,
    TilePass,
    Verified,
    Versions,
    WarmedUp,
    Window,
)
from sparsebench.common.specs import EngineSpec, NetworkSpec, Task
from sparsebench.common.voxels import voxelise_batch
from sparsebench.worker.adapter import ANY_GEOMETRY
from sparsebench.worker.checks import (
    conformance,
    diagnosis,
    geometry_conformance,
    int8_conformance,
    point_conformance,
    remembering,
)
from sparsebench.worker.checks.int8_judge import Int8Judge
from sparsebench.worker.checks.judge import Judge
from sparsebench.worker.clocks import now_ms
from sparsebench.worker.dropin.model import Model
from sparsebench.worker.model import calibration, checkpoint
from sparsebench.worker.model.device import check_cuda
from sparsebench.worker.model.network import DeviceFrame, start_engine, to_arrays
from sparsebench.worker.model.plugins import build_backbone
from sparsebench.worker.model.training import bound
from sparsebench.worker.model.weights import model_weights
from sparsebench.worker.probes import answer, host_limits, marked_passes, memory, parts, profile, tiles
from sparsebench.worker.probes.burst import Burst
from sparsebench.worker.process.imports import Imports
from sparsebench.worker.tensor import Outputs

SUITES = {"voxels": conformance, ANY_GEOMETRY: geometry_conformance, "points": point_conformance}
SETTLED = 0.95  # warm-up ends when a pass is no longer this much faster than all before it
MOST_WARM_UPS, WARM_UP_BUDGET_MS = 20, 1500
PIECE_MS, FEWEST_PIECE_SITES = 30, 1000  # the size of the frames that show whether an engine remembers


class Session:
    def __init__(self) -> None:
        self._imports = Imports()

    def imports(self, by_plugins: bool = False) -> list[str]:
        return self._imports.by_plugins() if by_plugins else self._imports.everything()

    def start(self, engine: EngineSpec, network: NetworkSpec | None) -> Versions:
        self.engine, on_cuda = engine, engine.device == "cuda"
        if on_cuda:
            check_cuda(engine.precision)
        self.adapter = start_engine(engine)
        if network:
            self.load(network)
        return Versions(str(torch.__version__), torch.version.cuda if on_cuda else None)

    def pin(self, core: int) -> None:
        os.sched_setaffinity(0, {core})

    def load(self, network: NetworkSpec) -> Sizes:
        with self._imports.noting_data(network):
            self.spec, self.network = network, bound(network, self.adapter, self.engine.as_written)
        self.tolerance = tolerance_of(self.engine.precision, network.training)
        gc.collect()
        gc.freeze()  # or a collection during a pass would walk all of torch's objects
        return Sizes(self.network.parameters, self.network.encoder_parameters)

    def open_frames(
        self, frames: list[str], references: list[str], task: Task | None, verified_folder: str | None = None
    ) -> None:
        self.frames = [Frame.load(path) for path in frames]
        self.uploaded = [self.network.upload(frame) for frame in self.frames]
        self.judge = Judge(self.network, self.frames, references, task, self.tolerance)
        if verified_folder is not None:
            self.judge = self._int8 = Int8Judge(
                self.network, self.spec, self.frames, references, task, Path(verified_folder)
            )

    def _spare_frame(self) -> DeviceFrame:
        """One that is never timed."""
        return self.network.upload(thinned(max(self.frames, key=lambda frame: len(frame.coords)), seed=0))

    def _tune(self, spare: DeviceFrame, folder: str) -> float | None:
        """How long it took, for an engine that has a tuner."""
        self.adapter.tuning_folder, start = Path(folder), now_ms(self.adapter.device)
        tuned = self.adapter.tune(lambda: self.network.run(spare))
        return now_ms(self.adapter.device) - start if tuned else None

    def warm_up(self, tuning_folder: str) -> WarmedUp:
        """The first call, the engine's tuner and the warm-up."""
        spare = self._spare_frame()
        first_ms, tuning_ms = self._clocked(spare)[0], self._tune(spare, tuning_folder)
        # A long first call has warmed a CPU up. On a GPU it is mostly compiling and tuning.
        budget_ms = WARM_UP_BUDGET_MS - (first_ms if self.adapter.device.type == "cpu" and tuning_ms is None else 0)
        times: list[float] = []
        while len(times) < MOST_WARM_UPS and sum(times) < budget_ms:
            times.append(self._clocked(spare)[0])
            if len(times) > 1 and times[-1] > SETTLED * min(times[:-1]):
                break
        return WarmedUp(
            Process(first_call_ms=first_ms, tuning_ms=tuning_ms, warm_up_ms=times),
            settings={**self.adapter.effective_settings(), "threads": torch.get_num_threads()},
            composed=sorted(self.adapter.composed),
            fused=sorted(self.adapter.fused),
            dense_layers=sorted(self.adapter.dense_layers),
        )

    def visit_frames(self) -> list[CheckedPass]:
        """For a card: a frame's own size can still compile a kernel, and its reference must get there."""
        return [self.timed_pass(frame) for frame in range(len(self.frames))]

    def _clocked(self, frame: DeviceFrame) -> tuple[float, Outputs]:
        start = now_ms(self.adapter.device)
        outputs = self.network.run(frame)
        return now_ms(self.adapter.device) - start, outputs

    def timed_pass(self, frame: int) -> CheckedPass:
        before = system.waited_ms()
        ms, outputs = self._clocked(self.uploaded[frame])
        after = system.waited_ms()
        waited_ms = None if before is None or after is None else after - before
        return CheckedPass(frame, self.judge.check(frame, outputs), ms, waited_ms)

    def run_decoys(self, frame: int) -> None:
        remembering.run_decoys(self.network, self.frames[frame], self.spec.voxels)

    def find_remembering(self, frame: int, latency_ms: float, maps: bool) -> str | None:
        whole = self.frames[frame]
        sites = max(FEWEST_PIECE_SITES, int(len(whole.coords) * PIECE_MS / latency_ms))
        try:
            return remembering.find(self.network, whole, self.spec.voxels, sites, maps)
        except InputError as error:  # about frames of our making, so it is no error of the user's
            raise RuntimeError(error) from None

    def prepare_burst(self, seconds: float) -> None:
        self._burst = Burst(self.network, self.uploaded, seconds)

    def burst(self) -> Window:
        return self._burst.run()

    def check_burst(self) -> list[CheckedPass]:
        return self._burst.check(self.judge.check)

    def repeat(self) -> Repeat:
        return self.judge.check_repeat(self.network.run(self.uploaded[0]))

    def task_scores(self, positions: list[tuple[float, float]] | None) -> dict[str, float]:
        return self.judge.task_scores(positions)

    def kernel_maps(self, frame: int) -> KernelMaps | None:
        return profile.kernel_maps(self.network, self.uploaded[frame])

    def layer_times(self, frame: int) -> dict[str, float]:
        return profile.layer_times(self.network, self.uploaded[frame])

    def part_times(self, frame: int) -> dict[str, float]:
        return parts.part_times(self.network, self.uploaded[frame])

    def dense_gflops(self) -> float:
        return profile.dense_gflops(self.adapter)

    def host_limits(self) -> HostLimits:
        return host_limits.measure(self.adapter)

    def profiled_pass(self, frame: int) -> tuple[CheckedPass, list[Span]]:
        outputs, spans = marked_passes.timed(self.network, self.uploaded[frame])
        return CheckedPass(frame, self.judge.check(frame, outputs)), spans

    def traced_pass(self, frame: int, output: str) -> CheckedPass:
        outputs = marked_passes.traced(self.network, self.uploaded[frame], Path(output))
        return CheckedPass(frame, self.judge.check(frame, outputs))

    def measure_memory(self, frame: int, budget_s: float, insist: bool, tuning_folder: str) -> MemoryProbe:
        return memory.measure(
            self.network, self.frames[frame], budget_s, insist, lambda: self._tune(self._spare_frame(), tuning_folder)
        )

    def explain(self, frame: int) -> Diagnosis:
        traced = self.judge.traced
        return diagnosis.explain(self.network, self.spec, self.uploaded[frame], self.tolerance, traced)

    def verify(self, frame: int) -> CheckedPass:
        return CheckedPass(frame, self._int8.verify(frame))

    def verified(self) -> Verified:
        return self._int8.summary()

    def check_layers(self, frame: int) -> LayerCheck:
        return diagnosis.check_layers(self.network, self.spec, self.uploaded[frame])

    def sustain(self, points: list[list[str]], rate_hz: float, seconds: float) -> list[CheckedPass]:
        """From points on the host to outputs on the device, one frame per tick of the sensor."""
        clouds = [[load_arrays(path) for path in samples] for samples in points]
        passes: list[CheckedPass] = []
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            frame, start = len(passes) % len(clouds), now_ms(self.adapter.device)
            outputs = self.network.run(self.network.upload(voxelise_batch(clouds[frame], self.spec.voxels)))
            ms = now_ms(self.adapter.device) - start
            passes.append(CheckedPass(frame, self.judge.check(frame, outputs), ms))
            time.sleep(max(0.0, 1 / rate_hz - (now_ms(self.adapter.device) - start) / 1e3))
        return passes

    def infer(self, frame: str, output: str) -> None:
        outputs = self.network.run(self.network.upload(Frame.load(frame)), everything=True)
        save_arrays(Path(output), to_arrays(outputs))

    def answer(self, frame: str, output: str, task: Task, twice: bool) -> tuple[float, str | None]:
        return answer.answer(self.network, Frame.load(frame), task, self.tolerance if twice else None, Path(output))

    def segment(self, frame: str, name: str, output: str) -> TilePass:
        return tiles.segment(self.network, Frame.load(frame), name, Path(output))

    def reference_outputs(self, frame: str, output: str) -> list[LayerFacts]:
        outputs, layers = profile.run_and_count(self.network, self.network.upload(Frame.load(frame)))
        arrays = self.network.arrays(outputs)
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise InputError("the network's float64 outputs are not finite: check the weights and the input features")
        save_arrays(Path(output), without_zeros(arrays))
        return layers

    def trace_graph(self, network: NetworkSpec, frame: str, output: str) -> Graph:
        from sparsebench.worker.probes.graph_trace import trace  # it needs the oracle's torch, not any engine's

        graph, arrays = trace(network, Frame.load(frame))
        save_arrays(Path(output), arrays)
        return graph

    def calibrate(self, network: NetworkSpec, frames: list[str], keep_wide: list[str], wide_ends: bool) -> Calibration:
        return calibration.calibrate(network, map(Frame.load, frames), keep_wide, wide_ends)

    def convert_checkpoint(
        self, network: NetworkSpec, source: str | None, output: str, prefix: str | None, layout: str | None
    ) -> str | None:
        with self._imports.noting_data(network):
            backbone = build_backbone(network)
        if source is None:
            assert isinstance(backbone, Model)
            save_arrays(Path(output), model_weights(backbone, None))
            return backbone.engine
        try:
            save_arrays(Path(output), checkpoint.convert(backbone, Path(source), prefix, layout))
        except InputError as error:
            raise InputError(f"{source}: {error}") from None
        return backbone.engine if isinstance(backbone, Model) else None

    def conformance_cases(self) -> list[str]:
        if self.engine.precision == INT8:
            return int8_conformance.cases(self.adapter)
        return [case for offer in self.adapter.offers for case in SUITES[offer].CASES]

    def conform(self, case: str, seed: int) -> Conformance:
        if self.engine.precision == INT8:
            return int8_conformance.check(case, start_engine(self.engine), seed)
        suite = next(suite for suite in SUITES.values() if case in suite.CASES)
        return suite.check(case, start_engine(self.engine), seed)
