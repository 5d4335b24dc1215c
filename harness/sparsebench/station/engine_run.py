"""One engine's part in a job. A failure ends its part and nobody else's."""

from __future__ import annotations

import copy
import functools
import os
import statistics
from collections import Counter
from contextlib import suppress
from typing import Any, Callable, TypeVar, cast

from sparsebench.common.errors import EngineFailed
from sparsebench.common.parity import Parity, Tolerance, tolerance_of
from sparsebench.common.precisions import INT8, PRECISIONS
from sparsebench.common.records import Diagnosis, Energy, ParityFacts, Process, Sustained
from sparsebench.common.requests import CheckedPass, Requests
from sparsebench.common.specs import EngineEntry, JobSpec, NetworkSpec, WorkerSpec
from sparsebench.station.devices.sensors import SensorLog, Sensors, mean_power_w
from sparsebench.station.variables import EXACT_MEMORY, Variables
from sparsebench.station.workers import Worker

SHORTEST_WINDOW_S = 1  # for energy: ten steps of NVML's counter
SHORTEST_WATCH_MS = 500  # of timed passes, to tell a neighbour from a passing burst
FAULTS = {"sites": "wrong sites", "values": "wrong values", "non-finite": "non-finite numbers"}
Step = TypeVar("Step", bound=Callable[..., None])


def while_ok(step: Step) -> Step:
    """A step that is skipped once the engine has failed, and whose failure is the engine's."""

    @functools.wraps(step)
    def guarded(self: EngineRun, *args: Any, **kwargs: Any) -> None:
        try:
            if self.ok:
                step(self, *args, **kwargs)
        except EngineFailed as failure:
            self.close()
            if self.ok:  # a mismatch stands, even if explaining it crashes
                self.case.status, self.case.reason = failure.status, failure.reason

    return cast(Step, guarded)


def probe(name: str) -> Callable[[Step], Step]:
    """A step whose failure costs only its own figure. It is not tried again, and the process is replaced."""

    def decorate(step: Step) -> Step:
        @functools.wraps(step)
        def guarded(self: EngineRun) -> None:
            try:
                if name not in self.case.failed_probes:
                    step(self)
            except EngineFailed as failure:
                if not self.ok:
                    raise
                self.case.failed_probes[name] = f"{failure.status}: {failure.reason}"
                self.restart()

        return while_ok(cast(Step, guarded))

    return decorate


