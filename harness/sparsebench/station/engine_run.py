"""One engine's part in a job. A failure ends its part and nobody else's."""

from __future__ import annotations

import copy
import functools
import os
import statistics
from collections import Counter
from contextlib import suppress
from typing import Any, Callable, TypeVar, cast

from sparsebench.common.parity import Parity, tolerance_of, worst
from sparsebench.station.child import WorkerFailed
from sparsebench.station.devices.sensors import Sensors, Telemetry, mean_power_w
from sparsebench.station.tasks import Entrant, JobTask
from sparsebench.station.variables import EXACT_MEMORY
from sparsebench.station.workers import Worker

SHORTEST_WINDOW_S = 1  # for energy: ten steps of NVML's counter
SHORTEST_WATCH_MS = 500  # of timed passes, to tell a neighbour from a passing burst
Step = TypeVar("Step", bound=Callable[..., None])


def _while_in(step: Step) -> Step:
    @functools.wraps(step)
    def guarded(self: Contestant, *args: Any, **kwargs: Any) -> None:
        try:
            if self.ok:
                step(self, *args, **kwargs)
        except WorkerFailed as failure:
            self.close()
            if self.ok:  # a mismatch stands, even if explaining it crashes
                self.case.update(status=failure.status, reason=failure.reason)

    return cast(Step, guarded)


def _probe(name: str) -> Callable[[Step], Step]:
    """A step whose failure costs only its own figure. It is not tried again, and the process is replaced."""

    def decorate(step: Step) -> Step:
        @functools.wraps(step)
        def guarded(self: Contestant, *args: Any, **kwargs: Any) -> None:
            try:
                if name not in self.case["failed_probes"]:
                    step(self, *args, **kwargs)
            except WorkerFailed as failure:
                if not self.ok:
                    raise
                self.case["failed_probes"][name] = f"{failure.status}: {failure.reason}"
                self.restart()

        return _while_in(cast(Step, guarded))

    return decorate


