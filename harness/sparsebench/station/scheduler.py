"""Who runs when. Processes start and load together, since nothing is timed then; after that one runs at a time."""

from __future__ import annotations

import random
import time
from contextlib import ExitStack, contextmanager
from typing import Any, Callable, Iterator

from sparsebench.station.devices.sensors import Sensors
from sparsebench.station.engine_run import Contestant
from sparsebench.station.resources import QuietCore, available_memory
from sparsebench.station.stopping import reason_to_stop
from sparsebench.station.tasks import JobTask

MEMORY_HEADROOM = 0.8
STEADY_ALLOCATOR_GROWTH = 1.5  # a timing process keeps freed memory, which the probe's hands back
SLOW_TURN_S = 2  # above this, kernel maps and layers are timed in the first process only
ENERGY_ROUNDS = 3
QUIET_S = 15


def still_in(contestants: list[Contestant]) -> list[Contestant]:
    return [contestant for contestant in contestants if contestant.ok]


def _shuffled(contestants: list[Contestant]) -> list[Contestant]:
    return random.sample(still_in(contestants), len(still_in(contestants)))


@contextmanager
def _launched(group: list[Contestant], for_memory: bool = False) -> Iterator[None]:
    with ExitStack() as stack:
        for contestant in group:
            stack.callback(contestant.close)
            contestant.launch(for_memory)
        yield


def _load(group: list[Contestant]) -> None:
    for contestant in group:
        contestant.begin_loading()
    for contestant in group:
        contestant.await_loading()


class Contest:
    def __init__(
        self, contestants: list[Contestant], job: JobTask, sensors: Sensors, on_gpu: bool, say: Callable[[str], None]
    ) -> None:
        self.contestants, self.job, self.sensors, self.on_gpu, self.say = contestants, job, sensors, on_gpu, say
        self.schedule, self.gate, self.device = job["schedule"], job["gate"], sensors.device()
        self.quiet_core = QuietCore()
        self._energy_s = 0.0  # only the first rounds spend it, so it says nothing of how long the next will take

    def run(self) -> dict[str, Any]:
        """Fills in the contestants' cases, and returns a records.Sampling."""
        self.measure_memory()
        sampling = self._take_turns()
        if seconds := self.job["sustain_s"]:
            for contestant in still_in(self.contestants):
                self.say(f"  {contestant.case['engine']}: sustained run of {seconds:g} s")
                with self._watched([contestant]):
                    contestant.sustain(seconds)
        for contestant in self.contestants:
            contestant.finish()
        return sampling

    def rehearse(self) -> None:
        for contestant in self.contestants:
            with _launched([contestant]):
                _load([contestant])
                contestant.rehearse()

    def measure_memory(self) -> None:
        """One model at a time: whether they fit together is not known yet. On a GPU, also one process at a time."""
        for group in [[one] for one in self.contestants] if self.on_gpu else [self.contestants]:
            before = self.sensors.memory_mb() if self.on_gpu else None
            with _launched(group, for_memory=True):
                for contestant in group:
                    _load([contestant])
                    contestant.measure_memory(self.gate is not None, before and before[0])
                    contestant.close()

    def _fit_together(self) -> bool:
        memories = [contestant.case.get("memory", {}) for contestant in still_in(self.contestants)]
        if known := [memory for memory in memories if memory]:  # one whose probe failed is taken to be as large as any
            memories = [memory or max(known, key=lambda one: one["process_mb"]) for memory in memories]
        host_mb, device_mb = (sum(memory.get(key, 0) for memory in memories) for key in ("process_mb", "device_mb"))
        device = self.sensors.memory_mb()
        fit = (
            STEADY_ALLOCATOR_GROWTH * host_mb * 1e6 < MEMORY_HEADROOM * available_memory() and not self.device.exclusive
        )
        return len(memories) < 2 or (fit and (device is None or device_mb < MEMORY_HEADROOM * device[1]))

    def _take_turns(self) -> dict[str, Any]:
        looks, together = self.schedule["looks"], self._fit_together()
        if not together:
            self.say(
                "  the engines do not fit on the machine together, so whole processes take turns in place of passes"
            )
        start = spoke = time.monotonic()
        for done in range(1, looks[-1] + 1):
            for group in [still_in(self.contestants)] if together else [[one] for one in _shuffled(self.contestants)]:
                self._round(group, done)
            seconds = time.monotonic() - start
            latencies = [one.latencies if one.ok else None for one in self.contestants]
            stopped_by = reason_to_stop(
                latencies, done, seconds - self._energy_s, self.schedule, self.job["t_quantiles"], self.gate
            )
            if stopped_by:
                break
            if time.monotonic() - spoke > QUIET_S:
                spoke = time.monotonic()
                self.say(f"  {done} of at most {looks[-1]} processes for each engine, after {seconds:.0f} s")
        return {
            "looks": looks,
            "error_rate": self.schedule["error_rate"],
            "stopped_by": stopped_by,
            "interleaved": together,
            "seconds": seconds,
        }

    @contextmanager
    def _watched(self, group: list[Contestant]) -> Iterator[None]:
        """Fresh processes, loaded; before and after them, whoever else uses the device."""
        rivals = [self.sensors.rivals()]
        with _launched(group):
            _load(group)
            yield
        rivals.append(self.sensors.rivals())
        for contestant in group:
            contestant.telemetry.rivals += rivals

    def _round(self, group: list[Contestant], number: int) -> None:
        """A fresh process for each engine. Every frame is timed equally often."""
        frames = len(self.job["frames"])
        with self._watched(group):
            if self.job["record"]["threads"] == 1 and not self.on_gpu:
                # On a shared host each core has its own neighbours, whose noise cancels only on one core.
                core = self.quiet_core()
                for contestant in group:
                    contestant.pin(core)
            for contestant in _shuffled(group):
                contestant.warm_up()
                if number == 1:
                    contestant.run_decoys()
            start, turns = time.monotonic(), 0
            while still_in(group) and (
                not turns or turns % frames or time.monotonic() - start < self.schedule["process_s"] * len(group)
            ):
                for contestant in _shuffled(group):
                    contestant.timed_pass()
                turns += 1
            slow = time.monotonic() - start >= SLOW_TURN_S * turns
            if number == 1:
                for contestant in group:
                    contestant.check_again()
                    contestant.score()
                    contestant.find_remembering()
                    contestant.measure_dense_rate()
            if number == 1 or self.gate or not slow:
                for _ in range(min(max(turns // 5, 1), 10)):
                    for contestant in _shuffled(group):
                        contestant.time_kernel_maps()
                for contestant in _shuffled(group):
                    contestant.time_layers()
            if number <= ENERGY_ROUNDS and self.device.power_scope and self.job["energy_s"] and not self.gate:
                start = time.monotonic()
                for contestant in _shuffled(group):
                    contestant.measure_energy()
                self._energy_s += time.monotonic() - start
