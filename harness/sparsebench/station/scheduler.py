"""Who runs when. Processes start and load together, since nothing is timed then; after that one runs at a time."""

from __future__ import annotations

import random
import time
from contextlib import ExitStack, contextmanager
from typing import Callable, Iterator

from sparsebench.common.records import Sampling
from sparsebench.common.specs import JobSpec
from sparsebench.station.devices.sensors import Sensors
from sparsebench.station.engine_run import EngineRun
from sparsebench.station.resources import QuietCore, available_memory
from sparsebench.station.stopping import reason_to_stop

MEMORY_HEADROOM = 0.8
STEADY_ALLOCATOR_GROWTH = 1.5  # a timing process keeps freed memory, which the probe's hands back
SLOW_TURN_S = 2  # above this, kernel maps and layers are timed in the first process only
ENERGY_ROUNDS = 3
QUIET_S = 15


def running(runs: list[EngineRun]) -> list[EngineRun]:
    return [run for run in runs if run.ok]


def _shuffled(runs: list[EngineRun]) -> list[EngineRun]:
    return random.sample(running(runs), len(running(runs)))


@contextmanager
def _launched(group: list[EngineRun], for_memory: bool = False) -> Iterator[None]:
    with ExitStack() as stack:
        for run in group:
            stack.callback(run.close)
            run.launch(for_memory)
        yield


class Scheduler:
    def __init__(
        self, runs: list[EngineRun], job: JobSpec, sensors: Sensors, on_gpu: bool, say: Callable[[str], None]
    ) -> None:
        self.runs, self.job, self.sensors, self.on_gpu, self.say = runs, job, sensors, on_gpu, say
        self.schedule, self.gate, self.device = job.schedule, job.gate, sensors.device()
        self.quiet_core = QuietCore()
        self._energy_s = 0.0  # only the first rounds spend it, so it says nothing of how long the next will take

    def measure(self) -> Sampling:
        """Fills in the engines' cases."""
        if self.device.power_problem and self.job.energy_s and not self.gate:
            self.say(f"  {self.device.power_problem}")
        self.measure_memory()
        sampling = self._take_turns()
        if seconds := self.job.sustain_s:
            for run in running(self.runs):
                self.say(f"  {run.case.engine}: sustained run of {seconds:g} s")
                with self._watched([run]):
                    run.sustain(seconds)
        for run in self.runs:
            run.finish()
        return sampling

    def rehearse(self) -> None:
        for run in self.runs:
            with _launched([run]):
                run.await_start()
                run.rehearse()

    def measure_memory(self) -> None:
        """One model at a time: whether they fit together is not known yet. On a GPU, also one process at a time."""
        for group in [[one] for one in self.runs] if self.on_gpu else [self.runs]:
            before = self.sensors.memory_mb() if self.on_gpu else None
            with _launched(group, for_memory=True):
                for run in group:
                    run.await_start()
                    run.measure_memory(before[0] if before else None)
                    run.close()

    def _fit_together(self) -> bool:
        runs = running(self.runs)
        known = [run.case.memory for run in runs if run.case.memory]
        if len(runs) < 2 or not known:
            return True
        largest = max(known, key=lambda memory: memory.process_mb)
        memories = [run.case.memory or largest for run in runs]  # which stands for any whose probe failed
        host_bytes = STEADY_ALLOCATOR_GROWTH * sum(memory.process_mb for memory in memories) * 1e6
        if self.device.exclusive or host_bytes >= MEMORY_HEADROOM * available_memory():
            return False
        device = self.sensors.memory_mb()
        return device is None or sum(memory.device_mb or 0 for memory in memories) < MEMORY_HEADROOM * device[1]

    def _take_turns(self) -> Sampling:
        looks, together = self.schedule.looks, self._fit_together()
        if not together:
            self.say(
                "  the engines do not fit on the machine together, so whole processes take turns in place of passes"
            )
        start = spoke = time.monotonic()
        for done in range(1, looks[-1] + 1):
            for group in [running(self.runs)] if together else [[one] for one in _shuffled(self.runs)]:
                self._round(group, done)
            seconds = time.monotonic() - start
            latencies = [one.latencies if one.ok else None for one in self.runs]
            stopped_by = reason_to_stop(
                latencies, done, seconds - self._energy_s, self.schedule, self.job.t_quantiles, self.gate
            )
            if stopped_by:
                return Sampling(list(looks), self.schedule.error_rate, stopped_by, together, seconds)
            if time.monotonic() - spoke > QUIET_S:
                spoke = time.monotonic()
                self.say(f"  {done} of at most {looks[-1]} processes for each engine, after {seconds:.0f} s")
        raise AssertionError("the last look always stops")

    @contextmanager
    def _watched(self, group: list[EngineRun]) -> Iterator[None]:
        """Fresh processes, loaded; before and after them, whoever else uses the device."""
        rivals = [self.sensors.rivals()]
        with _launched(group):
            for run in group:
                run.await_start()
            yield
        rivals.append(self.sensors.rivals())
        for run in group:
            run.sensor_log.rivals += rivals

    def _round(self, group: list[EngineRun], number: int) -> None:
        """A fresh process for each engine. Every frame is timed equally often."""
        frames = len(self.job.frames)
        with self._watched(group):
            if self.job.facts.threads == 1 and not self.on_gpu:
                # On a shared host each core has its own neighbours, whose noise cancels only on one core.
                core = self.quiet_core()
                for run in group:
                    run.pin(core)
            for run in _shuffled(group):
                run.warm_up()
                if number == 1:
                    run.run_decoys()
                if self.on_gpu:
                    run.visit_frames()
            start, turns = time.monotonic(), 0
            while running(group) and (
                not turns or turns % frames or time.monotonic() - start < self.schedule.process_s * len(group)
            ):
                for run in _shuffled(group):
                    run.timed_pass()
                turns += 1
            slow = time.monotonic() - start >= SLOW_TURN_S * turns
            if number == 1:
                for run in group:
                    run.check_again()
                    run.score()
                    run.measure_dense_rate()
            if number == 1 or self.gate or not slow:
                for _ in range(min(max(turns // 5, 1), 10)):
                    for run in _shuffled(group):
                        run.time_kernel_maps()
                for run in _shuffled(group):
                    run.time_layers()
            if number == 1:
                for run in group:
                    run.find_remembering()
            if number <= ENERGY_ROUNDS and self.device.power_scope and self.job.energy_s and not self.gate:
                start = time.monotonic()
                for run in _shuffled(group):
                    run.measure_energy()
                self._energy_s += time.monotonic() - start