class Contestant:
    def __init__(self, entrant: Entrant, job: JobTask, sensors: Sensors, start: Callable[..., Worker]) -> None:
        self.case: dict[str, Any] = {"status": "ok", "processes": [], "failed_probes": {}, "stack": None}
        self.case.update(copy.deepcopy(entrant["case"]))  # a records.Case
        self.job, self.sensors, self.telemetry = job, sensors, Telemetry(sensors)
        self._start = functools.partial(start, entrant["launch"], job["schedule"]["timeout_s"])
        self._worker: Worker | None = None
        self._worst, self._checked = Parity(0.0, 0.0), 0
        self._imports: list[list[str]] = []  # of each process
        self._waiting: list[float] = []  # each pass's share
        self._core: int | None = None

    @property
    def ok(self) -> bool:
        return self.case["status"] == "ok"

    @property
    def latencies(self) -> list[list[float]]:
        return [process["latency_ms"] for process in self.case["processes"]]

    @property
    def worker(self) -> Worker:
        assert self._worker is not None
        return self._worker

    @property
    def imports(self) -> list[str]:
        """What only one of several processes loaded was generated there, or served a compiler whose cache was cold."""
        counts = Counter(path for paths in self._imports for path in paths)
        return sorted(path for path, count in counts.items() if count >= min(2, len(self._imports)))

    @_while_in
    def launch(self, for_memory: bool = False) -> None:
        """Start a fresh process, without waiting for it."""
        self._worker = self._start(EXACT_MEMORY if for_memory else {})

    @_while_in
    def begin_loading(self) -> None:
        self.worker.send("load", network=self.job["network"])

    @_while_in
    def await_loading(self) -> None:
        job = self.job
        try:
            found = self.worker.receive()
        except WorkerFailed:
            with suppress(WorkerFailed):  # the answer to `load`, so that the worker can still name its imports
                self.worker.receive()
            raise
        self._sizes = self.worker.receive()
        self.worker.call("open_frames", frames=job["frames"], references=job["references"], task=job["task"])
        self.case["stack"].update(torch=found["torch"], cuda=found["cuda"])

    @_while_in
    def pin(self, core: int) -> None:
        self._core = core
        self.worker.pin(core)

    def restart(self) -> None:
        self.close()
        self.launch()
        self.begin_loading()
        self.await_loading()
        if self._core is not None:
            self.pin(self._core)
        self.rehearse()

    @_while_in
    def rehearse(self) -> None:
        """Passes that count for nothing but a failure."""
        self.worker.call("warm_up")
        self.worker.call("timed_pass", frame=self.job["largest_frame"])

    @_while_in
    def measure_memory(self, insist: bool, used_before_mb: float | None) -> None:
        frame, budget_s = self.job["largest_frame"], self.job["schedule"]["process_s"]
        try:
            figures = self.worker.call("measure_memory", frame=frame, budget_s=budget_s, insist=insist)
        except WorkerFailed as failure:
            if failure.status != "crashed":
                raise
            # If the engine is at fault and not the probe, the timed passes will show it.
            self.case["failed_probes"]["memory"] = f"{failure.status}: {failure.reason}"
            return
        # The device's account is of all its users, so it is never taken to be below what is certainly ours.
        certain_mb = figures.pop("certain_mb", 0.0)
        if used_before_mb is not None and (now := self.sensors.memory_mb()):
            figures["device_mb"] = max(now[0] - used_before_mb, certain_mb)
        self.case["memory"] = {"weights_mb": self._sizes["weights_mb"], **figures}

    @_while_in
    def warm_up(self) -> None:
        found = self.worker.call("warm_up")
        self.case.update({key: found.pop(key) for key in ("settings", "composed", "fused")})
        self.case["processes"].append({**found, "latency_ms": [], "kernel_map_ms": []})

    @_probe("decoys")
    def run_decoys(self) -> None:
        self.worker.call("run_decoys", frame=0)

    @_probe("remembering")
    def find_remembering(self) -> None:
        latency_ms = statistics.median(self.latencies[-1])
        if evidence := self.worker.call("find_remembering", frame=self.job["typical_frame"], latency_ms=latency_ms):
            self.case.update(status="unsupported", reason=evidence)

    @_while_in
    def timed_pass(self) -> None:
        samples = self.latencies[-1]
        frame = len(samples) % len(self.job["frames"])
        found = self.worker.call("timed_pass", frame=frame)
        self.telemetry.glance()
        samples.append(found["ms"])
        # More threads than cores wait for each other, and not for a neighbour.
        if found["waited_ms"] is not None and self.job["record"]["threads"] <= len(os.sched_getaffinity(0)):
            self._waiting.append(found["waited_ms"] / found["ms"])
        self._judge([{"frame": frame, "parity": found["parity"]}])

    def _judge(self, checks: list[dict[str, Any]]) -> None:
        limits = tolerance_of(self.job["record"]["precision"], self.job["network"]["training"])
        for check in checks:
            parity = Parity(**check["parity"])
            self._worst, self._checked = worst([self._worst, parity]), self._checked + 1
            self.case["parity"] = {
                "passes": self._checked,
                "rel_l2": self._worst.rel_l2,
                "worst_row": self._worst.worst_row,
                "rel_l2_limit": limits.rel_l2,
                "worst_row_limit": limits.worst_row,
                "gradient": self._worst.gradient,
                "gradient_limit": limits.gradient,
            }
            if parity.fault:
                self.case.update(status="mismatch", reason=parity.detail)
                self.case["diagnosis"] = self.worker.call("explain", frame=check["frame"])
                self.case["reason"] = f"{describe(self.case['diagnosis'])}. {parity.detail}"
                self.close()
                return

    @_probe("kernel maps")
    def time_kernel_maps(self) -> None:
        if found := self.worker.call("kernel_maps", frame=self.job["typical_frame"]):
            process = self.case["processes"][-1]
            self.case["kernel_maps"], process["map_ms_by_layer"] = found["maps"], found["by_layer_ms"]
            process["kernel_map_ms"].append(sum(found["by_layer_ms"].values()))

    @_probe("layers")
    def time_layers(self) -> None:
        process, frame = self.case["processes"][-1], self.job["typical_frame"]
        process["layer_ms"] = self.worker.call("layer_times", frame=frame)
        process["part_ms"] = self.worker.call("part_times", frame=frame)

    @_probe("energy")
    def measure_energy(self) -> None:
        """Passes follow each other without a pause, and are checked once the sensor has been read."""
        seconds = self.job["energy_s"]
        self.worker.call("prepare_burst", seconds=seconds)
        with self.telemetry.watching() as readings:
            self.worker.send("burst")
            window = self.worker.receive(extra_s=seconds)
        self._judge(self.worker.call("check_burst"))
        power_w = mean_power_w(readings)
        if self.ok and power_w and window["seconds"] >= SHORTEST_WINDOW_S:
            self.case["processes"][-1]["energy"] = {**window, "power_w": power_w}

    @_probe("task scores")
    def score(self) -> None:
        positions = self.job["positions"]
        self.case["task"] = self.worker.call("task_scores", positions=positions if all(positions) else None)

    @_probe("dense rate")
    def measure_dense_rate(self) -> None:
        self.case["dense_gflops"] = self.worker.call("dense_gflops")

    @_while_in
    def check_again(self) -> None:
        """The engine's own noise, and a training step's layers."""
        again = self.worker.call("repeat")
        self.case["self_rel_l2"] = again["self_rel_l2"]
        if again["parity"]["fault"]:
            self._judge([again])
        elif self.job["network"]["training"]:
            self._check_layers()

    def _check_layers(self) -> None:
        found = self.worker.call("check_layers", frame=self.job["typical_frame"])
        self.case["layer_rel_l2"] = found["rel_l2"]
        if found["fault"]:
            self.case["diagnosis"] = {key: found[key] for key in ("layer", "fault", "detail")}
            self.case.update(status="mismatch", reason=f"{describe(self.case['diagnosis'])}. {found['detail']}")
            self.close()

    @_while_in
    def sustain(self, seconds: float) -> None:
        rate_hz = self.job["rate_hz"]
        self.worker.call("warm_up")
        with self.telemetry.watching():
            self.worker.send("sustain", points=self.job["points"], rate_hz=rate_hz, seconds=seconds)
            found = self.worker.receive(extra_s=seconds)
        self.case["sustained"] = {"rate_hz": rate_hz, "samples_ms": found["samples_ms"]}
        self._judge(found["checks"])

    def close(self) -> None:
        """After a failure too, since an engine that refuses a layer may be edited to take it."""
        if self._worker is not None:
            with self._worker as worker, suppress(WorkerFailed):
                self._worker = None
                if worker.idle:
                    self._imports.append(worker.call("imports"))

    def finish(self) -> None:
        self.case["telemetry"] = self.telemetry.summary()
        if self._waiting and sum(map(sum, self.latencies)) >= SHORTEST_WATCH_MS:
            self.case["waiting_share"] = statistics.median(self._waiting)
        if not self.ok:
            self.case["failed_probes"] = {}
        if "kernel maps" in self.case["failed_probes"]:  # or it would rest on some of the processes alone
            self.case["kernel_maps"] = None
            for process in self.case["processes"]:
                process.update(kernel_map_ms=[], map_ms_by_layer={})


def describe(diagnosis: dict[str, Any]) -> str:
    faults = {"sites": "wrong sites", "values": "wrong values", "non-finite": "non-finite numbers"}
    where = "no single layer is past the tolerance"
    if diagnosis.get("fault"):
        where = f"layer {diagnosis['layer']} is the first to diverge, with {faults[diagnosis['fault']]}"
    if "unstable" not in diagnosis:
        return where
    return f"{where}; the engine {'differs from itself between passes' if diagnosis['unstable'] else 'repeats itself'}"