class EngineRun:
    def __init__(
        self,
        entry: EngineEntry,
        job: JobSpec,
        sensors: Sensors,
        start: Callable[[WorkerSpec, float, Variables, NetworkSpec | None], Worker],
        tuning_folder: str,
    ) -> None:
        self.case, self.spec, self.job, self._start = copy.deepcopy(entry.case), entry.worker, job, start
        self.sensors, self.sensor_log, self.tuning_folder = sensors, SensorLog(sensors), tuning_folder
        self.compiled = False  # during the memory probe, whose figures then include the compiler's
        self._worker: Worker | None = None
        self._core: int | None = None
        self._in_int8 = job.facts.precision == INT8
        self._limits: Tolerance | None = None  # in int8, where the worker sets them
        self._checks: list[Parity] = []
        self._imports: list[list[str]] = []  # of each process
        self._waiting: list[float] = []  # each pass's share

    @property
    def ok(self) -> bool:
        return self.case.status == "ok"

    @property
    def latencies(self) -> list[list[float]]:
        return [process.latency_ms for process in self.case.processes]

    @property
    def map_times(self) -> list[list[float]]:
        return [process.kernel_map_ms for process in self.case.processes]

    @property
    def imports(self) -> list[str]:
        """What only one of several processes loaded was generated there, or served a compiler whose cache was cold."""
        counts = Counter(path for paths in self._imports for path in paths)
        return sorted(path for path, count in counts.items() if count >= min(2, len(self._imports)))

    @property
    def _process(self) -> Process:
        return self.case.processes[-1]

    def _ask(self, extra_s: float = 0) -> Requests:
        assert self._worker is not None
        return self._worker.requests(extra_s)

    @while_ok
    def launch(self, for_memory: bool = False) -> None:
        """Start a fresh process, without waiting for it. One for the memory probe loads no network yet."""
        assert self.spec is not None
        self._for_memory = for_memory
        variables, network = (EXACT_MEMORY, None) if for_memory else ({}, self.job.network)
        self._worker = self._start(self.spec, self.job.schedule.timeout_s, variables, network)

    @while_ok
    def await_start(self) -> None:
        assert self._worker is not None and self.case.stack is not None
        versions = self._worker.started()
        self.case.stack.torch, self.case.stack.cuda = versions.torch, versions.cuda
        if not self._for_memory:
            self._open_frames()

    @while_ok
    def begin_loading(self) -> None:
        """In a process for the memory probe, without waiting."""
        assert self._worker is not None
        self._worker.unawaited().load(self.job.network)

    @while_ok
    def await_loading(self) -> None:
        assert self._worker is not None
        self._worker.receive()
        self._open_frames()

    def _open_frames(self) -> None:
        verified_folder = f"{self.tuning_folder}.verified" if self._in_int8 else None
        self._ask().open_frames(self.job.frames, self.job.references, self.job.task, verified_folder)

    @while_ok
    def pin(self, core: int) -> None:
        self._core = core
        self._ask().pin(core)

    def restart(self) -> None:
        self.close()
        self.launch()
        self.await_start()
        if self._core is not None:
            self.pin(self._core)
        self.rehearse()

    @while_ok
    def rehearse(self) -> None:
        """Passes that count for nothing but a failure."""
        self._ask().warm_up(self.tuning_folder)
        self._ask().timed_pass(self.job.facts.input.largest_frame)

    @while_ok
    def measure_memory(self, used_before_mb: float | None) -> None:
        schedule = self.job.schedule
        frame, budget_s = self.job.facts.input.largest_frame, max(schedule.memory_s, schedule.process_s)
        try:
            found = self._ask().measure_memory(frame, budget_s, self.job.gate is not None, self.tuning_folder)
        except EngineFailed as failure:
            if failure.status != "crashed":
                raise
            # If the engine is at fault and not the probe, the timed passes will show it.
            self.case.failed_probes["memory"] = f"{failure.status}: {failure.reason}"
            return
        assert self._worker is not None
        memory, self.compiled = found.memory, self._worker.has_compiled()
        self.case.tuning_ms = self.case.tuning_ms or found.tuning_ms  # a later process may find the choices saved
        # The device's account is of all its users, so it is never taken to be below what is certainly ours.
        certain_mb, memory.device_mb = memory.device_mb or 0, None
        if used_before_mb is not None and (now := self.sensors.memory_mb()):
            memory.device_mb = max(now[0] - used_before_mb, certain_mb)
        self.case.memory = memory
        if self._in_int8:
            self._verify_frames()

    def _verify_frames(self) -> None:
        """In the engine's first process, once it is tuned, so that no timing process need pause for it."""
        for frame in range(len(self.job.frames)):
            found = self._ask().verify(frame)
            if found.parity.fault:
                self._judge([found])
                return

    @while_ok
    def warm_up(self) -> None:
        found = self._ask().warm_up(self.tuning_folder)
        self.case.settings, self.case.composed, self.case.fused = found.settings, found.composed, found.fused
        self.case.dense_layers = found.dense_layers
        self.case.processes.append(found.process)

    @while_ok
    def visit_frames(self) -> None:
        passes = self._ask().visit_frames()
        self._process.warm_up_ms += [one.ms for one in passes]
        self._judge([one for one in passes if one.parity.fault])

    @while_ok
    def timed_pass(self) -> None:
        found = self._ask().timed_pass(len(self._process.latency_ms) % len(self.job.frames))
        self.sensor_log.glance()
        self._process.latency_ms.append(found.ms)
        # More threads than cores wait for each other, and not for a neighbour.
        if found.waited_ms is not None and self.job.facts.threads <= len(os.sched_getaffinity(0)):
            self._waiting.append(found.waited_ms / found.ms)
        self._judge([found])

    @while_ok
    def sustain(self, seconds: float) -> None:
        self._ask().warm_up(self.tuning_folder)
        if self.spec and self.spec.engine.device == "cuda":
            self._ask().visit_frames()
        with self.sensor_log.watching():
            passes = self._ask(seconds).sustain(self.job.points, self.job.rate_hz, seconds)
        self.case.sustained = Sustained(self.job.rate_hz, [one.ms for one in passes])
        self._judge(passes)

    def _judge(self, passes: list[CheckedPass]) -> None:
        for one in passes:
            self._checks.append(one.parity)
            if one.parity.fault:
                self.case.status, self.case.reason = "mismatch", one.parity.detail
                self._mismatch(self._ask().explain(one.frame), one.parity.detail)
                return
        if self._in_int8 and self.case.int8 and any(one.parity.rel_l2 for one in passes):
            self._note_verified()  # it may have ceased to be repeatable

    def _mismatch(self, diagnosis: Diagnosis, detail: str) -> None:
        where = "no single layer is past the tolerance"
        if diagnosis.fault:
            where = f"layer {diagnosis.layer} is the first to diverge, with {FAULTS[diagnosis.fault]}"
        if diagnosis.unstable is not None:
            where += f"; the engine {'differs from itself between passes' if diagnosis.unstable else 'repeats itself'}"
        self.case.status, self.case.reason, self.case.diagnosis = "mismatch", f"{where}. {detail}", diagnosis
        self.close()

    @while_ok
    def check_again(self) -> None:
        """The engine's own noise, and each layer alone wherever the whole network's tolerance could hide a fault."""
        again = self._ask().repeat()
        self.case.self_rel_l2 = again.self_rel_l2
        if again.checked.parity.fault:
            self._judge([again.checked])
        elif self._in_int8:
            self._note_verified()
        elif self.job.network.training or PRECISIONS[self.job.facts.precision].hides_faults:
            found = self._ask().check_layers(self.job.facts.input.typical_frame)
            self.case.layer_rel_l2, self.case.layer_gain = found.parity.rel_l2, found.gain
            if found.parity.fault:
                self._mismatch(Diagnosis(found.layer, found.parity.fault, found.parity.detail), found.parity.detail)

    def _note_verified(self) -> None:
        found = self._ask().verified()
        self.case.layer_rel_l2, self.case.layer_gain = found.layers.parity.rel_l2, found.layers.gain
        self.case.int8, self._limits = found.cost, found.limits

    @probe("decoys")
    def run_decoys(self) -> None:
        self._ask().run_decoys(frame=0)

    @probe("remembering")
    def find_remembering(self) -> None:
        latency_ms = statistics.median(self._process.latency_ms)
        maps = bool(self.case.kernel_maps) and "kernel maps" not in self.case.failed_probes
        if evidence := self._ask().find_remembering(self.job.facts.input.typical_frame, latency_ms, maps):
            self.case.status, self.case.reason = "unsupported", evidence

    @probe("kernel maps")
    def time_kernel_maps(self) -> None:
        if found := self._ask().kernel_maps(self.job.facts.input.typical_frame):
            self.case.kernel_maps, self._process.map_ms_by_layer = found.count, found.ms_by_layer
            self._process.kernel_map_ms.append(sum(found.ms_by_layer.values()))

    @probe("layers")
    def time_layers(self) -> None:
        self._process.layer_ms = self._ask().layer_times(self.job.facts.input.typical_frame)
        self._process.part_ms = self._ask().part_times(self.job.facts.input.typical_frame)

    @probe("energy")
    def measure_energy(self) -> None:
        """Passes follow each other without a pause, and are checked once the sensor has been read."""
        self._ask().prepare_burst(self.job.energy_s)
        with self.sensor_log.watching() as readings:
            window = self._ask(self.job.energy_s).burst()
        self._judge(self._ask().check_burst())
        power_w = mean_power_w(readings, self.sensors.lag_s)
        if self.ok and power_w and window.seconds >= SHORTEST_WINDOW_S:
            self._process.energy = Energy(window.seconds, window.passes, power_w)

    @probe("task scores")
    def score(self) -> None:
        self.case.task = self._ask().task_scores(self.job.positions)

    @probe("dense rate")
    def measure_dense_rate(self) -> None:
        if not self._in_int8:  # in which torch has no dense convolution
            self.case.dense_gflops = self._ask().dense_gflops()

    def close(self) -> None:
        """It names its imports after a failure too, since an engine that refuses a layer may be edited to take it."""
        if self._worker is not None:
            with self._worker as worker, suppress(EngineFailed):
                self._worker = None
                if worker.idle:
                    self._imports.append(worker.requests().imports())

    def finish(self) -> None:
        case = self.case
        case.telemetry = self.sensor_log.summary()
        if self._checks:
            limits = self._limits or tolerance_of(self.job.facts.precision, self.job.network.training)
            case.parity = ParityFacts.of(self._checks, limits)
        if self._waiting and sum(map(sum, self.latencies)) >= SHORTEST_WATCH_MS:
            case.waiting_share = statistics.median(self._waiting)
        if not self.ok:
            case.failed_probes = {}
        if "kernel maps" in case.failed_probes:  # or the figure would rest on some of the processes alone
            case.kernel_maps = None
            for process in case.processes:
                process.kernel_map_ms, process.map_ms_by_layer = [], {}
